"""The directory that `crop` writes: crops.csv, and for each clip CAMERA/CLIP/TRACK_FRAME.jpg and tracks.txt."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.data.loader import TABLE_FILE_NAME
from resight.data.table_reader import read_cells
from resight.data.table_writer import write_table
from resight.data.times import read_times
from resight.errors import DataError, Parameter, StorageError
from resight.files import sanitize_file_name
from resight.video.boxes import compute_corners
from resight.video.mot_format import format_mot_file, read_mot_file

TRACKS_FILE_NAME = "tracks.txt"
_LOCK_FILE_NAME = ".crops.lock"
_DEFAULT_RECORDING = "default"  # in a table with named recordings, an empty cell would discard its row's time
_KEY_LENGTH = 8
# ASCII digits, few enough for int64.
_CROP_PATH_PATTERN = re.compile(r"(?P<clip>.*)/(?P<track>[0-9]{1,18})_(?P<frame>[0-9]{1,18})\.jpg")


@dataclass(frozen=True, kw_only=True)
class Clip:
    """One video of one camera and recording.

    Attributes:
        camera: The camera's name.
        recording: The recording's name, or "" for the default recording.
        video_name: `VideoSource.name`.
        video_digest: `VideoSource.digest`.
    """

    camera: str
    recording: str
    video_name: str
    video_digest: str

    @property
    def key(self) -> str:
        """A hash that identifies the clip even if the video is renamed."""
        identifier = (self.camera, self.recording or _DEFAULT_RECORDING, self.video_digest)
        return hashlib.sha256(repr(identifier).encode()).hexdigest()[:_KEY_LENGTH]

    @property
    def relative_directory(self) -> str:
        """The directory of the clip's files, relative to crops.csv."""
        return f"{sanitize_file_name(self.camera)}/{sanitize_file_name(self.video_name)}-{self.key}"


def format_crop_name(track_id: int, frame_number: int) -> str:
    """Return the file name of a track's crop in a 1-based frame."""
    return f"{track_id}_{frame_number:06d}.jpg"


def _read_partitioned_table(directory: Path, clip: Clip) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of `clip` and all other rows, including columns that the user added."""
    path = directory / TABLE_FILE_NAME
    table = read_cells(path, keep_all_columns=True) if path.exists() else pd.DataFrame({"path": []}, dtype=str)
    table = table.assign(**{name: "" for name in ("camera", "time", "recording", "track") if name not in table})
    table["time"] = read_times(path, table["time"].astype(str))
    table["path"] = table["path"].str.replace("\\", "/")
    is_in_clip = table["path"].str.contains(f"-{clip.key}/")
    return table[is_in_clip], table[~is_in_clip]


def _select_stream_rows(table: pd.DataFrame, clip: Clip) -> pd.DataFrame:
    """Return the rows that have the camera and recording of `clip`."""
    recordings = table["recording"].replace("", _DEFAULT_RECORDING)
    return table[(table["camera"] == clip.camera) & (recordings == (clip.recording or _DEFAULT_RECORDING))]


def has_clip(directory: Path, clip: Clip) -> bool:
    """Return whether the table in `directory` has rows of `clip`."""
    return not _read_partitioned_table(directory, clip)[0].empty


def check_clip_start(directory: Path, clip: Clip, start_time: float | None) -> None:
    """Raise DataError if `clip` has no start time, and the table has another clip of its camera and recording."""
    if start_time is None and not _select_stream_rows(_read_partitioned_table(directory, clip)[1], clip).empty:
        raise DataError(
            t"{directory / TABLE_FILE_NAME} has another clip of the camera '{clip.camera}', and both would "
            t"start at time 0; give this clip's {Parameter('start')}, or a separate {Parameter('recording')}"
        )


def _write_files_and_table(
    staging_directory: Path, clip_directory: Path, table_path: Path, table: pd.DataFrame
) -> None:
    """Move the staged files and write the table. On failure, remove the new files, which no row lists."""
    staged_paths = list(staging_directory.iterdir())
    new_paths = [clip_directory / path.name for path in staged_paths if not (clip_directory / path.name).exists()]
    try:
        clip_directory.mkdir(parents=True, exist_ok=True)
        for path in staged_paths:
            path.replace(clip_directory / path.name)
        write_table(table_path, table)
    except OSError, StorageError:
        for path in new_paths:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # not empty
            clip_directory.rmdir()
            clip_directory.parent.rmdir()
        raise


def commit_clip(directory: Path, clip: Clip, staging_directory: Path, rows: pd.DataFrame) -> int:
    """Move the staged files into `directory`, and replace the clip's rows of the table with `rows`.

    Files are added before the table is written and deleted after it, so the table never lists a missing file.

    Returns:
        The table's row count.
    """
    with FileLock(directory / _LOCK_FILE_NAME):
        previous_rows, other_rows = _read_partitioned_table(directory, clip)
        rows = rows.astype({"track": str, "frame": str})  # as in the rows that were read, so that no column mixes types
        if rows["track"].isin(_select_stream_rows(other_rows, clip)["track"]).any():
            rows["track"] += f"_{clip.key}"  # a tracker restarts its ids in every clip
        user_columns = previous_rows.drop(columns=rows.columns.drop("path"), errors="ignore").drop_duplicates("path")
        rows = rows.merge(user_columns, on="path", how="left")
        precedes_clip = other_rows.index < (previous_rows.index[0] if len(previous_rows) else np.inf)
        parts = (other_rows[precedes_clip], rows, other_rows[~precedes_clip])
        table = pd.concat([part for part in parts if len(part)], ignore_index=True)
        if (table["recording"] == "").all():
            table = table.drop(columns="recording")
        else:
            table["recording"] = table["recording"].replace("", _DEFAULT_RECORDING)
        clip_directory = directory / clip.relative_directory
        _write_files_and_table(staging_directory, clip_directory, directory / TABLE_FILE_NAME, table)
        # A killed process may have left images that no row lists.
        image_paths = {f"{clip.relative_directory}/{path.name}" for path in clip_directory.iterdir()}
        for stale_path in image_paths.union(previous_rows["path"]).difference(table["path"]):
            if re.fullmatch(r"[\w-]+/[\w-]+/\d+_\d+\.jpg", stale_path):
                (directory / stale_path).unlink(missing_ok=True)
        for temporary_table_path in directory.glob(f".{TABLE_FILE_NAME}.*.partial"):
            temporary_table_path.unlink()
    return len(table)


def _parse_crop_paths(crops: Crops) -> pd.DataFrame:
    """Return the clip directory, track id and frame number of each path in `crop`'s form, indexed by row."""
    matches = {index: match for index, path in enumerate(crops.paths) if (match := _CROP_PATH_PATTERN.fullmatch(path))}
    parts = pd.DataFrame([match.groups() for match in matches.values()], list(matches), ["clip", "track", "frame"])
    return parts.astype({"track": np.int64, "frame": np.int64})


def read_crop_boxes(crops: Crops) -> NDArray[np.float64]:
    """Return the box of each crop in its video frame, from the clips' tracks.txt files.

    Returns:
        (N, 4) left, top, right and bottom in 0-based pixels, as the tracker gave them (not clipped to the frame).
        NaN for rows that `crop` did not write, or whose tracks.txt is missing.

    Raises:
        DataError: A tracks.txt is malformed.
    """
    corners = np.full((len(crops), 4), np.nan)
    for clip_directory, rows in _parse_crop_paths(crops).groupby("clip"):
        tracks_path = crops.root / clip_directory / TRACKS_FILE_NAME
        # Another tool's directory may have the same file names, but not the key.
        if re.search(rf"-[0-9a-f]{{{_KEY_LENGTH}}}$", clip_directory) and tracks_path.is_file():
            boxes = rows.merge(read_mot_file(tracks_path), on=["track", "frame"], how="left")
            corners[rows.index] = compute_corners(boxes)
    return corners


def get_clip_track_indices(crops: Crops) -> dict[Path, pd.Series]:
    """Return, for each clip directory, a map from the tracker's ids to the index of each track's first row.

    Raises:
        DataError: A row was not written by `crop`, or its tracks.txt is missing.
    """
    parts = _parse_crop_paths(crops).reindex(range(len(crops))).fillna({"clip": ""})
    clips = {}
    for clip_directory, rows in parts.drop_duplicates(["clip", "track"]).groupby("clip"):
        if not clip_directory or not (crops.root / clip_directory / TRACKS_FILE_NAME).is_file():
            raise DataError(
                t"{crops.source}: '{crops.paths[rows.index[0]]}' has no {TRACKS_FILE_NAME} in its directory, so its "
                t"boxes are unknown; create the data with `crop`, or omit {Parameter('mot')}, "
                t"{Parameter('aicity')} and {Parameter('video')}"
            )
        clips[crops.root / clip_directory] = pd.Series(rows.index, rows["track"].astype(int))
    return clips


def _read_linked_boxes(clip_directory: Path, row_indices: pd.Series, person_ids: NDArray) -> pd.DataFrame:
    """Return all boxes of the tracks in `row_indices`, with person ids in the `track` column."""
    boxes = read_mot_file(clip_directory / TRACKS_FILE_NAME)
    boxes = boxes[boxes["track"].isin(row_indices.index)]
    return boxes.assign(track=person_ids[row_indices[boxes["track"]]])


def get_mot_file_names(clips: dict[Path, pd.Series]) -> list[str]:
    """Return each clip's result file name: the video's name, as evaluators expect, unless those names collide."""
    names = [directory.name[: -_KEY_LENGTH - 1] for directory in clips]
    if len({name.casefold() for name in names}) == len(names):
        return [f"{name}.txt" for name in names]
    return [f"{directory.parent.name}-{directory.name}.txt" for directory in clips]


def format_mot_files(clips: dict[Path, pd.Series], person_ids: NDArray) -> list[bytes]:
    """Return each clip's MOTChallenge result file, given the (N,) `person_ids` of the rows."""
    return [format_mot_file(_read_linked_boxes(*clip, person_ids)) for clip in clips.items()]


def assign_camera_numbers(crops: Crops, clips: dict[Path, pd.Series]) -> dict[str, int]:
    """Return AI City camera numbers: the digits in the cameras' names if those are distinct, else 1, 2, 3...

    Raises:
        DataError: A camera has several clips.
    """
    camera_ids = sorted(crops.cameras[row_indices.iloc[0]] for row_indices in clips.values())
    names = [crops.camera_names[camera_id] for camera_id in camera_ids]
    if len(set(names)) < len(names):
        raise DataError(
            t"{crops.source}: a camera has several clips, whose frame numbers would collide in one AI City file; "
            t"use {Parameter('mot')}"
        )
    numbers = [int(re.sub(r"\D", "", name) or -1) for name in names]
    if len(set(numbers)) < len(names) or min(numbers) < 0:
        numbers = list(range(1, len(names) + 1))
    return dict(zip(names, numbers, strict=True))


def format_aicity_file(crops: Crops, clips: dict[Path, pd.Series], person_ids: NDArray, first_frame: int) -> bytes:
    """Return rows of `camera person frame left top width height -1 -1`, with frames counted from `first_frame`."""
    camera_numbers = assign_camera_numbers(crops, clips)
    parts = []
    for directory, row_indices in clips.items():
        boxes = _read_linked_boxes(directory, row_indices, person_ids)
        corners = compute_corners(boxes).round().astype(int)
        sizes = corners[:, 2:] - corners[:, :2]
        camera_name = crops.camera_names[crops.cameras[row_indices.iloc[0]]]
        cameras = np.full(len(boxes), camera_numbers[camera_name])
        frame_numbers = boxes["frame"] - 1 + first_frame
        world_coordinates = np.full((len(boxes), 2), -1)
        parts.append(
            np.column_stack([cameras, boxes["track"], frame_numbers, corners[:, :2], sizes, world_coordinates])
        )
    table = pd.DataFrame(np.concatenate(parts)).sort_values([0, 2, 1])
    return table.to_csv(sep=" ", index=False, header=False, lineterminator="\n").encode()
