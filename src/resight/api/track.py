"""`track`: detect and track people in videos, and write what `crop` writes."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from resight.backends.device import DeviceLike
from resight.data.loader import TABLE_FILE_NAME, read_crops
from resight.data.times import parse_time
from resight.errors import DataError, InputError, Parameter, ParameterError
from resight.files import check_output_file
from resight.results import Result
from resight.tracking import DEFAULT_DETECTOR
from resight.tracking.clip_tracking import TrackingOptions, is_clip_tracked, track_clip
from resight.tracking.detections import Detector
from resight.tracking.detector import load_detector
from resight.video.clip_store import Clip, check_clip_start
from resight.video.decoding import open_video_source

logger = logging.getLogger(__name__)

type VideoPaths = str | Path | Sequence[str | Path]
type PerVideo[Value] = Value | Sequence[Value] | None


@dataclass(frozen=True, kw_only=True, repr=False)
class TrackResult(Result):
    """The result of `track`.

    Attributes:
        table: The path of crops.csv.
        crops: The number of rows in the table, over all clips.
        tracks: The number of tracks in the table.
        cameras: The names of its cameras.
    """

    table: str
    crops: int
    tracks: int
    cameras: list[str]


def _expand_per_video(name: str, values: PerVideo[Any], video_count: int) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Sequence):
        return [values] * video_count
    if len(values) not in (0, 1, video_count):
        raise ParameterError(name, list(values), expected=f"one value, or one for each of the {video_count} videos")
    return list(values) if len(values) > 1 else [next(iter(values), None)] * video_count


def _check_distinct_clips(clips: list[Clip], start_times: list[float | None], paths: list[Path]) -> None:
    first_paths: dict[object, Path] = {}
    for clip, start_time, path in zip(clips, start_times, paths, strict=True):
        for key, problem in (((clip.camera, start_time), "start at the same time"), (clip.key, "are the same video")):
            if key in first_paths:
                raise InputError(
                    t"{first_paths[key]} and {path} both have the camera '{clip.camera}' and {problem}; "
                    t"give each video its own {Parameter('camera')} or {Parameter('start')}"
                )
            first_paths[key] = path


def track(
    videos: VideoPaths,
    *,
    out: str | Path,
    camera: PerVideo[str] = None,
    start: PerVideo[str | float] = None,
    recording: str = "",
    detector: str | Path | Detector = DEFAULT_DETECTOR,
    detection_rate: float = 3.0,
    rate: float | None = None,
    device: DeviceLike = "auto",
) -> TrackResult:
    """Detect and track the people in `videos`, and add their crops to `out`/crops.csv.

    Each video is decoded once. Repeating a call skips the videos that are finished.

    Args:
        videos: Video files, or MOTChallenge sequence directories.
        out: The directory of crops.csv and the images. It is created if needed.
        camera: The camera's name, for all videos or for each. By default each video's name.
        start: The time of the first frame, for all videos or for each: seconds, or a date and time. By default 0,
            which suits videos that start together.
        recording: The recording's name. Times are comparable only within one recording.
        detector: A Hugging Face name, a transformers model directory or an .onnx file. In Python it may also be a
            function from a PIL image to `resight.tracking.detections.Detections`.
        detection_rate: Frames per second on which people are detected. Boxes are interpolated between them.
        rate: The videos' frames per second. If given, it replaces their timestamps.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps", for a transformers detector.

    Returns:
        The table's path and its counts.

    Raises:
        InputError: An argument, a video or the detector is invalid, no video shows a person, or `out` cannot be
            written.
    """
    paths = [Path(video) for video in ([videos] if isinstance(videos, str | Path) else videos)]
    if not paths:
        raise ParameterError("videos", [], expected="at least one video")
    for name, value in (("detection_rate", detection_rate), ("rate", rate)):
        if value is not None and not 0 < value < math.inf:
            raise ParameterError(name, value, expected="a finite number > 0")
    cameras = _expand_per_video("camera", camera, len(paths))
    if any(name is not None and not str(name).strip() for name in cameras):
        raise ParameterError("camera", camera, expected="a non-empty name")
    starts = _expand_per_video("start", start, len(paths))
    start_times = [None if value is None else parse_time(value, "start") for value in starts]
    output_directory = Path(out)
    table_path = output_directory / TABLE_FILE_NAME
    check_output_file(table_path)
    sources = [open_video_source(path, rate) for path in paths]
    clips = [
        Clip(
            camera=str(name or source.name).strip(),
            recording=recording.strip(),
            video_name=source.name,
            video_digest=source.digest,
        )
        for name, source in zip(cameras, sources, strict=True)
    ]
    _check_distinct_clips(clips, start_times, paths)
    for clip, start_time in zip(clips, start_times, strict=True):
        check_clip_start(output_directory, clip, start_time)

    get_detector = cache(lambda: detector if callable(detector) else load_detector(detector, device))
    for source, clip, start_time in zip(sources, clips, start_times, strict=True):
        options = TrackingOptions(
            detector=type(detector).__name__ if callable(detector) else str(detector),
            detection_rate=float(detection_rate),
            rate=rate,
            start_time=start_time,
        )
        if not callable(detector) and is_clip_tracked(clip, output_directory, options):
            logger.info("%s is already tracked", source.path)
            continue
        with closing(source.frames):
            track_clip(source, clip, get_detector(), output_directory, options)
    if not table_path.exists():
        raise DataError(t"no person was found in any video; check the videos, or try another {Parameter('detector')}")
    crops = read_crops(table_path)
    track_count = len(np.unique(crops.tracks[crops.tracks >= 0]))
    return TrackResult(table=str(table_path), crops=len(crops), tracks=track_count, cameras=list(crops.camera_names))
