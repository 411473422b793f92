"""Each frame's boxes with person ids, and drawing them."""

import colorsys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from resight.errors import DataError, summarize_error
from resight.video.boxes import TRACK_COLUMNS, compute_corners

_CHUNK_ROW_COUNT = 10_000
_GOLDEN_RATIO_FRACTION = 0.381966  # hue steps of this size keep any run of ids far apart
_MIN_FONT_PIXELS = 12


class PersonBox(NamedTuple):
    """A person id, and the (4,) left, top, right and bottom of their box in 0-based pixels."""

    person_id: int
    corners: NDArray


def _read_box_rows(tracks_path: Path) -> Iterator[tuple[int, int, NDArray]]:
    """Yield the frame number, track id and corners of each row of a file that `format_mot_file` wrote."""
    column_indices = range(len(TRACK_COLUMNS))
    try:
        with pd.read_csv(
            tracks_path, names=TRACK_COLUMNS, usecols=column_indices, chunksize=_CHUNK_ROW_COUNT
        ) as chunks:
            for boxes in chunks:
                yield from zip(boxes["frame"].astype(int), boxes["track"], compute_corners(boxes), strict=True)
    except ValueError as error:
        raise DataError(f"{tracks_path} was modified ({summarize_error(error)}); crop its video again") from error


def read_frame_boxes(
    tracks_path: Path, person_by_track: Mapping[int, int], max_gap_frames: int
) -> Iterator[list[PersonBox]]:
    """Yield the boxes of frames 1, 2, 3 and so on without end, holding only `max_gap_frames` frames in memory.

    Args:
        tracks_path: A clip's boxes, sorted by frame.
        person_by_track: The person id of each tracker id. Other tracks are skipped.
        max_gap_frames: A track's boxes that are at most this far apart are interpolated, because a tracker may
            process only some frames.
    """
    rows = (row for row in _read_box_rows(tracks_path) if row[1] in person_by_track)
    boxes_by_frame: dict[int, list[PersonBox]] = defaultdict(list)
    last_boxes: dict[int, tuple[int, NDArray]] = {}
    row = next(rows, None)
    for current_frame in count(1):
        while row is not None and row[0] <= current_frame + max_gap_frames:
            frame_number, track_id, corners = row
            person_id = person_by_track[track_id]
            last_frame, last_corners = last_boxes.get(track_id, (frame_number, corners))
            gap = frame_number - last_frame
            for offset in range(1, gap) if gap <= max_gap_frames else ():
                interpolated_corners = last_corners + (corners - last_corners) * offset / gap
                boxes_by_frame[last_frame + offset].append(PersonBox(person_id, interpolated_corners))
            boxes_by_frame[frame_number].append(PersonBox(person_id, corners))
            last_boxes[track_id] = (frame_number, corners.copy())  # a view would keep its chunk alive
            row = next(rows, None)
        yield boxes_by_frame.pop(current_frame, [])


def compute_person_color(person_id: int) -> tuple[int, int, int]:
    """Return a bright RGB color that depends only on `person_id`."""
    saturation = 0.95 if person_id % 2 else 0.6
    red, green, blue = colorsys.hsv_to_rgb(person_id * _GOLDEN_RATIO_FRACTION % 1, saturation, 255)
    return round(red), round(green), round(blue)


@lru_cache(maxsize=256)
def _render_label(person_id: int, font_pixels: int) -> Image.Image:
    font = ImageFont.load_default(font_pixels)
    color = compute_person_color(person_id)
    is_dark = np.dot(color, (0.299, 0.587, 0.114)) < 110
    size = (round(font.getlength(str(person_id)) + font_pixels / 2), round(1.15 * font_pixels))
    label = Image.new("RGB", size, color)
    center = (label.width / 2, label.height / 2)
    ImageDraw.Draw(label).text(center, str(person_id), "white" if is_dark else "black", font, "mm")
    return label


def draw_boxes(image: Image.Image, boxes: Iterable[PersonBox]) -> None:
    """Draw each box and its id on `image`, in the person's color. Line and font sizes scale with the image."""
    line_width = max(2, round(min(image.size) / 270))
    font_pixels = max(_MIN_FONT_PIXELS, round(min(image.size) / 30))
    max_corners = np.tile(image.size, 2)
    canvas = ImageDraw.Draw(image)
    labels = []
    for person_id, corners in boxes:
        left, top, right, bottom = corners.round().clip(0, max_corners).astype(int).tolist()
        if left < right and top < bottom:
            canvas.rectangle((left, top, right - 1, bottom - 1), None, compute_person_color(person_id), line_width)
            label = _render_label(person_id, font_pixels)
            labels.append((label, (min(left, image.width - label.width), max(0, top - label.height))))
    for label, position in labels:  # last, so that no line crosses an id
        image.paste(label, position)
