"""Parity between two runtimes of one model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from resight.data.images import resize_image

_NEIGHBOR_COUNT = 5
_PARITY_BATCH_SIZES = (1, 3, 16)


class ParityMetrics(NamedTuple):
    """Two errors in units of cosine similarity; 0 is exact.

    Attributes:
        vector_error: The largest cosine distance between an image's actual and expected embeddings.
        ranking_error: The mean loss of true similarity when each image's nearest neighbors are retrieved with the
            actual embeddings instead of the expected ones.
    """

    vector_error: float
    ranking_error: float

    def is_within(self, tolerance: ParityMetrics) -> bool:
        """Return whether neither error exceeds that of `tolerance`."""
        return self.vector_error <= tolerance.vector_error and self.ranking_error <= tolerance.ranking_error


FLOAT32_TOLERANCE = ParityMetrics(vector_error=1e-5, ranking_error=1e-5)
BFLOAT16_TOLERANCE = ParityMetrics(vector_error=1e-3, ranking_error=1e-4)
INT8_TOLERANCE = ParityMetrics(vector_error=0.05, ranking_error=2e-3)


def compare_embeddings(actual: NDArray, expected: NDArray) -> ParityMetrics:
    """Compare two (N, D) arrays of unit-length embeddings, in O(N^2) memory. Non-finite values give infinite errors."""
    if not np.isfinite(actual).all():
        return ParityMetrics(np.inf, np.inf)
    top_k = _NEIGHBOR_COUNT + 1  # each image also retrieves itself
    true_similarities = expected @ expected.T
    retrieved_indices = np.argsort(-actual @ actual.T)[:, :top_k]
    retrieved_similarity = np.take_along_axis(true_similarities, retrieved_indices, axis=1).mean()
    best_similarity = np.sort(true_similarities)[:, -top_k:].mean()
    return ParityMetrics(
        vector_error=float(np.square(actual - expected).sum(axis=1).max() / 2),
        ranking_error=max(0.0, float(best_similarity - retrieved_similarity)),
    )


def compare_batch_sizes(
    runtime: Callable[[NDArray, int], NDArray], images: NDArray, expected: NDArray
) -> ParityMetrics:
    """Return the largest errors of `runtime(images, batch_size)` against `expected`, over several batch sizes."""
    metrics = [compare_embeddings(runtime(images, batch_size), expected) for batch_size in _PARITY_BATCH_SIZES]
    return ParityMetrics(
        vector_error=max(metric.vector_error for metric in metrics),
        ranking_error=max(metric.ranking_error for metric in metrics),
    )


def generate_synthetic_images(image_count: int, height: int, width: int) -> NDArray:
    """Return (image_count, height, width, 3) uint8 images of random color patches, the same on every call."""
    color_grids = np.random.default_rng(0).integers(256, size=(image_count, 6, 3, 3), dtype=np.uint8)
    return np.stack([np.asarray(resize_image(Image.fromarray(grid), height, width)) for grid in color_grids])
