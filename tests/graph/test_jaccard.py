import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import graph, retrieval
from oracles.scenes import l2_normalize, make_random_embeddings, make_scene
from scipy.sparse import csr_array

from resight.graph import jaccard
from resight.graph.jaccard import (
    compute_cosine_reciprocal_features,
    compute_jaccard_similarity,
    compute_mutual_neighbors,
    compute_reciprocal_sets,
)
from resight.graph.k_selection import compute_shared_neighbor_fractions, select_k
from resight.graph.pairs import compute_row_maxima
from resight.graph.transforms import center_by_camera

EMBEDDINGS_BY_CASE = {
    "clustered": make_scene(8, noise=1.2)[1],
    "duplicates": np.repeat(make_random_embeddings(9), 7, axis=0),
    "ties": l2_normalize(np.random.default_rng(0).choice([-1, 1], (60, 4))),
    "fewer_rows_than_k": make_random_embeddings(5),
    "single_row": make_random_embeddings(1),
}


def find_neighbor_indices(embeddings, k):
    return graph.compute_knn_indices(graph.compute_cosines(embeddings), k).astype(np.int32)


@pytest.mark.parametrize("case", EMBEDDINGS_BY_CASE)
@pytest.mark.parametrize(("k", "half_k"), [(4, 3), (20, 11), (21, 11), (30, 16)])
def test_reciprocal_sets_and_jaccard_distance_match_dense_oracle(monkeypatch, case, k, half_k):
    monkeypatch.setattr(jaccard, "_SIMILARITY_CHUNK_SIZE", 7)
    monkeypatch.setattr(jaccard, "_EXPANSION_CHUNK_SIZE", 56)
    embeddings = EMBEDDINGS_BY_CASE[case]
    neighbor_indices = find_neighbor_indices(embeddings, k)
    expected_mutual = graph.sets_to_mask(graph.compute_mutual_sets(neighbor_indices))
    assert_array_equal(compute_mutual_neighbors(neighbor_indices).toarray(), expected_mutual)
    expected_expanded = graph.sets_to_mask(graph.compute_expanded_sets(neighbor_indices, half_k))
    assert_array_equal(compute_reciprocal_sets(neighbor_indices).toarray() > 0, expected_expanded)
    features = compute_cosine_reciprocal_features(embeddings, neighbor_indices, 6)
    expected_distance = graph.compute_jaccard_distance(
        2 - 2 * graph.compute_cosines(embeddings), neighbor_indices, half_k, 6
    )
    assert_allclose(1 - compute_jaccard_similarity(features, features).toarray(), expected_distance, atol=1e-5)


def test_jaccard_similarity_drops_only_entries_below_min_similarity():
    embeddings = EMBEDDINGS_BY_CASE["clustered"]
    features = compute_cosine_reciprocal_features(embeddings, find_neighbor_indices(embeddings, 12), 3)
    unpruned = compute_jaccard_similarity(features, features).toarray()[:10, 5:]
    assert ((unpruned > 0) & (unpruned < 0.2)).any()
    pruned = compute_jaccard_similarity(features[:10], features[5:], 0.2).toarray()
    assert_allclose(pruned, np.where(unpruned >= 0.2, unpruned, 0), atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 40), st.integers(1, 15), st.integers(1, 6), st.integers(0, 1000))
def test_jaccard_similarity_is_symmetric_with_unit_diagonal(row_count, k1, k2, seed):
    embeddings = make_random_embeddings(row_count, 4, seed)
    features = compute_cosine_reciprocal_features(embeddings, find_neighbor_indices(embeddings, k1), k2)
    similarity = compute_jaccard_similarity(features, features).toarray()
    assert_allclose(features.sum(axis=1), 1, atol=1e-5)
    assert_allclose(similarity, similarity.T, atol=1e-5)
    assert_allclose(similarity.diagonal(), 1, atol=1e-5)
    assert 0 <= similarity.min() <= similarity.max() <= 1


@pytest.mark.parametrize("case", ["clustered", "duplicates", "fewer_rows_than_k"])
def test_shared_neighbor_fractions_match_dense_oracle(case):
    neighbor_indices = find_neighbor_indices(EMBEDDINGS_BY_CASE[case], 14)
    expected = graph.compute_shared_neighbor_fractions(neighbor_indices)
    assert_allclose(compute_shared_neighbor_fractions(neighbor_indices), expected)


@pytest.mark.parametrize("crops_per_visit", [1, 2, 4])
def test_select_k_slightly_exceeds_crops_per_identity(crops_per_visit):
    _, embeddings = make_scene(40, crops_per_visit=crops_per_visit)
    assert 4 * crops_per_visit <= select_k(find_neighbor_indices(embeddings, 30)) <= 5 * crops_per_visit


@pytest.mark.parametrize("row_count", [1, 2, 3, 4])
def test_select_k_returns_full_length_up_to_min_k(row_count):
    assert select_k(find_neighbor_indices(make_random_embeddings(row_count), 30)) == row_count


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.lists(st.integers(-2, 2), min_size=4, max_size=4), min_size=1, max_size=6))
def test_row_maxima_return_lowest_column_of_largest_stored_value(matrix):
    maxima, column_indices = compute_row_maxima(csr_array(np.array(matrix, np.float32)))
    expected_maxima = [max((value for value in row if value), default=0) for row in matrix]
    expected_columns = [row.index(value) if value else -1 for row, value in zip(matrix, expected_maxima, strict=True)]
    assert maxima.tolist() == expected_maxima
    assert column_indices.tolist() == expected_columns


def test_center_by_camera_matches_dense_oracle():
    crops, embeddings = make_scene(10, bias=1)
    cameras = np.where(np.arange(len(crops)) % 11 == 0, -1, crops.cameras)
    expected = retrieval.center_by_camera_dense(embeddings, cameras)
    assert_allclose(center_by_camera(embeddings.copy(), cameras), expected, atol=1e-5)
