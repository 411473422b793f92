"""Clustering of k-NN lists: the k-reciprocal Jaccard distance, then DBSCAN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.backends.device import Device
from resight.config.labeling import ClusteringConfig
from resight.graph.jaccard import compute_cosine_reciprocal_features, compute_jaccard_similarity
from resight.graph.k_selection import MAX_K, select_k
from resight.graph.neighbors import Neighbors, NeighborSearch
from resight.labeling.dbscan import dbscan

_MIN_SIMILARITY = 0.05  # smaller similarities are the majority of the entries and change no label


class Clusters(NamedTuple):
    """A clustering and the graph that it was computed from.

    Attributes:
        labels: (N,) cluster labels, -1 for an outlier.
        similarity: (N, N) 1 - Jaccard distance.
        neighbors: The k-NN lists, which may be longer than `k1`.
        k1: The list length that the Jaccard distance used.
        min_samples: The value that DBSCAN used.
    """

    labels: NDArray
    similarity: csr_array
    neighbors: Neighbors
    k1: int
    min_samples: int


def get_search_k(config: ClusteringConfig) -> int:
    """Return the length of the k-NN lists that `find_clusters` needs."""
    return config.k1 or MAX_K


def find_clusters(embeddings: NDArray, neighbors: Neighbors, config: ClusteringConfig) -> Clusters:
    """Cluster (N, D) unit embeddings. `k1`, `k2` and `min_samples` are selected from the data where they are 0."""
    k1 = config.k1 or select_k(neighbors.indices[:, :MAX_K])
    features = compute_cosine_reciprocal_features(embeddings, neighbors.indices[:, :k1], config.k2)
    similarity = compute_jaccard_similarity(features, features, min(_MIN_SIMILARITY, 1 - config.eps))
    min_samples = config.min_samples or int(np.clip(round(k1 / 4), 2, 4))
    labels = dbscan(similarity, config.eps, min_samples)
    return Clusters(labels, similarity, neighbors, k1, min_samples)


def cluster_within_cameras(embeddings: NDArray, cameras: NDArray, config: ClusteringConfig, device: Device) -> NDArray:
    """Cluster each camera's rows separately. Return (N,) labels that are distinct across cameras, -1 for an outlier."""
    labels = np.full(len(embeddings), -1)
    order = np.argsort(cameras, kind="stable")
    for indices in np.split(order, np.flatnonzero(np.diff(cameras[order])) + 1):
        camera_embeddings = embeddings[indices]
        neighbors = NeighborSearch(camera_embeddings, device=device).find_nearest(get_search_k(config))
        camera_labels = find_clusters(camera_embeddings, neighbors, config).labels
        labels[indices] = np.where(camera_labels < 0, -1, camera_labels + labels.max() + 1)
    return labels
