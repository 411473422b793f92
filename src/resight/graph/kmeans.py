"""Blockwise spherical k-means, for the inverted file of the approximate k-NN search.

It is written in NumPy because FAISS bundles a second OpenMP runtime, which conflicts with torch's on macOS.
"""

import numpy as np
from numpy.typing import NDArray

from resight.graph.transforms import compute_centroids, l2_normalize_inplace

_ITERATION_COUNT = 5
_MAX_SAMPLES_PER_CENTROID = 64
_SCORE_CHUNK_SIZE = 2**20


def find_nearest_centroids(embeddings: NDArray, centroids: NDArray, k: int) -> NDArray:
    """Return the (N, k) indices of the centroids with the highest dot products, in descending order.

    Args:
        embeddings: (N, D) embeddings, which are processed in chunks.
        centroids: (C, D) unit centroids.
        k: The number of centroids per embedding, at most C.
    """
    nearest_indices = np.empty((len(embeddings), k), np.int64)
    rows_per_chunk = max(1, _SCORE_CHUNK_SIZE // len(centroids))
    for start in range(0, len(embeddings), rows_per_chunk):
        scores = embeddings[start : start + rows_per_chunk] @ centroids.T
        row_indices = np.arange(len(scores))
        for rank in range(k):
            best_indices = scores.argmax(axis=1)
            nearest_indices[start : start + rows_per_chunk, rank] = best_indices
            scores[row_indices, best_indices] = -np.inf
    return nearest_indices


def fit_spherical_kmeans(embeddings: NDArray, centroid_count: int, seed: int = 0) -> NDArray:
    """Run a fixed number of Lloyd iterations on a random sample of the embeddings.

    Args:
        embeddings: (N, D) float32 unit embeddings.
        centroid_count: The number of centroids, at most N.
        seed: Determines the sample and the initial centroids.

    Returns:
        (`centroid_count`, D) unit centroids.
    """
    sample_indices = np.random.default_rng(seed).permutation(len(embeddings))
    sample = embeddings[sample_indices[: centroid_count * _MAX_SAMPLES_PER_CENTROID]]
    centroids = sample[:centroid_count].copy()
    for _ in range(_ITERATION_COUNT):
        labels = find_nearest_centroids(sample, centroids, 1)[:, 0]
        nonempty_labels = np.unique(labels)  # the centroid of an empty cluster is left unchanged
        centroids[nonempty_labels] = l2_normalize_inplace(compute_centroids(sample, labels)[nonempty_labels])
    return centroids
