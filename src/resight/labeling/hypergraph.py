"""The hypergraph of MGH (Wu et al., 2021), with k-NN, cluster and intra-camera cluster hyperedges.

Incidences and weights follow the authors' implementation instead of eq. 1 and 2: an incidence is
exp(-distance^2 / mean(D)^2), and a hyperedge's weight is the sum of its incidences, which is also its degree. The
adjacency H diag(w) diag(degree)^-1 H^T of eq. 3 is therefore H H^T. It is applied as two sparse products and never
formed. Hyperedges are stored as the rows of H^T.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.graph.neighbors import build_knn_matrix
from resight.graph.transforms import build_one_hot
from resight.labeling.distances import Distances


def _apply_gaussian_kernel(distances: Distances, affinities: NDArray) -> NDArray:
    bandwidth = max(distances.compute_mean(), 1e-6)
    return np.exp(-np.square((distances.default_distance - affinities) / bandwidth)).astype(np.float32)


def build_neighbor_edges(
    distances: Distances, candidate_indices: NDArray, edge_sizes: Sequence[int]
) -> list[csr_array]:
    """Build, for each K in `edge_sizes`, one hyperedge per node: the node and its K nearest candidates under D.

    Args:
        distances: The working distance D.
        candidate_indices: (N, k) k-NN lists, with each node itself in column 0.
        edge_sizes: The values of K.

    Returns:
        One (N, N) matrix of incidences per K, with a hyperedge in each row.
    """
    row_indices = np.repeat(np.arange(len(candidate_indices)), candidate_indices.shape[1])
    distances.affinity.sort_indices()
    affinities = distances.affinity[row_indices, candidate_indices.ravel()].reshape(candidate_indices.shape)
    is_center = candidate_indices == candidate_indices[:, :1]
    order = np.argsort(np.where(is_center, -np.inf, -affinities), axis=1, kind="stable")[:, : max(edge_sizes) + 1]
    member_indices = np.take_along_axis(candidate_indices, order, axis=1)
    incidences = _apply_gaussian_kernel(distances, np.take_along_axis(affinities, order, axis=1))
    return [build_knn_matrix(member_indices[:, : size + 1], incidences[:, : size + 1]) for size in edge_sizes]


def build_cluster_edges(distances: Distances, labels: NDArray) -> csr_array:
    """Return (E, N) incidences: one hyperedge per cluster of `labels`, followed by one per outlier.

    A member's incidence is computed from its mean distance to the members of its hyperedge.
    """
    edge_ids = np.where(labels < 0, labels.max() + np.cumsum(labels < 0), labels)
    incidence = build_one_hot(edge_ids)
    affinity_sums = (distances.affinity @ incidence).multiply(incidence).sum(axis=1)
    incidence.data = _apply_gaussian_kernel(distances, affinity_sums / np.bincount(edge_ids)[edge_ids])
    return incidence.T.tocsr()
