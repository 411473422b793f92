"""The label-free validation score, and the selection of weights by it."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from oracles import validation as dense
from oracles.scenes import l2_normalize, make_random_embeddings, make_scene

from resight.association.tracklets import build_tracklets
from resight.backends.device import CPU
from resight.backends.distributed import DistributedContext
from resight.config.recipes import resolve_recipe
from resight.graph.transforms import center_by_camera
from resight.training.methods.mgh import MGHMethod
from resight.training.model_selection import ModelSelector
from resight.training.validation import hold_out_clusters, hold_out_graph_clusters, hold_out_tracks
from training.method_inputs import create_method_inputs


def create_validation_set(crops, embeddings):
    return hold_out_tracks(crops, build_tracklets(crops, embeddings), 0.12)


def simulate_training(crops, labels, noise):
    """Return the embeddings of a network that has learned `labels`."""
    centers = make_random_embeddings(labels.max() + 1, 64, seed=3)
    return l2_normalize(centers[labels] + noise * make_random_embeddings(len(crops), 64, seed=4))


@pytest.mark.parametrize(("duration_seconds", "has_simultaneous_tracks"), [(100_000, False), (60, True)])
def test_margins_match_oracle(duration_seconds, has_simultaneous_tracks):
    crops, embeddings = make_scene(40, with_tracks=True, duration_seconds=duration_seconds)
    validation_set = create_validation_set(crops, embeddings)
    held_out_tracks = crops.tracks[validation_set.pairs[:, 0]]
    assert len(held_out_tracks) == round(0.12 * 160)
    assert_array_equal(validation_set.is_held_out, np.isin(crops.tracks, held_out_tracks))
    assert bool(validation_set.simultaneous_indices) == has_simultaneous_tracks
    expected = dense.compute_margins(crops, center_by_camera(embeddings.copy(), crops.cameras), held_out_tracks)
    assert_allclose(validation_set.compute_margins(embeddings), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_margin_rises_with_correct_labels_and_falls_if_people_are_merged(seed):
    crops, _ = make_scene(60, with_tracks=True, seed=seed)
    initial_embeddings = simulate_training(crops, crops.identities, noise=1.0)
    compute_margins = create_validation_set(crops, initial_embeddings).compute_margins
    correct_margin = compute_margins(simulate_training(crops, crops.identities, noise=0.2)).mean()
    merged_margin = compute_margins(simulate_training(crops, crops.identities // 5, noise=0.2)).mean()
    assert merged_margin < compute_margins(initial_embeddings).mean() < correct_margin


def test_margin_of_impure_graph_clusters_rises_if_training_separates_their_people():
    crops, _ = make_scene(120)
    impure_labels = crops.identities // 3
    compute_margins = hold_out_graph_clusters(crops, impure_labels, 0.5).compute_margins
    initial_margin = compute_margins(simulate_training(crops, impure_labels, noise=1.0)).mean()
    assert compute_margins(simulate_training(crops, crops.identities, noise=0.5)).mean() > initial_margin + 0.1
    assert compute_margins(simulate_training(crops, crops.identities // 20, noise=0.5)).mean() < initial_margin - 0.1


@pytest.mark.parametrize(("with_tracks", "group_kind"), [(True, "tracks"), (False, "clusters")])
def test_held_out_crops_are_excluded_from_every_epoch(with_tracks, group_kind):
    crops, embeddings = make_scene(40, with_tracks=with_tracks)
    method = MGHMethod(create_method_inputs(crops, resolve_recipe("fast")))
    validation_set = method.prepare_run(embeddings)
    assert validation_set.group_kind == group_kind
    assert_array_equal(*crops.identities[validation_set.pairs.T])
    for progress in (0, 0.5):
        assert_array_equal(method.prepare_epoch(embeddings.copy(), progress).labels < 0, validation_set.is_held_out)


@pytest.mark.parametrize(
    ("noise_by_epoch", "expected_epoch", "expected_verdict"),
    [((0.8, 0.5, 0.3), 3, "improved"), ((0.8, 0.3, 2.0), 2, "improved"), ((1.5, 1.0, 2.0), 0, "unchanged")],
)
def test_selector_restores_best_weights(noise_by_epoch, expected_epoch, expected_verdict):
    crops, _ = make_scene(60, with_tracks=True)
    initial_embeddings = simulate_training(crops, crops.identities, noise=1.0)
    module = torch.nn.Module()
    module.register_buffer("epoch", torch.tensor(0))
    validation_set = create_validation_set(crops, initial_embeddings)
    selector = ModelSelector(module, validation_set, initial_embeddings, DistributedContext(CPU))
    history = []
    for noise in noise_by_epoch:
        module.epoch += 1
        history.append({})
        selector.evaluate(simulate_training(crops, crops.identities, noise), history)
    assert selector.restore_selected_weights(len(history)) == module.epoch == expected_epoch
    summary = selector.summarize()
    assert summary["verdict"] == expected_verdict
    assert summary["after"] == [summary["before"], *(record["margin"] for record in history)][expected_epoch]


@pytest.mark.parametrize(("favors_start", "expected_epoch"), [(False, 0), (True, 1)])
def test_insignificant_gain_is_accepted_only_on_groups_that_favor_start(favors_start, expected_epoch):
    crops, _ = make_scene(60, with_tracks=True)
    embeddings = simulate_training(crops, crops.identities, noise=1.0)
    hold_out_groups = hold_out_graph_clusters if favors_start else hold_out_clusters
    validation_set = hold_out_groups(crops, crops.tracks, 0.12)
    selector = ModelSelector(torch.nn.Module(), validation_set, embeddings, DistributedContext(CPU))
    first_index, last_index = validation_set.pairs[0]
    embeddings[last_index] = embeddings[first_index]  # only one pair improves
    selector.evaluate(embeddings, [{}])
    assert selector.best.margin > selector.summarize()["before"]
    assert selector.restore_selected_weights(1) == expected_epoch
