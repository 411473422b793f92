"""The record of the video that a clip was cropped from, by which that video is opened again."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from resight.errors import DataError, Parameter, summarize_error
from resight.video.decoding import VideoSource, open_video_source

SOURCE_FILE_NAME = "source.json"


class ClipSource(NamedTuple):
    """How a clip's video was read.

    Attributes:
        path: The absolute path of the video file or sequence directory.
        relative_path: The same from the directory of crops.csv, which still holds if both were moved together.
        digest: `VideoSource.digest`.
        rate: The frames per second that replaced the timestamps, or None.
        box_coordinates: "first-frame", "each-frame", or None if the frame size is constant.
    """

    path: str
    relative_path: str
    digest: str
    rate: float | None
    box_coordinates: str | None


def format_clip_source(
    source: VideoSource, output_directory: Path, *, rate: float | None = None, box_coordinates: str | None = None
) -> bytes:
    """Return the content of SOURCE_FILE_NAME for a clip of `source` in the table of `output_directory`."""
    path = source.path.resolve()
    directory = output_directory.resolve()
    relative_path = os.path.relpath(path, directory) if path.drive == directory.drive else str(path)
    record = ClipSource(str(path), relative_path, source.digest, rate, box_coordinates)
    return json.dumps(record._asdict(), indent=1).encode()


def open_clip_source(clip_directory: Path) -> tuple[VideoSource, ClipSource]:
    """Open the video of the clip in `clip_directory`, and return it with its record.

    Raises:
        DataError: The record is missing or invalid, or the video is missing or has changed.
    """
    record_path = clip_directory / SOURCE_FILE_NAME
    try:
        record = ClipSource(**json.loads(record_path.read_bytes()))
        paths = [(clip_directory.parent.parent / record.relative_path).resolve(), Path(record.path)]
    except (OSError, TypeError, ValueError) as error:
        raise DataError(
            t"{clip_directory}: the clip's video is unknown ({summarize_error(error)}); crop the video again, or "
            t"omit {Parameter('video')}"
        ) from error
    existing_paths = [path for path in paths if path.exists()]
    for path in existing_paths:
        source = open_video_source(path, record.rate)
        if source.digest == record.digest:
            return source, record
    problem = f"{existing_paths[0]} has changed" if existing_paths else f"{record.path} has been moved or deleted"
    raise DataError(
        t'{problem} since it was cropped; restore it, correct "path" in {record_path}, or omit {Parameter("video")}'
    )
