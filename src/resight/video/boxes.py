"""Box tables and their geometry.

A box table is a DataFrame with the columns `TRACK_COLUMNS`. Frames and pixels are 1-based, as in MOTChallenge.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

BOX_COLUMNS = ["left", "top", "width", "height"]
TRACK_COLUMNS = ["frame", "track", *BOX_COLUMNS]
CORNER_COLUMNS = ["x0", "y0", "x1", "y1"]
_MIN_SIDE_PIXELS = 2
_MIN_MATCH_IOU = 0.5  # MOTChallenge's threshold


def compute_corners(boxes: pd.DataFrame, suffix: str = "") -> NDArray[np.float64]:
    """Return the (N, 4) 0-based left, top, right and bottom of `boxes`, whose column names end in `suffix`."""
    values = boxes[[name + suffix for name in BOX_COLUMNS]].to_numpy(float)
    return np.hstack([values[:, :2], values[:, :2] + values[:, 2:]]) - 1


def compute_areas(corners: NDArray) -> NDArray:
    """Return the (N,) areas of (N, 4) `corners`; 0 for an inverted box."""
    return (corners[:, 2:] - corners[:, :2]).clip(0).prod(axis=1)


def compute_intersections(corners: NDArray, other_corners: NDArray) -> NDArray:
    """Return the intersection areas of two (..., 4) arrays of corners, which are broadcast against each other."""
    top_left = np.maximum(corners[..., :2], other_corners[..., :2])
    bottom_right = np.minimum(corners[..., 2:], other_corners[..., 2:])
    return (bottom_right - top_left).clip(0).prod(axis=-1)


def clip_boxes(boxes: pd.DataFrame, frame_sizes: ArrayLike) -> pd.DataFrame:
    """Return the boxes that intersect the frame, with the intersection in integer `CORNER_COLUMNS`.

    Args:
        boxes: A box table with a `visibility` column, which is multiplied by the fraction of each box in the frame.
        frame_sizes: Width and height in pixels: (2,), or (N, 2) with the size of each box's frame.
    """
    upper_bounds = np.tile(frame_sizes, 2)
    corners = compute_corners(boxes)
    clipped_corners = corners.round().clip(0, upper_bounds).astype(int)
    is_inside = (clipped_corners[:, 2:] - clipped_corners[:, :2]).min(axis=1) >= _MIN_SIDE_PIXELS
    visible_areas = compute_areas(corners.clip(0, upper_bounds))[is_inside]
    boxes = boxes[is_inside]
    visibility = boxes["visibility"] * visible_areas / compute_areas(corners[is_inside])
    corner_columns = dict(zip(CORNER_COLUMNS, clipped_corners[is_inside].T, strict=True))
    return boxes.assign(visibility=visibility.round(2), **corner_columns)


def match_ground_truth(boxes: pd.DataFrame, ground_truth: pd.DataFrame) -> pd.DataFrame:
    """Return the `identity` and `iou` of the best ground-truth box, for each row of `boxes` with an IoU >= 0.5."""
    pairs = boxes.reset_index(names="row").merge(ground_truth, on="frame", suffixes=("", "_true"))
    corners = compute_corners(pairs)
    true_corners = compute_corners(pairs, "_true")
    intersections = compute_intersections(corners, true_corners)
    pairs["iou"] = intersections / (compute_areas(corners) + compute_areas(true_corners) - intersections)
    matches = pairs[pairs["iou"] >= _MIN_MATCH_IOU].sort_values("iou", ascending=False).drop_duplicates("row")
    return matches.set_index("row")[["track_true", "iou"]].rename(columns={"track_true": "identity"})
