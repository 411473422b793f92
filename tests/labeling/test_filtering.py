from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.scenes import drop_metadata, l2_normalize, make_scene

from resight.labeling import filtering
from resight.labeling.filtering import filter_pseudo_labels, find_best_clusters
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio
from resight.spatiotemporal.model import compute_time_scores

TIME_WEIGHT = 0.08


def fit_ground_truth_time_model(crops):
    return fit_likelihood_ratio(crops, crops.identities).scale_weight(TIME_WEIGHT)


@pytest.mark.parametrize("use_time", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_best_clusters_and_margins_match_dense_oracle(seed, use_time, monkeypatch):
    monkeypatch.setattr(filtering, "_SCORE_CHUNK_SIZE", 200)
    crops, embeddings = make_scene(8, noise=2, recording_count=2, seed=seed)
    time_model = fit_ground_truth_time_model(crops)
    crops = drop_metadata(crops, time_fraction=0.1)
    rng = np.random.default_rng(seed)
    labels = np.where(rng.random(len(crops)) < 0.3, rng.integers(-1, 8, len(crops)), crops.identities)
    indices = np.arange(len(crops))
    time_scores = compute_time_scores(time_model.build_time_table(crops), indices, np.tile(indices, (len(crops), 1)))
    likelihood_ratios = np.exp(time_scores / TIME_WEIGHT)
    scores = np.zeros((len(crops), 8))
    for index, label in np.ndindex(scores.shape):
        is_other_member = (labels == label) & (indices != index)
        scores[index, label] = np.mean(embeddings[is_other_member] @ embeddings[index])
        if use_time:
            scores[index, label] += TIME_WEIGHT * np.log(likelihood_ratios[index, is_other_member].mean())
    best_labels, margins = find_best_clusters(crops, embeddings, labels, time_model if use_time else None)
    assert_array_equal(best_labels, scores.argmax(axis=1))
    assert_allclose(margins, np.sort(scores)[:, -1] - np.sort(scores)[:, -2], atol=1e-5)


def test_filter_with_time_model_removes_cluster_formed_by_artifact():
    crops, embeddings = make_scene(24, noise=0.3, duration_seconds=36_000)
    artifact_indices = np.arange(5, len(crops), 24)
    embeddings[artifact_indices] = l2_normalize(embeddings[artifact_indices] + 1.2 * np.eye(32)[0])
    labels = crops.identities.copy()
    labels[artifact_indices] = 24
    time_model = fit_ground_truth_time_model(crops)
    appearance_labels = filter_pseudo_labels(crops, embeddings, labels, None, passes=2, reject_fraction=0)
    joint_labels = filter_pseudo_labels(crops, embeddings, labels, time_model, passes=2, reject_fraction=0)
    assert np.mean(appearance_labels[artifact_indices] == 24) > 0.2
    assert_array_equal(joint_labels, crops.identities)


def test_filter_rejects_ambiguous_crops_and_never_reduces_outlier_count():
    crops, embeddings = make_scene(25)
    embeddings[0] = l2_normalize(embeddings[1] + embeddings[-1])
    labels = filter_pseudo_labels(crops, embeddings, crops.identities, None, passes=1, reject_fraction=0.1)
    assert labels[0] == -1
    assert np.sum(labels < 0) == 30
    assert_array_equal(labels[labels >= 0], crops.identities[labels >= 0])
    partial_labels = np.where(np.arange(300) % 2, crops.identities, -1)
    labels = filter_pseudo_labels(crops, embeddings, partial_labels, None, passes=2, reject_fraction=0.1)
    assert np.sum(labels < 0) == 150


@pytest.mark.parametrize(("is_tracked", "expected_label"), [(True, -1), (False, 23)])
def test_filter_rejects_tracked_crop_instead_of_reassigning_it(is_tracked, expected_label):
    crops, embeddings = make_scene(with_tracks=True)
    embeddings[0] = embeddings[-1]
    if not is_tracked:
        crops = replace(crops, tracks=np.full(len(crops), -1))
    labels = filter_pseudo_labels(crops, embeddings, crops.identities, None, passes=1, reject_fraction=0)
    assert labels[0] == expected_label
