"""One pass over a video that detects, tracks and crops, and stores the clip as `crop` does."""

import hashlib
import json
import logging
from array import array
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.errors import DataError
from resight.progress import track_progress
from resight.tracking.detections import Detector
from resight.tracking.interpolation import interpolate_boxes
from resight.tracking.motion import MotionGate
from resight.tracking.tracker import NO_TRACK, Tracker
from resight.video.boxes import TRACK_COLUMNS, compute_areas, compute_intersections
from resight.video.clip_source import SOURCE_FILE_NAME, format_clip_source
from resight.video.clip_store import TRACKS_FILE_NAME, Clip, commit_clip, format_crop_name, has_clip
from resight.video.cropping import build_rows, sample_tracks, save_crop
from resight.video.decoding import VideoSource
from resight.video.mot_format import format_mot_file
from resight.video.staging import create_staging_directory

logger = logging.getLogger(__name__)

_RECORD_FILE_NAME = "tracking.json"
_MIN_DETECTIONS_PER_TRACK = 2
_CROP_INTERVAL_SECONDS = 0.5
_MAX_CROPS_PER_TRACK = 64
_DETECTION_COLUMNS = [*TRACK_COLUMNS, "visibility", "timestamp"]


@dataclass(frozen=True, kw_only=True)
class TrackingOptions:
    """Everything besides the video that determines a clip's tracks; `resight.track` documents the values."""

    detector: str
    detection_rate: float
    rate: float | None
    start_time: float | None


def _format_record(options: TrackingOptions, directory: Path) -> bytes:
    """The digest tells the tracks of `track` from those with which `crop` may have replaced them."""
    with (directory / TRACKS_FILE_NAME).open("rb") as file:
        return json.dumps(asdict(options) | {"digest": hashlib.file_digest(file, "sha256").hexdigest()}).encode()


def is_clip_tracked(clip: Clip, output_directory: Path, options: TrackingOptions) -> bool:
    """Return whether the table in `output_directory` has `clip`, tracked with the same `options`."""
    directory = output_directory / clip.relative_directory
    if not all((directory / name).is_file() for name in (_RECORD_FILE_NAME, TRACKS_FILE_NAME)):
        return False
    is_same = (directory / _RECORD_FILE_NAME).read_bytes() == _format_record(options, directory)
    return is_same and has_clip(output_directory, clip)


def compute_visibilities(corners: NDArray) -> NDArray:
    """Return the (K,) fraction of each box that is outside the box that occludes it most. A lower bottom is nearer."""
    occluded_areas = compute_intersections(corners[:, None], corners) * (corners[:, 3] > corners[:, None, 3])
    return 1 - occluded_areas.max(axis=1, initial=0) / compute_areas(corners)


def _detect_and_crop(source: VideoSource, detector: Detector, stride: int, directory: Path) -> pd.DataFrame:
    """Save a crop of every tracked detection, and return their box table. No frame is kept in memory."""
    gate = MotionGate(detector)
    tracker = Tracker(stride / source.frame_rate)
    values = array("d")
    frame_size = None
    next_number = 1
    with track_progress(f"Tracking {source.name}", source.frame_count) as advance:
        for frame in source.frames:
            advance(1)
            if frame.number < next_number or frame.load_image is None:
                continue
            next_number = frame.number + stride
            image = frame.load_image()
            frame_size = frame_size or image.size
            if image.size != frame_size:
                image = image.resize(frame_size)
            detections = gate(image)
            track_ids = tracker.update(detections, frame.timestamp)
            is_tracked = track_ids != NO_TRACK
            tracked_corners = detections.corners[is_tracked]
            visibilities = compute_visibilities(tracked_corners).round(1)
            for track_id, corners, visibility in zip(track_ids[is_tracked], tracked_corners, visibilities, strict=True):
                save_crop(image, corners.round().astype(int), directory / format_crop_name(track_id, frame.number))
                box = (*corners[:2] + 1, *corners[2:] - corners[:2])
                values.extend((frame.number, track_id, *box, visibility, frame.timestamp))
    if frame_size is None:
        raise DataError(f"{source.path} has no frames that can be decoded; give a complete video file")
    logger.info("%s: ran the detector on %d frames", source.path, gate.call_count)
    table = pd.DataFrame(np.frombuffer(values).reshape(-1, len(_DETECTION_COLUMNS)), columns=_DETECTION_COLUMNS)
    return table.astype({"frame": int, "track": int})


def track_clip(
    source: VideoSource, clip: Clip, detector: Detector, output_directory: Path, options: TrackingOptions
) -> None:
    """Track the people of `source` and store them as `clip`. A video with no people only logs a warning.

    Raises:
        DataError: The video cannot be decoded.
        StorageError: `output_directory` cannot be written.
    """
    stride = max(1, round(source.frame_rate / options.detection_rate))
    with create_staging_directory(output_directory) as staging_directory:
        boxes = _detect_and_crop(source, detector, stride, staging_directory)
        boxes = boxes[boxes.groupby("track")["frame"].transform("size") >= _MIN_DETECTIONS_PER_TRACK]
        if boxes.empty:
            logger.warning("%s: no person was found", source.path)
            return
        samples = sample_tracks(boxes, max(1, round(_CROP_INTERVAL_SECONDS * source.frame_rate)), _MAX_CROPS_PER_TRACK)
        sampled_names = set(map(format_crop_name, samples["track"], samples["frame"], strict=True))
        for path in staging_directory.iterdir():
            if path.name not in sampled_names:
                path.unlink()
        with (staging_directory / TRACKS_FILE_NAME).open("wb") as file:
            file.writelines(map(format_mot_file, interpolate_boxes(boxes)))
        source_record = format_clip_source(source, output_directory, rate=options.rate, box_coordinates="first-frame")
        (staging_directory / SOURCE_FILE_NAME).write_bytes(source_record)
        (staging_directory / _RECORD_FILE_NAME).write_bytes(_format_record(options, staging_directory))
        rows = build_rows(clip, samples, (options.start_time or 0.0) + samples["timestamp"])
        commit_clip(output_directory, clip, staging_directory, rows)
