import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import graph, retrieval, spatiotemporal
from oracles.scenes import drop_metadata, l2_normalize, make_scene

from resight.graph.k_selection import select_k
from resight.retrieval.ranking import augment_database, create_joint_scorer, create_reranking_scorer
from resight.spatiotemporal.histogram import fit_histogram
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio

QUERY_COUNT = 20


@pytest.fixture(scope="module", params=["none", "ratio", "paper"])
def site(request):
    """Return crops, embeddings, a time model, and two oracles from similarities to ranking scores and k-NN scores."""
    crops, embeddings = make_scene(10, noise=1.2)
    order = np.random.default_rng(0).permutation(len(crops))
    crops = drop_metadata(crops.take(order), time_fraction=0.1)
    embeddings = embeddings[order]
    labels = crops.identities
    is_same_camera = crops.cameras[:, None] == crops.cameras
    if request.param == "none":
        return crops, embeddings, None, np.asarray, np.asarray
    if request.param == "ratio":
        time_scores = 0.05 * spatiotemporal.compute_log_ratios(crops, labels)
        return (
            crops,
            embeddings,
            fit_likelihood_ratio(crops, labels, correct_clocks=False).scale_weight(0.05),
            lambda similarities: similarities + np.where(is_same_camera, 0, time_scores),
            lambda similarities: similarities + 0.75 * time_scores * np.where(is_same_camera, 0.3, 1),
        )
    probabilities = spatiotemporal.compute_histogram_probabilities(crops, labels)
    cross_camera_probabilities = np.where(is_same_camera, 0, probabilities)
    return (
        crops,
        embeddings,
        fit_histogram(crops, labels),
        lambda similarities: np.log(spatiotemporal.compute_joint_similarity(similarities, cross_camera_probabilities)),
        lambda similarities: np.log(spatiotemporal.compute_joint_similarity(similarities, probabilities)),
    )


def score_in_chunks(scorer):
    return np.concatenate([scorer(slice(start, start + 7)) for start in range(0, QUERY_COUNT, 7)])


def select_neighbor_indices(scores):
    neighbor_indices = graph.compute_knn_indices(scores, 30).astype(np.int32)
    return neighbor_indices[:, : select_k(neighbor_indices)]


def test_joint_scores_match_dense_oracle(site):
    crops, embeddings, time_model, compute_ranking_scores, _ = site
    expected = compute_ranking_scores(graph.compute_cosines(embeddings))[:QUERY_COUNT, QUERY_COUNT:]
    actual = score_in_chunks(create_joint_scorer(crops, embeddings, QUERY_COUNT, time_model))
    assert_allclose(actual, expected, atol=1e-5)


def test_reranking_matches_dense_oracle(site):
    crops, embeddings, time_model, compute_ranking_scores, compute_knn_scores = site
    original_embeddings = embeddings.copy()
    similarities = graph.compute_cosines(retrieval.center_by_camera_dense(embeddings, crops.cameras))
    neighbor_indices = select_neighbor_indices(compute_knn_scores(similarities))
    k = neighbor_indices.shape[1]
    jaccard = graph.compute_jaccard_distance(
        2 - 2 * similarities, neighbor_indices, k // 2 + 1, max(2, round(k / 5 + 0.4))
    )
    expected = (0.3 * compute_ranking_scores(similarities) + 0.7 * (1 - jaccard))[:QUERY_COUNT, QUERY_COUNT:]
    actual = score_in_chunks(create_reranking_scorer(crops, embeddings, QUERY_COUNT, time_model))
    assert_allclose(0.3 * actual, expected, atol=1e-5)
    assert_array_equal(embeddings, original_embeddings)


def test_database_augmentation_averages_nearest_neighbors(site):
    crops, embeddings, time_model, _, compute_knn_scores = site
    neighbor_indices = select_neighbor_indices(compute_knn_scores(graph.compute_cosines(embeddings)))
    neighbor_count = max(2, neighbor_indices.shape[1] // 4)
    expected = l2_normalize(embeddings[neighbor_indices[:, :neighbor_count]].mean(axis=1))
    assert_allclose(augment_database(crops, embeddings, time_model), expected, atol=1e-5)
