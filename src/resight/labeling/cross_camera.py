"""Merging of clusters across cameras whose domain gap is so large that k-NN lists stay inside one camera."""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN
from resight.graph.transforms import (
    build_one_hot,
    center_by_camera,
    compute_centroids,
    fit_whitening,
    l2_normalize_inplace,
)
from resight.labeling.split_merge import merge_mutual_pairs

_SCORE_CHUNK_SIZE = 2**22


def merge_cross_camera_clusters(embeddings: NDArray, labels: NDArray, cameras: NDArray) -> NDArray:
    """Merge two clusters if each is the other's nearest among the clusters that have no camera in common with it.

    Many of these merges are wrong, so they are used for training only. Without them, the inter-camera loss would
    push apart the clusters that one identity has in different cameras.

    Args:
        embeddings: (N, D) float32 unit embeddings.
        labels: (N,) cluster labels, -1 for an outlier.
        cameras: (N,) camera indices. All `UNKNOWN` rows count as one camera.

    Returns:
        (N,) consecutive labels.
    """
    centered_embeddings = center_by_camera(embeddings.copy(), cameras)
    whitening = fit_whitening(centered_embeddings, labels, embeddings.shape[1])
    centroids = l2_normalize_inplace(compute_centroids(centered_embeddings, labels) @ whitening)
    camera_ids = np.where(cameras == UNKNOWN, cameras.max() + 1, cameras)
    counts_by_camera = (build_one_hot(labels).T @ build_one_hot(camera_ids)).toarray()
    cluster_count = len(centroids)
    best_matches = []
    for cluster_ids in np.array_split(np.arange(cluster_count), 1 + cluster_count**2 // _SCORE_CHUNK_SIZE):
        has_common_camera = counts_by_camera[cluster_ids] @ counts_by_camera.T > 0
        scores = np.where(has_common_camera, -np.inf, centroids[cluster_ids] @ centroids.T)
        best_matches.append(np.where(scores.max(axis=1) > 0, scores.argmax(axis=1), -1))
    return merge_mutual_pairs(labels, np.concatenate(best_matches))
