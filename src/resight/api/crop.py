"""`crop`: add the crops of a video's tracks to a table."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from resight.data.loader import TABLE_FILE_NAME
from resight.data.times import parse_time
from resight.errors import ParameterError
from resight.files import check_output_file
from resight.results import Result
from resight.video.box_formats import BoxFormat
from resight.video.clip_store import Clip
from resight.video.cropping import BoxCoordinates, crop_clip
from resight.video.decoding import open_video_source
from resight.video.track_classes import parse_classes
from resight.video.track_reader import TrackFile


@dataclass(frozen=True, kw_only=True, repr=False)
class CropResult(Result):
    """The result of `crop`.

    Attributes:
        table: The path of crops.csv.
        crops: The number of crops of this clip.
        tracks: The number of tracks of this clip.
        outside: The number of boxes that were skipped because they do not intersect the frame.
        total: The number of rows in the table, over all clips.
    """

    table: str
    crops: int
    tracks: int
    outside: int
    total: int


def crop(
    footage: str | Path,
    *,
    tracks: str | Path,
    camera: str,
    out: str | Path,
    start: str | float | None = None,
    recording: str = "",
    every: float = 0.5,
    most: int = 64,
    rate: float | None = None,
    first_frame: int = 1,
    truth: str | Path | None = None,
    shared_ids: bool = False,
    classes: str | int | Sequence[str | int] | None = None,
    class_column: int | None = None,
    box_format: BoxFormat | None = None,
    box_coordinates: BoxCoordinates | None = None,
) -> CropResult:
    """Crop a tracker's boxes from a video, and add them to `out`/crops.csv.

    Cropping the same video again, for the same camera and recording, replaces its rows.

    Args:
        footage: A video file, or a MOTChallenge sequence directory.
        tracks: The tracker's output: a MOTChallenge file, a table with a header, or Ultralytics' labels directory.
        camera: The camera's name.
        out: The directory of crops.csv and the images. It is created if needed.
        start: The time of the first frame: seconds, or a date and time. By default 0.
        recording: The recording's name. Times are comparable only within one recording.
        every: Seconds between the crops of a track. 0 crops every box.
        most: The maximum number of crops per track, in addition to its first and last box.
        rate: Frames per second. If given, it replaces the video's timestamps.
        first_frame: The number that `tracks` gives the first frame: 0 or 1.
        truth: A ground-truth file, whose ids fill the `identity` column where the IoU is at least 0.5.
        shared_ids: Whether the ids of `truth` are valid across clips. By default they are local to this clip.
        classes: The class ids or names to crop, as a sequence or separated by commas; "all" crops every tracked box.
            Required if `tracks` has several classes and does not show which one is people.
        class_column: The 1-based number of the class column in `tracks`, or 0 if it has none. By default it is
            detected.
        box_format: "xywh" (left, top, width, height), "xyxy" (left, top, right, bottom) or "cxcywh" (center, width,
            height). By default the header's, or else "xywh".
        box_coordinates: Required if the frame size changes: "first-frame" if all boxes are in the first frame's
            pixels, or "each-frame" if each box is in the pixels of its frame.

    Returns:
        The table's path and the counts.

    Raises:
        ParameterError: An argument is out of range.
        DataError: The video or a track file is invalid or ambiguous.
        StorageError: `out` cannot be written.
    """
    output_directory = Path(out)
    if not str(camera).strip():
        raise ParameterError("camera", camera, expected="a non-empty name")
    if not 0 <= every < math.inf:
        raise ParameterError("every", every, expected="a finite number >= 0")
    if not most >= 1:
        raise ParameterError("most", most, expected="an integer >= 1")
    if rate is not None and not 0 < rate < math.inf:
        raise ParameterError("rate", rate, expected="a finite number > 0")
    if first_frame not in (0, 1):
        raise ParameterError("first_frame", first_frame, expected="0 or 1")
    if class_column is not None and not class_column >= 0:
        raise ParameterError("class_column", class_column, expected="a column number >= 1, or 0 for none")
    if box_format not in (None, *get_args(BoxFormat.__value__)):
        raise ParameterError("box_format", box_format, expected="xywh, xyxy or cxcywh")
    if box_coordinates not in (None, *get_args(BoxCoordinates.__value__)):
        raise ParameterError("box_coordinates", box_coordinates, expected="first-frame or each-frame")
    track_file = TrackFile(
        Path(tracks),
        first_frame=first_frame,
        classes=parse_classes(classes),
        class_column=class_column,
        box_format=box_format,
    )
    check_output_file(output_directory / TABLE_FILE_NAME)
    start_time = None if start is None else parse_time(start, "start")
    source = open_video_source(Path(footage), rate)
    clip = Clip(
        camera=str(camera).strip(), recording=recording.strip(), video_name=source.name, video_digest=source.digest
    )
    with closing(source.frames):
        counts = crop_clip(
            source,
            track_file,
            clip,
            output_directory,
            start_time=start_time,
            interval_seconds=every,
            max_crops_per_track=most,
            rate=rate,
            box_coordinates=box_coordinates,
            ground_truth_path=None if truth is None else Path(truth),
            has_global_ids=shared_ids,
        )
    return CropResult(
        table=str(output_directory / TABLE_FILE_NAME),
        crops=counts.crop_count,
        tracks=counts.track_count,
        outside=counts.outside_count,
        total=counts.table_row_count,
    )
