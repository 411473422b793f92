"""Normalization, centering and whitening of embeddings. None of them needs ground-truth identities."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

_CHUNK_SIZE = 32_768
_MAX_WHITENING_SAMPLE_SIZE = 32_768
# Shrinkage toward the global mean: the mean of a camera with few crops reflects its identities more than its bias.
_PRIOR_CROP_COUNT = 20


def l2_normalize_inplace(embeddings: NDArray) -> NDArray:
    """Scale the rows of an (N, D) array to unit length in place, and return it. Zero rows stay zero."""
    embeddings /= np.maximum(np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings)), 1e-12)[:, None]
    return embeddings


def build_one_hot(labels: NDArray) -> csr_array:
    """Return the sparse (N, C) float32 one-hot matrix of (N,) labels. Rows with a negative label are empty."""
    row_indices = np.flatnonzero(labels >= 0).astype(np.int32)
    column_indices = labels[row_indices].astype(np.int32)
    values = np.ones(len(row_indices), np.float32)
    return csr_array((values, (row_indices, column_indices)), shape=(len(labels), labels.max(initial=-1) + 1))


def compute_centroids(embeddings: NDArray, labels: NDArray) -> NDArray:
    """Return the (C, D) unnormalized mean embedding of each label; zero for a label that no row has."""
    one_hot = build_one_hot(labels)
    return (one_hot.T @ embeddings) / np.maximum(one_hot.sum(axis=0), 1)[:, None]


def center_by_camera(embeddings: NDArray, cameras: NDArray) -> NDArray:
    """Subtract each camera's mean from its embeddings and normalize them, in place.

    This removes camera bias as in Song et al. (2025), without their division by the standard deviation.

    Args:
        embeddings: (N, D) float32 embeddings, which are modified and returned.
        cameras: (N,) camera indices. All `UNKNOWN` rows count as one camera.
    """
    group_ids = cameras + 1
    global_mean = embeddings.mean(axis=0, dtype=np.float64).astype(np.float32)
    crop_counts = np.bincount(group_ids).astype(np.float32)[:, None]
    camera_weights = crop_counts / (crop_counts + _PRIOR_CROP_COUNT)
    camera_means = global_mean + camera_weights * (compute_centroids(embeddings, group_ids) - global_mean)
    for start in range(0, len(embeddings), _CHUNK_SIZE):
        embeddings[start : start + _CHUNK_SIZE] -= camera_means[group_ids[start : start + _CHUNK_SIZE]]
    # A row that equals its camera's mean is left with rounding errors, which normalization would amplify.
    embeddings[np.einsum("ij,ij->i", embeddings, embeddings) < 1e-8] = 0
    return l2_normalize_inplace(embeddings)


def fit_whitening(embeddings: NDArray, labels: NDArray, max_output_dim: int) -> NDArray:
    """Fit a regularized within-cluster whitening, which attenuates the directions that vary inside a cluster.

    Args:
        embeddings: (N, D) embeddings.
        labels: (N,) cluster labels, -1 for an outlier.
        max_output_dim: If D is larger, only this many principal components are retained.

    Returns:
        A (D, min(D, max_output_dim)) projection.
    """
    inlier_indices = np.flatnonzero(labels >= 0)
    sample_indices = inlier_indices[:: 1 + len(inlier_indices) // _MAX_WHITENING_SAMPLE_SIZE]
    residuals = embeddings[sample_indices] - compute_centroids(embeddings, labels)[labels[sample_indices]]
    basis = np.eye(embeddings.shape[1], dtype=np.float32)
    if embeddings.shape[1] > max_output_dim:
        sample = embeddings[:: 1 + len(embeddings) // _MAX_WHITENING_SAMPLE_SIZE]
        basis = np.linalg.eigh(sample.T @ sample)[1][:, -max_output_dim:]
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ (residuals.T @ residuals) @ basis)
    return basis @ (eigenvectors / np.sqrt(eigenvalues.clip(0) + eigenvalues.mean() + 1e-6))
