"""Clustering metrics. `labels` is always an (N,) array of cluster labels, with -1 for an outlier."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from resight.data.crops import UNKNOWN
from resight.graph.transforms import build_one_hot, compute_centroids

_MAX_SILHOUETTE_SAMPLE_SIZE = 2000
_SILHOUETTE_CHUNK_COUNT = 8


def summarize_labels(labels: NDArray, cameras: NDArray) -> dict[str, float]:
    """Return statistics that need no ground truth.

    Returns:
        `clusters` is the number of clusters, `outlier_share` the fraction of crops that are outliers, and
        `cross_camera_share` the fraction of clusters with more than one camera, not counting `UNKNOWN`.
    """
    cluster_count = int(labels.max(initial=-1)) + 1
    is_valid = (labels >= 0) & (cameras != UNKNOWN)
    camera_count = cameras.max(initial=0) + 1
    cluster_camera_keys = np.unique(labels[is_valid] * camera_count + cameras[is_valid])
    cameras_per_cluster = np.bincount(cluster_camera_keys // camera_count)
    return {
        "clusters": cluster_count,
        "outlier_share": float(np.mean(labels < 0)),
        "cross_camera_share": float(np.sum(cameras_per_cluster > 1) / max(cluster_count, 1)),
    }


def compute_silhouette(embeddings: NDArray, labels: NDArray) -> float:
    """Return the mean silhouette under cosine distance, over at most 2,000 evenly spaced unit embeddings.

    Outliers and singleton clusters score 0, and so does a labeling with fewer than 2 clusters.
    """
    if labels.max() < 1:
        return 0.0
    centroids = compute_centroids(embeddings, labels)
    cluster_sizes = np.bincount(labels[labels >= 0])
    sample_indices = np.arange(0, len(labels), 1 + len(labels) // _MAX_SILHOUETTE_SAMPLE_SIZE)
    is_scored = (labels[sample_indices] >= 0) & (cluster_sizes[labels[sample_indices]] > 1)
    silhouette_sum = 0.0
    for indices in np.array_split(sample_indices[is_scored], _SILHOUETTE_CHUNK_COUNT):
        distances = 1 - embeddings[indices] @ centroids.T
        assigned_entries = (np.arange(len(indices)), labels[indices])
        sizes = cluster_sizes[labels[indices]]
        intra_distances = distances[assigned_entries] * sizes / (sizes - 1)  # excludes the crop itself
        distances[assigned_entries] = np.inf
        inter_distances = distances.min(axis=1)
        normalizers = np.maximum(np.maximum(intra_distances, inter_distances), 1e-9)
        silhouette_sum += np.sum((inter_distances - intra_distances) / normalizers)
    return float(silhouette_sum / len(sample_indices))


def _count_ordered_pairs(group_ids: NDArray) -> int:
    group_sizes = np.unique(group_ids, return_counts=True)[1]
    return int(np.sum(group_sizes * (group_sizes - 1)))


def compute_pair_f_score(labels: NDArray, identities: NDArray) -> float:
    """Return the pairwise F-score over the crops that have an identity. Each outlier is a singleton cluster."""
    has_identity = identities != UNKNOWN
    labels = labels[has_identity]
    identities = identities[has_identity]
    is_inlier = labels >= 0
    cluster_identity_keys = labels[is_inlier] * (identities.max(initial=0) + 1) + identities[is_inlier]
    true_positive_count = _count_ordered_pairs(cluster_identity_keys)
    return 2 * true_positive_count / max(_count_ordered_pairs(labels[is_inlier]) + _count_ordered_pairs(identities), 1)


def match_labels(labels: NDArray, identities: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Match labels to identities one to one, so that as many crops as possible agree.

    Returns:
        The matched identities, their labels, and the number of crops that each pair shares, which is at least 1.
    """
    is_labeled = (identities != UNKNOWN) & (labels >= 0)
    unique_identities, identity_indices = np.unique(identities[is_labeled], return_inverse=True)
    unique_labels, label_indices = np.unique(labels[is_labeled], return_inverse=True)
    contingency = (build_one_hot(identity_indices).T @ build_one_hot(label_indices)).tocsr()
    # The solver matches every identity, so each has a dummy label with no crops. Weights are counts plus 1.
    contingency.data += 1
    weights = hstack([contingency, eye_array(contingency.shape[0])], format="csr")
    row_indices, column_indices = min_weight_full_bipartite_matching(weights, maximize=True)
    is_real = column_indices < len(unique_labels)
    crop_counts = weights[row_indices, column_indices] - 1
    return unique_identities[row_indices[is_real]], unique_labels[column_indices[is_real]], crop_counts[is_real]


def compute_idf1(labels: NDArray, identities: NDArray) -> float:
    """Return IDF1 (Ristani et al., 2016) over the crops that have an identity.

    It is the fraction of those crops that are correct under the best one-to-one matching of labels to identities.
    """
    return float(match_labels(labels, identities)[2].sum() / np.sum(identities != UNKNOWN))
