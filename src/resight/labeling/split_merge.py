"""Splitting of clusters, and merging by the hyperedges that connect them."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.graph.labels import relabel_consecutive
from resight.graph.pairs import compute_row_maxima
from resight.graph.transforms import build_one_hot
from resight.labeling.cluster import Clusters
from resight.labeling.dbscan import dbscan

_SPLIT_EPS_FACTOR = 0.7
_SAME_PARENT_MERGE_THRESHOLD = 0.1
_CROSS_PARENT_MERGE_THRESHOLD = 0.22
_MERGE_PASS_COUNT = 3


def split_clusters(clusters: Clusters, eps: float) -> NDArray:
    """Return (N,) subcluster labels from DBSCAN at 0.7 * `eps`.

    No member becomes an outlier: a cluster with no subcluster stays whole, and any other unassigned member joins the
    subcluster with which it has the highest total similarity.
    """
    parent_labels = clusters.labels
    is_inlier = parent_labels >= 0
    labels = dbscan(clusters.similarity, _SPLIT_EPS_FACTOR * eps, clusters.min_samples)
    has_subcluster = np.isin(parent_labels, parent_labels[labels >= 0])
    labels = relabel_consecutive(np.where(is_inlier & ~has_subcluster, labels.max() + 1 + parent_labels, labels))
    nearest_labels = compute_row_maxima(clusters.similarity @ build_one_hot(labels))[1]
    return relabel_consecutive(np.where(is_inlier & (labels < 0), nearest_labels, labels))


def merge_mutual_pairs(labels: NDArray, best_matches: NDArray) -> NDArray:
    """Merge every two clusters that are each other's best match, and return consecutive labels.

    Args:
        labels: (N,) cluster labels, -1 for an outlier.
        best_matches: (C,) the best match of each cluster, or -1 if it has none.
    """
    cluster_ids = np.arange(len(best_matches))
    is_mutual = (best_matches >= 0) & (best_matches[best_matches] == cluster_ids)
    merged_ids = np.where(is_mutual, np.minimum(best_matches, cluster_ids), cluster_ids)
    return relabel_consecutive(np.append(merged_ids, -1)[labels])


def merge_subclusters(
    edges: csr_array, labels: NDArray, parent_labels: NDArray, *, merge_across_parents: bool
) -> NDArray:
    """Merge subclusters whose mutual connectivity is high relative to their internal connectivity.

    Args:
        edges: (E, N) hyperedge incidences.
        labels: (N,) subcluster labels, -1 for an outlier.
        parent_labels: (N,) labels before the split. Subclusters of one parent merge at a lower threshold.
        merge_across_parents: Also merge subclusters of different parents.

    Returns:
        (N,) consecutive labels.
    """
    cross_parent_threshold = _CROSS_PARENT_MERGE_THRESHOLD if merge_across_parents else np.inf
    for _ in range(_MERGE_PASS_COUNT):
        edge_weights = edges @ build_one_hot(labels)
        connectivity = (edge_weights.T @ edge_weights).tocoo()
        internal_connectivity = connectivity.diagonal()
        source_ids, target_ids = connectivity.coords
        parent_ids = np.zeros(len(internal_connectivity), int)
        parent_ids[labels[labels >= 0]] = parent_labels[labels >= 0]
        has_same_parent = parent_ids[source_ids] == parent_ids[target_ids]
        thresholds = np.where(has_same_parent, _SAME_PARENT_MERGE_THRESHOLD, cross_parent_threshold)
        normalizers = np.sqrt(internal_connectivity[source_ids] * internal_connectivity[target_ids])
        connectivity.data = np.where(source_ids == target_ids, 0, connectivity.data) / normalizers / thresholds
        best_ratios, best_matches = compute_row_maxima(connectivity.tocsr())
        labels = merge_mutual_pairs(labels, np.where(best_ratios > 1, best_matches, -1))
    return labels
