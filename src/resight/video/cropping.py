"""Sampling a video's tracks and storing their crops."""

import io
import logging
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from resight.data.table_reader import raise_cell_error
from resight.errors import DataError, Parameter
from resight.progress import track_progress
from resight.video.boxes import CORNER_COLUMNS, clip_boxes
from resight.video.clip_source import SOURCE_FILE_NAME, format_clip_source
from resight.video.clip_store import TRACKS_FILE_NAME, Clip, check_clip_start, commit_clip, format_crop_name
from resight.video.decoding import Frame, VideoSource, open_video_source
from resight.video.mot_format import format_mot_file
from resight.video.staging import create_staging_directory
from resight.video.track_reader import TrackFile, assign_identities, read_tracks

log = logging.getLogger(__name__)

type BoxCoordinates = Literal["first-frame", "each-frame"]

_JPEG_QUALITY = 95


class ClipCounts(NamedTuple):
    """The clip's crops and tracks, its boxes outside the frame, and the rows of the whole table."""

    crop_count: int
    track_count: int
    outside_count: int
    table_row_count: int


def sample_tracks(boxes: pd.DataFrame, stride: int, max_count: int) -> pd.DataFrame:
    """Return the most visible box in each window of each track, and the track's first and last box.

    The first and last box record when the track starts and ends. Ties go to the box nearest the window's center.

    Args:
        boxes: A box table with a `visibility` column.
        stride: The minimum window length in frames. 0 selects every box.
        max_count: The maximum number of windows per track.
    """
    if not stride:
        return boxes
    track_frames = boxes.groupby("track")["frame"]
    first_frames = track_frames.transform("min")
    last_frames = track_frames.transform("max")
    window_lengths = np.maximum(stride, -(-(last_frames - first_frames + 1) // max_count))
    window_indices, offsets = divmod(boxes["frame"] - first_frames, window_lengths)
    candidates = boxes.assign(window=window_indices, center_distance=abs(offsets - window_lengths / 2))
    candidates = candidates.sort_values(["visibility", "center_distance"], ascending=[False, True])
    is_best = boxes.index.isin(candidates.drop_duplicates(["track", "window"]).index)
    return boxes[is_best | (boxes["frame"] == first_frames) | (boxes["frame"] == last_frames)]


def _get_frame_size(frame: Frame) -> tuple[int, int] | None:
    if frame.size is None and frame.load_image is not None:
        return frame.load_image().size
    return frame.size


def _read_frame_sizes(source: VideoSource, frame_numbers: pd.Series, default_size: tuple[int, int]) -> NDArray:
    """Return the (N, 2) width and height of the given frames. This decodes the video a second time."""
    unique_numbers = set(frame_numbers)
    with closing(open_video_source(source.path, source.frame_rate).frames) as frames:
        sizes = {frame.number: _get_frame_size(frame) for frame in frames if frame.number in unique_numbers}
    return np.array([sizes.get(number) or default_size for number in frame_numbers])


def save_crop(image: Image.Image, corners: Iterable[int], path: Path) -> None:
    """Write the part of `image` within the left, top, right and bottom `corners` as a JPEG file."""
    left, top, right, bottom = map(int, corners)
    # Pillow ignores a short write to a file, so a full disk could truncate the image silently.
    buffer = io.BytesIO()
    image.crop((left, top, right, bottom)).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    path.write_bytes(buffer.getvalue())


def _save_crops(
    frames: Iterable[Frame], boxes: pd.DataFrame, directory: Path, resize_to: tuple[int, int] | None
) -> dict[int, float]:
    """Save each box as a JPEG file, and return the timestamps by frame number; NaN for a damaged frame."""
    indices_by_frame = boxes.groupby("frame").indices
    track_ids = boxes["track"].to_numpy()
    corners = boxes[CORNER_COLUMNS].to_numpy().tolist()
    timestamps = {}
    with track_progress("Cropping", len(indices_by_frame)) as advance:
        for frame in frames:
            if frame.number not in indices_by_frame:
                continue
            advance(1)
            if frame.load_image is None:
                timestamps[frame.number] = np.nan
                continue
            timestamps[frame.number] = frame.timestamp
            image = frame.load_image()
            if resize_to is not None and image.size != resize_to:
                image = image.resize(resize_to)
            for index in indices_by_frame[frame.number]:
                save_crop(image, corners[index], directory / format_crop_name(track_ids[index], frame.number))
    return timestamps


def _read_frames_until(frames: Iterable[Frame], last_frame_number: int) -> Iterable[Frame]:
    for frame in frames:
        yield frame
        if frame.number >= last_frame_number:
            return


def _require_constant_size(
    frames: Iterable[Frame], size: tuple[int, int], path: Path, sampled_numbers: set[int]
) -> Iterable[Frame]:
    """Yield `frames`, and raise DataError at a size change, after which the boxes' coordinates are ambiguous."""
    for frame in frames:
        frame_size = frame.size or size
        if frame.size is None and frame.load_image is not None and frame.number in sampled_numbers:
            frame = frame._replace(load_image=cache(frame.load_image))  # an image file is decoded only once
            frame_size = _get_frame_size(frame) or size
        if frame_size != size:
            raise DataError(
                t"{path}: the size changes from {size[0]} x {size[1]} to {frame_size[0]} x {frame_size[1]} at frame "
                t"{frame.number}. Set {Parameter('box_coordinates')} to first-frame if all boxes are in the first "
                t"frame's pixels, or to each-frame if each box is in the pixels of its frame."
            )
        yield frame


def build_rows(clip: Clip, samples: pd.DataFrame, times: pd.Series) -> pd.DataFrame:
    """Return the rows of crops.csv for a box table of `samples` and their `times`."""
    names = map(format_crop_name, samples["track"], samples["frame"], strict=True)
    columns = {
        "path": [f"{clip.relative_directory}/{name}" for name in names],
        "camera": clip.camera,
        "time": times.round(6),
        "recording": clip.recording,
    }
    return pd.DataFrame(columns).join(samples[["track", "frame"]])


def _drop_damaged_samples(
    samples: pd.DataFrame, timestamps: dict[int, float], source: VideoSource, track_file: TrackFile
) -> pd.DataFrame:
    """Return the samples whose frames were decoded. Raise DataError if a frame is not in the video at all."""
    is_missing = ~samples["frame"].isin(timestamps)
    if is_missing.any():
        problem = f"is not in {source.path}. Give the tracks that were computed from this video."
        raise_cell_error(track_file.path, samples["frame"] + track_file.first_frame - 1, is_missing, problem)
    is_damaged = samples["frame"].map(timestamps).isna()
    if is_damaged.all():
        raise DataError(f"{source.path}: no frame with a box can be decoded; give an undamaged video file")
    if is_damaged.any():
        log.warning("%s: skipped %d of %d crops in damaged frames", source.path, is_damaged.sum(), len(samples))
    return samples[~is_damaged]


def crop_clip(
    source: VideoSource,
    track_file: TrackFile,
    clip: Clip,
    output_directory: Path,
    *,
    start_time: float | None,
    interval_seconds: float,
    max_crops_per_track: int,
    rate: float | None,
    box_coordinates: BoxCoordinates | None,
    ground_truth_path: Path | None,
    has_global_ids: bool,
) -> ClipCounts:
    """Crop the boxes of `track_file` from `source`, and store them as `clip` in `output_directory`.

    `resight.crop` documents the options and the errors.
    """
    check_clip_start(output_directory, clip, start_time)
    initial_frames = []
    for frame in source.frames:
        initial_frames.append(frame)
        if size := _get_frame_size(frame):
            break
    else:
        raise DataError(f"{source.path} has no frames that can be decoded; give a complete video file")

    all_boxes = read_tracks(track_file, size, source.name)
    sizes = _read_frame_sizes(source, all_boxes["frame"], size) if box_coordinates == "each-frame" else size
    boxes = clip_boxes(all_boxes, sizes)
    if boxes.empty:
        raise DataError(
            f"{track_file.path}: no box intersects the {size[0]} x {size[1]} frame; give boxes in its pixels"
        )
    stride = max(1, round(interval_seconds * source.frame_rate)) if interval_seconds else 0
    samples = sample_tracks(boxes, stride, max_crops_per_track)
    identities = None
    if ground_truth_path is not None:
        identities = assign_identities(samples, track_file, ground_truth_path, size, source.name)

    frames = _read_frames_until(chain(initial_frames, source.frames), all_boxes["frame"].max())
    if box_coordinates is None:
        frames = _require_constant_size(frames, size, source.path, set(samples["frame"]))
    with create_staging_directory(output_directory) as staging_directory:
        timestamps = _save_crops(frames, samples, staging_directory, size if box_coordinates == "first-frame" else None)
        samples = _drop_damaged_samples(samples, timestamps, source, track_file)
        (staging_directory / TRACKS_FILE_NAME).write_bytes(format_mot_file(boxes))
        source_record = format_clip_source(source, output_directory, rate=rate, box_coordinates=box_coordinates)
        (staging_directory / SOURCE_FILE_NAME).write_bytes(source_record)
        rows = build_rows(clip, samples, (start_time or 0.0) + samples["frame"].map(timestamps))
        if identities is not None:
            rows["identity"] = identities.astype(str) + ("" if has_global_ids else f"_{clip.key}")
        table_row_count = commit_clip(output_directory, clip, staging_directory, rows)
    return ClipCounts(len(rows), rows["track"].nunique(), len(all_boxes) - len(boxes), table_row_count)
