import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oracles.graph import to_partition
from oracles.scenes import drop_metadata, l2_normalize, make_crops, make_random_embeddings, make_scene

from resight.config.labeling import (
    PAPER_LABELING_CONFIG,
    ClusteringConfig,
    HypergraphConfig,
    LabelingConfig,
    TransitionTimeConfig,
)
from resight.labeling.metrics import compute_pair_f_score
from resight.labeling.pipeline import generate_pseudo_labels

DEFAULT_CONFIG = LabelingConfig()
EDGE_FLAGS = ("neighbor_edges", "cluster_edges", "camera_edges")
HYPERGRAPH_FLAGS = (*EDGE_FLAGS, "rescue", "merge", "split")
parametrize_config = pytest.mark.parametrize(
    "config", [DEFAULT_CONFIG, PAPER_LABELING_CONFIG], ids=["default", "paper"]
)


def compute_labels(crops, embeddings, config=DEFAULT_CONFIG):
    return generate_pseudo_labels(crops, embeddings, config).labels


def compute_f_score(crops, embeddings, config):
    return compute_pair_f_score(compute_labels(crops, embeddings, config), crops.identities)


@parametrize_config
@pytest.mark.parametrize("has_tracks", [False, True])
def test_labels_are_invariant_to_row_order_camera_names_and_identities(config, has_tracks):
    crops, embeddings = make_scene(14, crops_per_visit=4, noise=1.4, with_tracks=has_tracks, recording_count=2)
    original_embeddings = embeddings.copy()
    labels = compute_labels(crops, embeddings, config)
    assert labels.max() > 3
    assert_array_equal(embeddings, original_embeddings)
    order = np.random.default_rng(0).permutation(len(crops))
    permuted_crops = replace(
        crops.take(order),
        cameras=np.array([2, 0, 3, 1])[crops.cameras[order]],
        camera_names=("a", "b", "c", "d"),
        recordings=1 - crops.recordings[order],
        identities=np.zeros(len(crops), int),
    )
    actual = compute_labels(permuted_crops, embeddings[order], config)
    expected = labels[order]
    assert_array_equal(actual < 0, expected < 0)
    assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)  # the numbering follows the row order


def test_pipeline_ignores_synthetic_camera_ids():
    crops, embeddings = make_scene(12, noise=1.4)
    actual = compute_labels(replace(crops, has_synthetic_camera_ids=True), embeddings)
    assert_array_equal(actual, compute_labels(drop_metadata(crops, camera_fraction=1), embeddings))


@parametrize_config
@pytest.mark.parametrize(
    ("missing_time_fraction", "missing_camera_fraction"),
    [(0, 0), (1, 0), (0, 1), (1, 1), (0.3, 0), (0, 0.3), (0.5, 0.5), (0.99, 0)],
)
def test_pipeline_recovers_identities_with_missing_metadata(config, missing_time_fraction, missing_camera_fraction):
    crops, embeddings = make_scene(12, crops_per_visit=5)
    crops = drop_metadata(crops, time_fraction=missing_time_fraction, camera_fraction=missing_camera_fraction)
    result = generate_pseudo_labels(crops, embeddings, config, fit_time_model=True)
    assert to_partition(result.labels) == to_partition(crops.identities)
    assert (result.time_model is None) == (1 in (missing_time_fraction, missing_camera_fraction))


@parametrize_config
def test_pipeline_recovers_identities_with_single_camera(config):
    crops, embeddings = make_scene(12, camera_count=1, visits_per_identity=1, crops_per_visit=20)
    assert to_partition(compute_labels(crops, embeddings, config)) == to_partition(crops.identities)


@parametrize_config
def test_pipeline_accepts_camera_with_single_crop(config):
    crops, embeddings = make_scene(12, crops_per_visit=5)
    modified_crops = make_crops([4, *crops.cameras[1:]], crops.times)
    assert to_partition(compute_labels(modified_crops, embeddings, config)) == to_partition(crops.identities)


@parametrize_config
def test_pipeline_returns_no_time_model_when_all_crops_are_outliers(config):
    crops, embeddings = make_scene(4)
    strict_config = config.model_copy(update={"clustering": ClusteringConfig(min_samples=100)})
    result = generate_pseudo_labels(crops, embeddings, strict_config, fit_time_model=True)
    assert result.labels.tolist() == [-1] * 48
    assert result.time_model is None


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (DEFAULT_CONFIG, [-1]),
        (DEFAULT_CONFIG, [0, 0]),
        (PAPER_LABELING_CONFIG, [-1]),
        (PAPER_LABELING_CONFIG, [-1, -1]),
    ],
)
def test_pipeline_accepts_one_or_two_crops(config, expected):
    crop_count = len(expected)
    crops = make_crops(range(crop_count), range(crop_count))
    result = generate_pseudo_labels(crops, make_random_embeddings(crop_count), config, fit_time_model=True)
    assert result.labels.tolist() == expected


@parametrize_config
def test_identical_embeddings_form_one_cluster(config):
    crops = make_crops(np.repeat([0, 1, 2], [10, 20, 50]))
    assert compute_labels(crops, np.repeat(make_random_embeddings(1), 80, axis=0), config).tolist() == [0] * 80


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(-1, 2), st.sampled_from([np.nan, 0, 1, 70, 1e5]), st.integers(0, 5), st.booleans()),
        min_size=1,
        max_size=30,
    ),
    st.sampled_from(
        [DEFAULT_CONFIG, PAPER_LABELING_CONFIG.model_copy(update={"hypergraph": HypergraphConfig(iterations=2)})]
    ),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_labels_are_consecutive_for_any_small_table(records, config):
    cameras, times, embedding_indices, is_tracked = map(np.array, zip(*records, strict=True))
    crops = make_crops(cameras, times, tracks=np.where(is_tracked, 4 * embedding_indices + cameras + 1, -1))
    result = generate_pseudo_labels(crops, make_random_embeddings(6)[embedding_indices], config, fit_time_model=True)
    assert len(result.labels) == len(records)
    assert set(result.labels.tolist()) - {-1} == set(range(result.labels.max() + 1))
    assert np.isfinite(result.distances.affinity.data).all()
    assert result.time_model is None or np.isfinite(result.time_model.table).all()


def test_every_hypergraph_flag_combination_recovers_separable_identities():
    crops, embeddings = make_scene(8)
    for values in product([False, True], repeat=len(HYPERGRAPH_FLAGS)):
        config = LabelingConfig(hypergraph=HypergraphConfig(**dict(zip(HYPERGRAPH_FLAGS, values, strict=True))))
        assert to_partition(compute_labels(crops, embeddings, config)) == to_partition(crops.identities), values


def test_each_hypergraph_flag_changes_labels_on_noisy_data():
    crops, embeddings = make_scene(100, noise=1.3)
    clustering = ClusteringConfig(neighbors=20, averaged=3, min_samples=3, radius=0.7, whiten=False)

    def compute_labels_without(*disabled_flags):
        flags = dict.fromkeys(HYPERGRAPH_FLAGS, True) | dict.fromkeys(disabled_flags, False)
        config = LabelingConfig(
            clustering=clustering, travel=TransitionTimeConfig(model="none"), hypergraph=HypergraphConfig(**flags)
        )
        return compute_labels(crops, embeddings, config)

    refined_labels = compute_labels_without()
    unrefined_labels = compute_labels_without("enabled")
    for flag in HYPERGRAPH_FLAGS:
        assert to_partition(compute_labels_without(flag)) != to_partition(refined_labels), flag
    assert_array_equal(compute_labels_without(*EDGE_FLAGS), unrefined_labels)
    assert_array_equal(compute_labels_without("rescue") < 0, unrefined_labels < 0)
    unrefined_f_score = compute_pair_f_score(unrefined_labels, crops.identities)
    assert compute_pair_f_score(refined_labels, crops.identities) > unrefined_f_score + 0.1


def test_time_model_improves_f_score_on_noisy_embeddings():
    crops, embeddings = make_scene(80, noise=1.5)
    appearance_f_score = compute_f_score(crops, embeddings, LabelingConfig(travel=TransitionTimeConfig(model="none")))
    joint_f_score = compute_f_score(crops, embeddings, LabelingConfig(travel=TransitionTimeConfig(model="ratio")))
    assert joint_f_score > appearance_f_score + 0.1


def test_pipeline_allocates_no_dense_pairwise_array():
    compute_labels(*make_scene(10))  # excludes the loading of compiled kernels from the measurement
    crops, embeddings = make_scene(500, duration_seconds=20_000)
    tracemalloc.start()
    try:
        labels = compute_labels(crops, embeddings)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(crops) == 6000
    assert peak_bytes < len(crops) ** 2
    assert compute_pair_f_score(labels, crops.identities) > 0.98


def test_larger_k_recovers_identities_with_more_crops_than_max_k():
    crops, embeddings = make_scene(
        12, camera_count=2, visits_per_identity=2, crops_per_visit=30, embedding_dim=64, noise=0.3
    )
    viewpoint_offsets = make_random_embeddings(24, 64, seed=1)[2 * crops.identities + crops.cameras]
    embeddings = l2_normalize(embeddings + 0.35 * viewpoint_offsets)
    fixed_k_config = LabelingConfig(clustering=ClusteringConfig(neighbors=30, whiten=False))
    adaptive_k_config = LabelingConfig(clustering=ClusteringConfig(whiten=False))
    assert compute_f_score(crops, embeddings, fixed_k_config) < 0.8
    assert compute_f_score(crops, embeddings, adaptive_k_config) > 0.95
