"""Reading a tracker's output or ground truth, in any supported format, as a box table."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from resight.data.table_reader import raise_cell_error
from resight.errors import DataError, Parameter
from resight.video.box_formats import BoxFormat, convert_boxes, resolve_box_format
from resight.video.boxes import TRACK_COLUMNS, match_ground_truth
from resight.video.track_classes import read_visibility, select_person_rows
from resight.video.track_table import FORMAT_HINT, TrackTable, read_track_table
from resight.video.ultralytics_labels import read_ultralytics_labels

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrackFile:
    """A tracker's output, and the options of `resight.crop` that determine how it is read."""

    path: Path
    first_frame: int = 1
    classes: tuple[str, ...] | None = None
    class_column: int | None = None
    box_format: BoxFormat | None = None


def _read_tracked_rows(path: Path, video_name: str) -> tuple[TrackTable, int]:
    """Return the rows that have a track id, and the number of those that do not."""
    table = read_ultralytics_labels(path, video_name) if path.is_dir() else read_track_table(path)
    is_tracked = table.boxes["track"] >= 0
    if not is_tracked.any():
        raise DataError(f"{path}: each box is a detection without a track id (-1 or none). Give a tracker's output.")
    table = replace(table, boxes=table.boxes[is_tracked], extra_cells=table.extra_cells[is_tracked])
    return table, int((~is_tracked).sum())


def _convert_table(table: TrackTable, box_format: BoxFormat, frame_size: tuple[int, int]) -> TrackTable:
    # Only MOTChallenge counts pixels from 1, and its header names neither corners nor centers.
    is_zero_based = table.box_format in ("xyxy", "cxcywh")
    boxes = convert_boxes(table.boxes, box_format, frame_size, is_zero_based=is_zero_based)
    return replace(table, boxes=boxes.assign(visibility=read_visibility(table)))


def _validate_boxes(path: Path, boxes: pd.DataFrame) -> pd.DataFrame:
    """Return `boxes` without repeated rows, sorted by track and frame."""
    boxes = boxes.drop_duplicates(TRACK_COLUMNS)
    is_duplicate = boxes.duplicated(["frame", "track"])
    if is_duplicate.any():
        problem = "has two boxes in one frame. Give one file for each camera."
        raise_cell_error(path, boxes["track"], is_duplicate, problem)
    for name in ("width", "height"):
        if (boxes[name] < 0).any():
            raise_cell_error(path, boxes[name], boxes[name] < 0, f"is negative. {FORMAT_HINT}")
    return boxes.sort_values(["track", "frame"])


def read_tracks(track_file: TrackFile, frame_size: tuple[int, int], video_name: str) -> pd.DataFrame:
    """Return the people's boxes as a box table with a `visibility` column, sorted by track and frame.

    Args:
        track_file: The file and its options.
        frame_size: The video's width and height in pixels.
        video_name: `VideoSource.name`, which selects the files of a labels directory.

    Raises:
        DataError: The file is malformed, or its classes or box format are ambiguous.
    """
    path = track_file.path
    table, untracked_count = _read_tracked_rows(path, video_name)
    is_early = table.boxes["frame"] < track_file.first_frame
    if is_early.any():
        problem = t"is before frame {track_file.first_frame}. If frames start at 0, give {Parameter('first_frame')} 0."
        raise_cell_error(path, table.boxes["frame"], is_early, problem)
    box_format = track_file.box_format or resolve_box_format(path, table.boxes, table.box_format, frame_size)
    table = _convert_table(table, box_format, frame_size)
    boxes = _validate_boxes(path, table.boxes[select_person_rows(table, track_file.classes, track_file.class_column)])
    if untracked_count:
        log.warning("%s: skipped %d boxes without a track id", path, untracked_count)
    return boxes.assign(frame=boxes["frame"] + 1 - track_file.first_frame)


def _read_ground_truth(
    path: Path, fallback_format: BoxFormat | None, frame_size: tuple[int, int], video_name: str
) -> pd.DataFrame:
    table, _ = _read_tracked_rows(path, video_name)
    try:
        box_format = resolve_box_format(path, table.boxes, table.box_format, frame_size)
    except DataError:
        if fallback_format is None:
            raise
        box_format = fallback_format
    table = _convert_table(table, box_format, frame_size)
    # An extra class does no harm here: a box is used only where it overlaps a person's crop.
    return _validate_boxes(path, table.boxes[select_person_rows(table, None, None, is_strict=False)])


def assign_identities(
    boxes: pd.DataFrame, track_file: TrackFile, ground_truth_path: Path, frame_size: tuple[int, int], video_name: str
) -> pd.Series:
    """Return the ground-truth id of each row of `boxes` that a ground-truth box overlaps with an IoU >= 0.5.

    Ground truth counts frames from 1, as MOTChallenge specifies. It counts from 0 if it has a frame 0, or if
    `track_file` does and that alignment gives a higher total IoU. The other arguments are those of `read_tracks`.
    """
    ground_truth = _read_ground_truth(ground_truth_path, track_file.box_format, frame_size, video_name)
    first_frames = [0] if ground_truth["frame"].min() <= 0 else sorted({1, track_file.first_frame}, reverse=True)
    matches = {
        first_frame: match_ground_truth(boxes, ground_truth.assign(frame=ground_truth["frame"] + 1 - first_frame))
        for first_frame in first_frames
    }
    first_frame = max(matches, key=lambda number: matches[number]["iou"].sum())
    if first_frame == 0:
        log.info("%s: the frames are read as 0-based", ground_truth_path)
    if matches[first_frame].empty:
        log.warning("%s: no box overlaps a crop with an IoU >= 0.5, so every identity is empty", ground_truth_path)
    return matches[first_frame]["identity"]
