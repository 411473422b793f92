import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles.scenes import make_random_embeddings, make_scene

from resight.graph import kmeans
from resight.graph.kmeans import find_nearest_centroids, fit_spherical_kmeans


@pytest.mark.parametrize("chunk_size", [1, 70, 2**20])
@pytest.mark.parametrize("k", [1, 4, 9])
def test_nearest_centroids_match_full_sort(monkeypatch, chunk_size, k):
    monkeypatch.setattr(kmeans, "_SCORE_CHUNK_SIZE", chunk_size)
    embeddings = make_random_embeddings(50)
    centroids = make_random_embeddings(9, seed=1)
    expected = np.argsort(-embeddings @ centroids.T, axis=1)[:, :k]
    assert_array_equal(find_nearest_centroids(embeddings, centroids, k), expected)


def test_kmeans_depends_only_on_seed_and_preserves_input():
    embeddings = make_random_embeddings(300)
    centroids = fit_spherical_kmeans(embeddings, 4)
    assert_array_equal(embeddings, make_random_embeddings(300))
    assert_array_equal(fit_spherical_kmeans(embeddings, 4), centroids)
    assert not np.array_equal(fit_spherical_kmeans(embeddings, 4, seed=1), centroids)


def test_kmeans_iterations_increase_mean_cosine_to_nearest_centroid(monkeypatch):
    _, embeddings = make_scene(20)
    mean_cosines = []
    for iteration_count in (0, 1, 5):
        monkeypatch.setattr(kmeans, "_ITERATION_COUNT", iteration_count)
        mean_cosines.append((embeddings @ fit_spherical_kmeans(embeddings, 10).T).max(axis=1).mean())
    assert mean_cosines[0] < mean_cosines[1] < mean_cosines[2]


def test_kmeans_returns_unit_centroids_when_clusters_are_empty():
    embeddings = np.repeat(make_random_embeddings(2), 20, axis=0)
    assert_allclose(np.linalg.norm(fit_spherical_kmeans(embeddings, 6), axis=1), 1, atol=1e-6)
