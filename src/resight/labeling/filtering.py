"""Filtering of pseudo labels before training.

Hard crops form spurious clusters, whose members have an image artifact in common and unrelated timestamps. A network
that is trained on those clusters overfits them, and later epochs never split them.
"""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN, Crops
from resight.graph.labels import relabel_consecutive
from resight.graph.transforms import center_by_camera, compute_centroids
from resight.jit import compile_kernel
from resight.spatiotemporal.model import TimeScoreTable, TransitionTimeModel, compute_time_score

_MAX_CANDIDATE_CLUSTERS = 32  # per crop, selected by appearance
_MAX_SAMPLED_MEMBERS = 64  # per cluster, for its time score
_SCORE_CHUNK_SIZE = 2**22


@compile_kernel(nogil=True)
def _compute_cluster_time_scores(
    time_table: TimeScoreTable,
    time_weight: float,
    cluster_offsets: NDArray,
    member_indices: NDArray,
    crop_indices: NDArray,
    candidate_labels: NDArray,
) -> NDArray:
    """Return the time score between each crop and the other members of each of its candidate clusters.

    The mean is over likelihood ratios, not their logarithms, so one visit at a plausible time is sufficient.
    """
    scores = np.zeros(candidate_labels.shape, np.float32)
    for row_index, crop_index in enumerate(crop_indices):
        for rank, label in enumerate(candidate_labels[row_index]):
            members = member_indices[cluster_offsets[label] : cluster_offsets[label + 1]]
            ratio_sum = 0.0
            pair_count = 0
            for member_index in members[:: 1 + (len(members) - 1) // _MAX_SAMPLED_MEMBERS]:
                if member_index != crop_index:
                    ratio_sum += np.exp(compute_time_score(time_table, crop_index, member_index) / time_weight)
                    pair_count += 1
            if pair_count:
                scores[row_index, rank] = time_weight * np.log(ratio_sum / pair_count)
    return scores


def find_best_clusters(
    crops: Crops, embeddings: NDArray, labels: NDArray, time_model: TransitionTimeModel | None
) -> tuple[NDArray, NDArray]:
    """Score each crop against the clusters, leave-one-out, by mean cosine plus time score.

    Args:
        crops: The cameras and times of the N crops.
        embeddings: (N, D) unit embeddings.
        labels: (N,) consecutive labels, -1 for an outlier.
        time_model: A likelihood ratio with a nonzero weight, or None to score by appearance only.

    Returns:
        The (N,) best label of each crop, and its (N,) score margin over the second best.
    """
    crop_count = len(labels)
    centroids = compute_centroids(embeddings, labels)
    cluster_sizes = np.bincount(labels[labels >= 0])
    cluster_count = len(cluster_sizes)
    member_indices = np.argsort(labels, kind="stable")
    cluster_offsets = np.searchsorted(labels[member_indices], np.arange(cluster_count + 1))
    candidate_count = min(_MAX_CANDIDATE_CLUSTERS, cluster_count)
    time_table = time_model.build_time_table(crops) if time_model else None
    best_labels = np.empty(crop_count, int)
    margins = np.empty(crop_count, np.float32)
    for crop_indices in np.array_split(np.arange(crop_count), 1 + crop_count * cluster_count // _SCORE_CHUNK_SIZE):
        cosines = embeddings[crop_indices] @ centroids.T
        inlier_indices = np.flatnonzero(labels[crop_indices] >= 0)
        inlier_labels = labels[crop_indices[inlier_indices]]
        sizes = cluster_sizes[inlier_labels]
        # A crop's cosine with itself is 1, and is removed from the mean over its current cluster.
        cosine_sums = cosines[inlier_indices, inlier_labels] * sizes - 1
        cosines[inlier_indices, inlier_labels] = cosine_sums / np.maximum(sizes - 1, 1)
        candidate_labels = np.argpartition(-cosines, candidate_count - 1)[:, :candidate_count]
        scores = np.take_along_axis(cosines, candidate_labels, 1)
        if time_model and time_table:
            scores += _compute_cluster_time_scores(
                time_table, time_model.weight, cluster_offsets, member_indices, crop_indices, candidate_labels
            )
        best_labels[crop_indices] = candidate_labels[np.arange(len(crop_indices)), scores.argmax(axis=1)]
        margins[crop_indices] = np.ptp(np.sort(scores)[:, -2:], axis=1)
    return best_labels, margins


def filter_pseudo_labels(
    crops: Crops,
    embeddings: NDArray,
    labels: NDArray,
    time_model: TransitionTimeModel | None,
    *,
    passes: int,
    reject_fraction: float,
) -> NDArray:
    """Reassign each crop to its best cluster, and mark the crops with the smallest margins as outliers.

    A crop that belongs to a track becomes an outlier instead of changing its cluster.

    Args:
        crops: The cameras, times and tracks of the N crops.
        embeddings: (N, D) float32 unit embeddings.
        labels: (N,) consecutive labels, -1 for an outlier.
        time_model: Used only if it is a likelihood ratio with a nonzero weight.
        passes: The number of reassignments. A pass that would leave fewer than 2 clusters is discarded.
        reject_fraction: The fraction of crops to reject. It is raised to the fraction of outliers in `labels`.

    Returns:
        (N,) consecutive labels, -1 for an outlier.
    """
    if not passes:
        return labels
    centered_embeddings = center_by_camera(embeddings.copy(), crops.cameras)
    reject_fraction = max(reject_fraction, float(np.mean(labels < 0)))
    if time_model and not (time_model.is_likelihood_ratio and time_model.weight):
        time_model = None
    for _ in range(passes):
        if labels.max() < 1:
            break
        best_labels, margins = find_best_clusters(crops, centered_embeddings, labels, time_model)
        margins[(crops.tracks != UNKNOWN) & (best_labels != labels)] = -1
        min_margin = max(0, np.quantile(margins, reject_fraction))
        filtered_labels = relabel_consecutive(np.where(margins >= min_margin, best_labels, -1))
        if filtered_labels.max() > 0:
            labels = filtered_labels
    return labels
