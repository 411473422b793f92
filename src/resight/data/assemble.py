"""Construction of `Crops` from columns of names and numbers."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight import limits
from resight.data.crops import SPLITS, UNKNOWN, Crops
from resight.errors import DataError

TRAIN = SPLITS.index("train")
QUERY = SPLITS.index("query")
GALLERY = SPLITS.index("gallery")
_DIGITS_PATTERN = re.compile(r"([0-9]+)")

type Column = Sequence | NDArray | pd.Series


def assemble_crops(
    root: Path,
    *,
    paths: Column,
    source: Path | None = None,
    splits: Column | None = None,
    cameras: Column | None = None,
    times: Column | None = None,
    recordings: Column | None = None,
    tracks: Column | None = None,
    identities: Column | None = None,
    has_synthetic_camera_ids: bool = False,
) -> Crops:
    """Encode columns of equal length as `Crops`. A name is an integer or a string, and "" is unknown.

    Args:
        root: The absolute directory that relative `paths` are resolved against.
        paths: Image paths.
        source: The input that messages name; `root` by default.
        splits: Indices into SPLITS; TRAIN by default.
        cameras: Camera names.
        times: Seconds, with NaN for unknown.
        recordings: Recording names. If some rows have one, the others lose their time and track.
        tracks: Track names, local to a camera and a recording.
        identities: Identity names.
        has_synthetic_camera_ids: Whether `cameras` exists only for the evaluation protocol.

    Raises:
        DataError: There are no rows, or the number of rows or cameras exceeds its limit.
    """
    source = source or root
    row_count = len(paths)
    if row_count == 0:
        raise DataError(f"{source}: contains no images. Check that its archive was extracted completely.")
    limits.check_limit(source, row_count, limits.MAX_CROPS, "crops", "split the data")
    camera_codes, camera_names = _encode_names(cameras, row_count)
    limits.check_limit(source, len(camera_names), limits.MAX_CAMERAS, "cameras", "check that each value names a camera")
    recording_codes, recording_names = _encode_names(recordings, row_count)
    if not recording_names:
        recording_codes = np.zeros(row_count, np.int64)
    seconds = np.full(row_count, np.nan) if times is None else np.array(times, np.float64)
    seconds[recording_codes == UNKNOWN] = np.nan
    local_track_codes, _ = _encode_names(tracks, row_count)
    identity_codes, _ = _encode_names(identities, row_count)
    return Crops(
        source=source,
        root=root,
        paths=np.array(paths, object),
        cameras=camera_codes,
        camera_names=camera_names,
        times=seconds,
        recordings=recording_codes,
        recording_names=recording_names,
        tracks=_assign_global_track_ids(local_track_codes, camera_codes, recording_codes),
        identities=identity_codes,
        splits=np.full(row_count, TRAIN, np.int8) if splits is None else np.array(splits, np.int8),
        has_synthetic_camera_ids=has_synthetic_camera_ids,
    )


def compute_natural_sort_key(text: str) -> tuple[list[str | int], str]:
    """Return a sort key that orders "cam2" before "cam10". `text` itself breaks ties, such as "007" and "7"."""
    return [int(token) if index % 2 else token for index, token in enumerate(_DIGITS_PATTERN.split(text))], text


def _encode_names(column: Column | None, row_count: int) -> tuple[NDArray, tuple[str, ...]]:
    """Return (N,) codes and the distinct non-empty names that they index, in natural sort order."""
    if column is None:
        return np.full(row_count, UNKNOWN, np.int64), ()
    codes, unique_values = pd.factorize(pd.Series(column))
    names = [str(value) for value in unique_values.tolist()]
    sorted_codes = [code for code, name in enumerate(names) if name]
    sorted_codes.sort(key=lambda code: compute_natural_sort_key(names[code]))
    ranks = np.full(len(names), UNKNOWN, np.int64)
    ranks[sorted_codes] = np.arange(len(sorted_codes))
    return ranks[codes], tuple(names[code] for code in sorted_codes)


def _assign_global_track_ids(tracks: NDArray, cameras: NDArray, recordings: NDArray) -> NDArray:
    # A tracker's id is local, so without its camera or recording it could merge two identities.
    is_valid = (tracks != UNKNOWN) & (recordings != UNKNOWN)
    if (cameras != UNKNOWN).any():
        is_valid &= cameras != UNKNOWN
    stream_ids = (cameras[is_valid] + 1) * (recordings.max() + 1) + recordings[is_valid]
    track_keys = stream_ids * (tracks.max() + 1) + tracks[is_valid]
    global_ids = np.full(len(tracks), UNKNOWN, np.int64)
    global_ids[is_valid] = np.unique(track_keys, return_inverse=True)[1]
    return global_ids
