"""Converting a track file's boxes to MOTChallenge's left, top, width and height."""

import logging
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.errors import DataError, Parameter
from resight.video.boxes import BOX_COLUMNS

log = logging.getLogger(__name__)

type BoxFormat = Literal["xywh", "xyxy", "cxcywh"]

_MAX_NORMALIZED_VALUE = 1.5  # a box may extend past the frame
_MIN_VALID_CORNER_FRACTION = 0.9  # a few corner boxes may be inverted at the frame's border
_MIN_DEVIATION_PIXELS = 0.5
_MIN_DEVIATION_RATIO = 2
_MAX_OVERFLOW_FRACTION = 0.05
_PERSON_ASPECT_RANGE = (1.5, 5)  # height / width


def _compare_deviations(sizes: NDArray, corner_sizes: NDArray, group_ids: NDArray) -> BoxFormat | None:
    """Return the format whose sizes are much more stable within groups, if there is one."""
    values = pd.DataFrame(np.hstack([sizes, corner_sizes]))
    deviations = (values - values.groupby(group_ids).transform("mean")).abs().mean().to_numpy()
    size_deviation = deviations[:2].sum()
    corner_deviation = deviations[2:].sum()
    if size_deviation > max(_MIN_DEVIATION_RATIO * corner_deviation, _MIN_DEVIATION_PIXELS):
        return "xyxy"
    if corner_deviation > max(_MIN_DEVIATION_RATIO * size_deviation, _MIN_DEVIATION_PIXELS):
        return "xywh"
    return None


def _has_person_aspect(sizes: NDArray) -> bool:
    aspect = np.median(sizes[:, 1] / sizes[:, 0].clip(1))
    return _PERSON_ASPECT_RANGE[0] <= aspect <= _PERSON_ASPECT_RANGE[1]


def infer_box_format(boxes: pd.DataFrame, frame_size: tuple[int, int]) -> BoxFormat | None:
    """Return whether the last two box columns behave as sizes ("xywh") or corners ("xyxy"); None if undecidable."""
    values = boxes[BOX_COLUMNS].to_numpy()
    origins = values[:, :2]
    sizes = values[:, 2:]
    corner_sizes = sizes - origins
    if (corner_sizes > 0).all(axis=1).mean() < _MIN_VALID_CORNER_FRACTION:
        return "xywh"
    # A person's size changes much less than the position, so corners move with the origin and sizes do not.
    if box_format := _compare_deviations(sizes, corner_sizes, boxes["track"].to_numpy()):
        return box_format
    upper_bounds = np.multiply(frame_size, 1 + _MAX_OVERFLOW_FRACTION)
    if (origins + sizes > upper_bounds).any(axis=1).mean() > _MAX_OVERFLOW_FRACTION and (sizes <= upper_bounds).all():
        return "xyxy"
    if _has_person_aspect(corner_sizes) and not _has_person_aspect(sizes):
        return "xyxy"
    return _compare_deviations(sizes, corner_sizes, np.zeros(len(boxes)))


def _is_normalized(boxes: pd.DataFrame) -> bool:
    return bool((boxes[BOX_COLUMNS].abs() <= _MAX_NORMALIZED_VALUE).all(axis=None))


def resolve_box_format(
    path: Path, boxes: pd.DataFrame, header_format: BoxFormat | None, frame_size: tuple[int, int]
) -> BoxFormat:
    """Return the format of a file for which the caller gave none.

    Raises:
        DataError: The values contradict the default, "xywh".
    """
    if header_format in ("xyxy", "cxcywh"):
        return header_format
    if _is_normalized(boxes):
        raise DataError(
            t"{path}: the boxes are fractions of the frame size, and may start with a center or a corner. "
            t"Set {Parameter('box_format')} to cxcywh, xywh or xyxy."
        )
    inferred_format = infer_box_format(boxes, frame_size)
    if inferred_format == "xyxy":
        raise DataError(
            t"{path}: the width and height columns appear to hold the right and bottom edges. Set "
            t"{Parameter('box_format')} to xyxy if they do, or to xywh if they hold sizes."
        )
    if inferred_format is None and header_format is None:
        log.warning("%s: reading columns 5 and 6 as sizes; if they are corners, set `box_format` to xyxy", path)
    return "xywh"


def convert_boxes(
    boxes: pd.DataFrame, box_format: BoxFormat, frame_size: tuple[int, int], *, is_zero_based: bool
) -> pd.DataFrame:
    """Return `boxes` as 1-based left, top, width and height in pixels.

    Args:
        boxes: A table whose `BOX_COLUMNS` are in `box_format`, in pixels or in fractions of `frame_size`.
        box_format: The meaning of the four columns.
        frame_size: Width and height in pixels.
        is_zero_based: Whether the first pixel is 0. Fractions are always 0-based.
    """
    values = boxes[BOX_COLUMNS].to_numpy(copy=True)
    is_normalized = _is_normalized(boxes)
    if is_normalized:
        values *= frame_size * 2
    if box_format == "xyxy":
        values[:, 2:] -= values[:, :2]
    elif box_format == "cxcywh":
        values[:, :2] -= values[:, 2:] / 2
    if is_zero_based or is_normalized:
        values[:, :2] += 1
    if box_format != "xywh" or is_normalized:
        values = values.round(3)  # removes the arithmetic's rounding errors from the stored boxes
    return boxes.assign(**dict(zip(BOX_COLUMNS, values.T, strict=True)))
