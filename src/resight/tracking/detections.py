"""The output of a person detector."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from resight.video.boxes import compute_areas, compute_intersections

MIN_DETECTION_SCORE = 0.3
_MAX_DUPLICATE_IOU = 0.6
_MIN_SIDE_PIXELS = 4
_SOFTMAX_ODDS_FACTOR = 20


def calibrate_softmax_scores(scores: NDArray) -> NDArray:
    """Map DETR's overconfident softmax scores to the scale of detectors with a sigmoid: 0.95 becomes about 0.5."""
    return scores / (scores + (1 - scores) * _SOFTMAX_ODDS_FACTOR)


def compute_iou_matrix(row_corners: NDArray, column_corners: NDArray) -> NDArray:
    """Return the (R, C) intersection over union of boxes that are given as left, top, right and bottom."""
    intersections = compute_intersections(row_corners[:, None], column_corners)
    unions = compute_areas(row_corners)[:, None] + compute_areas(column_corners) - intersections
    return intersections / np.maximum(unions, 1e-9)


class Detections(NamedTuple):
    """The K people in one image.

    Attributes:
        corners: (K, 4) left, top, right and bottom in 0-based pixels.
        scores: (K,) confidences from 0 to 1.
    """

    corners: NDArray
    scores: NDArray

    def remove_duplicates(self, image_size: tuple[int, int]) -> Self:
        """Return the confident boxes, clipped to the image, after greedy non-maximum suppression; best first."""
        corners = self.corners.astype(float).clip(0, np.tile(image_size, 2))
        is_large = (corners[:, 2:] - corners[:, :2]).min(axis=1) >= _MIN_SIDE_PIXELS
        indices = np.flatnonzero((self.scores >= MIN_DETECTION_SCORE) & is_large)
        indices = indices[np.argsort(-self.scores[indices], kind="stable")]
        kept_indices = []
        while len(indices):
            kept_indices.append(indices[0])
            indices = indices[compute_iou_matrix(corners[indices[:1]], corners[indices])[0] <= _MAX_DUPLICATE_IOU]
        return type(self)(corners[kept_indices], self.scores[kept_indices])


type Detector = Callable[[Image.Image], Detections]
