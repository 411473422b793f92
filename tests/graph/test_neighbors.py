import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import graph, spatiotemporal
from oracles.scenes import drop_metadata, l2_normalize, make_random_embeddings, make_scene

from resight.backends.device import Device
from resight.graph import blocks
from resight.graph.neighbors import NeighborSearch
from resight.spatiotemporal.histogram import fit_histogram
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio


def assert_valid_knn_lists(indices):
    assert_array_equal(indices[:, 0], np.arange(len(indices)))
    assert indices.min() >= 0
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all()


def assert_exact_neighbors(neighbors, scores, k):
    """Compare scores instead of indices, so that either order of a tie passes."""
    expected_scores = np.take_along_axis(scores, graph.compute_knn_indices(scores, k), axis=1)
    assert_valid_knn_lists(neighbors.indices)
    assert_allclose(np.take_along_axis(scores, neighbors.indices, axis=1), expected_scores, atol=1e-5)
    assert_allclose(neighbors.scores[:, 1:], expected_scores[:, 1:], atol=1e-5)


@pytest.mark.parametrize("tile_size", [1024, 17])
@pytest.mark.parametrize(("row_count", "k"), [(1, 5), (2, 5), (7, 7), (90, 1), (90, 2), (90, 12)])
def test_appearance_search_is_exact(monkeypatch, tile_size, row_count, k):
    monkeypatch.setattr(blocks, "TILE_SIZE", tile_size)
    embeddings = make_random_embeddings(row_count)
    assert_exact_neighbors(NeighborSearch(embeddings).find_nearest(k), graph.compute_cosines(embeddings), k)


@pytest.mark.parametrize("k", [1, 2, 8])
def test_search_ranks_each_row_before_its_duplicates(k):
    embeddings = np.repeat(make_random_embeddings(40), 3, axis=0)
    assert_exact_neighbors(NeighborSearch(embeddings).find_nearest(k), graph.compute_cosines(embeddings), k)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(*[st.sampled_from([-1, 1, 2])] * 3), min_size=1, max_size=25), st.integers(2, 9))
def test_search_is_exact_with_ties(points, k):
    embeddings = l2_normalize(np.array(points))
    assert_exact_neighbors(NeighborSearch(embeddings).find_nearest(k), graph.compute_cosines(embeddings), k)


@pytest.mark.parametrize(("recording_count", "missing_fraction"), [(1, 0), (3, 0), (2, 0.15)])
@pytest.mark.parametrize("model_type", ["ratio", "paper"])
def test_joint_search_is_exact_for_any_tile_size(monkeypatch, model_type, recording_count, missing_fraction):
    crops, embeddings = make_scene(12, noise=1.5, recording_count=recording_count)
    crops = drop_metadata(crops, time_fraction=missing_fraction, camera_fraction=missing_fraction)
    labels = crops.identities
    cosines = graph.compute_cosines(embeddings)
    if model_type == "ratio":
        time_model = fit_likelihood_ratio(crops, labels, correct_clocks=False).scale_weight(0.1)
        scores = cosines + 0.1 * spatiotemporal.compute_log_ratios(crops, labels)
    else:
        time_model = fit_histogram(crops, labels)
        scores = np.log(
            spatiotemporal.compute_joint_similarity(
                cosines, spatiotemporal.compute_histogram_probabilities(crops, labels)
            )
        )
    assert np.mean(graph.compute_knn_indices(scores, 15) != graph.compute_knn_indices(cosines, 15)) > 0.05
    time_table = time_model.build_time_table(crops)
    for tile_size in (1024, 13):
        monkeypatch.setattr(blocks, "TILE_SIZE", tile_size)
        neighbors = NeighborSearch(embeddings).find_nearest(15, time_table, time_model.compute_appearance_term)
        assert_exact_neighbors(neighbors, scores, 15)


@pytest.mark.parametrize("use_time", [False, True])
def test_approximate_search_has_high_recall(monkeypatch, use_time):
    monkeypatch.setattr(blocks, "CELL_SIZE", 24)
    monkeypatch.setattr(blocks, "TILE_SIZE", 64)
    crops, embeddings = make_scene(120, noise=0.8)
    time_table = None
    if use_time:
        time_table = fit_likelihood_ratio(crops, crops.identities).scale_weight(0.05).build_time_table(crops)
    exact_indices = NeighborSearch(embeddings).find_nearest(10, time_table).indices
    search = NeighborSearch(embeddings, max_exact_size=0)
    approximate_indices = search.find_nearest(10, time_table).indices
    assert not search.is_exact
    assert_valid_knn_lists(approximate_indices)
    assert (exact_indices[:, 1:, None] == approximate_indices[:, None]).any(axis=2).mean() > 0.97


def test_approximate_search_fills_lists_when_k_exceeds_cell_size(monkeypatch):
    monkeypatch.setattr(blocks, "CELL_SIZE", 4)
    monkeypatch.setattr(blocks, "PROBE_COUNT", 1)
    embeddings = make_random_embeddings(100)
    neighbors = NeighborSearch(embeddings, max_exact_size=0).find_nearest(20)
    assert_valid_knn_lists(neighbors.indices)
    expected_scores = np.take_along_axis(graph.compute_cosines(embeddings), neighbors.indices, axis=1)
    assert_allclose(neighbors.scores, expected_scores, atol=1e-5)


def test_torch_search_matches_numpy_search(monkeypatch):
    monkeypatch.setattr(blocks, "TILE_SIZE", 32)
    embeddings = make_random_embeddings(100)
    torch_device = Device("cpu:0")  # any name except "cpu" selects the torch implementation
    assert not torch_device.is_cpu
    actual = NeighborSearch(embeddings, device=torch_device).find_nearest(9)
    expected = NeighborSearch(embeddings).find_nearest(9)
    assert_array_equal(actual.indices, expected.indices)
    assert_allclose(actual.scores, expected.scores, atol=1e-6)


def test_search_uses_projected_embeddings_after_apply_projection():
    embeddings = make_random_embeddings(50)
    projection = make_random_embeddings(16, 5, seed=1)
    search = NeighborSearch(embeddings)
    search.apply_projection(embeddings, projection)
    assert_exact_neighbors(search.find_nearest(6), graph.compute_cosines(l2_normalize(embeddings @ projection)), 6)
