"""The labels directory that Ultralytics writes when tracking with `save_txt`."""

import logging
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from resight.data.table_columns import TEXT_DTYPE
from resight.data.table_reader import read_text
from resight.errors import DataError
from resight.video.boxes import TRACK_COLUMNS
from resight.video.track_table import UNTRACKED_ID, TrackTable, parse_box_cells, parse_numbers

log = logging.getLogger(__name__)

# VIDEO_FRAME.txt, or the name of an image in a sequence.
_FILE_NAME_PATTERN = re.compile(r"(?P<video>.*?)_?(?P<frame>[0-9]+)\.txt", re.IGNORECASE)
_DETECTION_CELL_COUNT = 5
_MAX_CELL_COUNT = 7
_MIN_POLYGON_CELL_COUNT = 7
# Without the optional score and id.
_QUADRILATERAL_CELL_COUNT = 9
_COCO_POSE_CELL_COUNTS = (5 + 17 * 3, 5 + 17 * 2)


class _LabelRow(NamedTuple):
    path: Path
    line_number: int
    frame_number: int
    cells: list[str]

    @property
    def location(self) -> str:
        return f"{self.path}, row {self.line_number}"


def _list_label_files(directory: Path, video_name: str) -> list[tuple[int, Path]]:
    """Return the video's frame numbers and label files. One directory may hold the labels of several videos."""
    files_by_video = defaultdict(list)
    for path in directory.iterdir():
        if not path.name.startswith("._") and (match := _FILE_NAME_PATTERN.fullmatch(path.name)):
            files_by_video[match["video"]].append((int(match["frame"]), path))
    if not files_by_video:
        raise DataError(f"{directory} has no VIDEO_FRAME.txt files; give a track file or Ultralytics' labels directory")
    if video_name in files_by_video:
        return sorted(files_by_video[video_name])
    if len(files_by_video) > 1:
        names = ", ".join(map(repr, sorted(files_by_video)[:5]))
        raise DataError(f"{directory} has labels for {names}, but none for '{video_name}'; restore the video's name")
    ((name, files),) = files_by_video.items()
    if name:
        log.warning("%s: using the labels of '%s' for the video '%s'", directory, name, video_name)
    return sorted(files)


def _is_pose(rows: list[_LabelRow]) -> bool:
    """Return whether `rows` have a box and keypoints, as opposed to a polygon. Only a polygon's length varies."""
    cell_counts = [len(row.cells) for row in rows]
    min_count = min(cell_counts)
    max_count = max(cell_counts)

    def has_cell_count(count: int) -> bool:
        return count <= min_count and max_count <= count + 2

    if any(map(has_cell_count, _COCO_POSE_CELL_COUNTS)) and max_count - min_count <= 1:
        return True
    if max_count - min_count > 1 or has_cell_count(_QUADRILATERAL_CELL_COUNT):
        return False
    raise DataError(
        f"{rows[0].location}: the {len(rows[0].cells)} values may be a polygon, or a box with other keypoints than "
        "COCO's 17. Track with a detection model, or convert the labels to a MOTChallenge file."
    )


def _find_tracked_parity(rows: list[_LabelRow]) -> int | None:
    """Return the cell count modulo 2 of the rows that end in an id, or None if there are none.

    A score is in all rows or in none, so the parity depends only on the id, which a frame without tracks lacks.
    """
    last_cells = defaultdict(list)
    for row in rows:
        last_cells[len(row.cells) % 2].append(row.cells[-1])
    id_counts = {parity: len(cells) for parity, cells in last_cells.items() if all(map(str.isdecimal, cells))}
    return max(id_counts, key=id_counts.__getitem__, default=None)


def _compute_bounding_box(row: _LabelRow, value_count: int) -> list[str]:
    """Return the center and size of the polygon in the `value_count` cells after the class; an odd one is a score."""
    try:
        points = np.array(row.cells[1 : 1 + value_count // 2 * 2], float).reshape(-1, 2)
    except ValueError as error:
        raise DataError(f"{row.location}: a coordinate is not a number ({error}). Correct the row.") from error
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    return [str(value) for value in (*center, *np.ptp(points, axis=0))]


def _convert_to_detections(rows: list[_LabelRow]) -> list[_LabelRow]:
    """Reduce the rows of a pose, segmentation or oriented-box model to `class x_center y_center width height id`."""
    for row in rows:
        if len(row.cells) < _MIN_POLYGON_CELL_COUNT:
            raise DataError(f"{row.location} has only {len(row.cells)} values. Give the labels of one tracking run.")
    is_pose = _is_pose(rows)
    tracked_parity = _find_tracked_parity(rows)
    detections = []
    for row in rows:
        has_id = len(row.cells) % 2 == tracked_parity
        box = row.cells[1:5] if is_pose else _compute_bounding_box(row, len(row.cells) - 1 - has_id)
        detections.append(row._replace(cells=[row.cells[0], *box, row.cells[-1] if has_id else str(UNTRACKED_ID)]))
    return detections


def read_ultralytics_labels(directory: Path, video_name: str) -> TrackTable:
    """Read rows of `class x_center y_center width height [score] [id]`, in fractions of the frame size.

    A pose model adds keypoints after the box, which are ignored. A segmentation or oriented-box model writes a polygon
    instead of the box, whose bounding box is used.

    Args:
        directory: The labels directory, or the run directory that contains it.
        video_name: The stem of the video's file name.

    Raises:
        DataError: The directory has no labels for the video, or a row is malformed.
    """
    if (directory / "labels").is_dir():
        directory /= "labels"
    label_rows = [
        _LabelRow(path, line_number, frame_number, cells)
        for frame_number, path in _list_label_files(directory, video_name)
        for line_number, line in enumerate(read_text(path).splitlines(), 1)
        if (cells := line.split())
    ]
    if not label_rows:
        raise DataError(f"{directory}: the label files contain no boxes")
    long_row_count = sum(len(row.cells) > _MAX_CELL_COUNT for row in label_rows)
    if 2 * long_row_count > len(label_rows):
        label_rows = _convert_to_detections(label_rows)
    rows = {}
    for row in label_rows:
        if not _DETECTION_CELL_COUNT <= len(row.cells) <= _MAX_CELL_COUNT:
            raise DataError(
                f"{row.location}: expected 'class x_center y_center width height [score] id', got {len(row.cells)} "
                "values. Give the labels of one tracking run."
            )
        padding = [""] * (_MAX_CELL_COUNT - len(row.cells))
        rows[f"{row.line_number} of {row.path.name}"] = [str(row.frame_number), *row.cells, *padding]
    column_names = ["frame", "class", *TRACK_COLUMNS[2:], "column_6", "track"]
    table = pd.DataFrame(list(rows.values()), list(rows), column_names, dtype=TEXT_DTYPE)
    # Column 6 is the id only if no row shows that it is a score: by a seventh column, or by a fraction.
    sixth_values = parse_numbers(table["column_6"])
    if (table["track"] == "").all() and not sixth_values.between(0, 1, inclusive="neither").any():
        table["track"] = table["column_6"]
    table["track"] = table["track"].replace("", str(UNTRACKED_ID))
    return TrackTable(
        path=directory,
        boxes=parse_box_cells(directory, table[TRACK_COLUMNS]),
        extra_cells=table[["class"]].set_axis([1], axis=1),
        column_names={1: "class"},
        box_format="cxcywh",
        has_mot_layout=False,
    )
