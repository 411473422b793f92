"""The in-memory table of person crops that all other packages consume."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = -1
SPLITS = ("train", "query", "gallery")
# A Path, so that callers can format and compare `Crops.source` without a special case. It names no file.
DATAFRAME_SOURCE = Path("the DataFrame")
SYNTHETIC_CAMERA_IDS_KEY = "has_synthetic_camera_ids"  # in DataFrame.attrs
_FALLBACK_SITE_NAME = "site"
_ARRAY_FIELDS = ("paths", "cameras", "times", "recordings", "tracks", "identities", "splits")


def count_distinct_codes(codes: NDArray) -> int:
    """Return the number of distinct values in `codes`, excluding UNKNOWN."""
    return len(np.unique(codes[codes != UNKNOWN]))


@dataclass(frozen=True, kw_only=True, repr=False)
class Crops:
    """N person crops and their metadata. Index i refers to the same crop in every array.

    Text columns are stored as integer codes in the natural sort order of their values, with UNKNOWN (-1) for an
    empty cell.

    Attributes:
        source: The table or directory that was read, or "the DataFrame". Messages name it.
        root: The absolute directory that relative paths are resolved against.
        paths: (N,) str objects, the image paths as given.
        cameras: (N,) int64 indices into `camera_names`.
        camera_names: The camera name for each code.
        times: (N,) float64 seconds, NaN if the time or the recording is unknown.
        recordings: (N,) int64 indices into `recording_names`, or all 0 if no row has a recording.
        recording_names: The recording name for each code; empty if no row has a recording.
        tracks: (N,) int64 track ids, unique across cameras and recordings.
        identities: (N,) int64 ground-truth identities. Training targets, true or estimated, are called labels.
        splits: (N,) int8 indices into ("train", "query", "gallery").
        has_synthetic_camera_ids: Whether `cameras` exists only for the evaluation protocol, so that training must
            not use it.
    """

    source: Path
    root: Path
    paths: NDArray
    cameras: NDArray
    camera_names: tuple[str, ...]
    times: NDArray
    recordings: NDArray
    recording_names: tuple[str, ...] = ()
    tracks: NDArray
    identities: NDArray
    splits: NDArray
    has_synthetic_camera_ids: bool = False

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        split_sizes = ", ".join(f"{split}={len(self.get_split_indices(split))}" for split in SPLITS)
        return (
            f"Crops(source={str(self.source)!r}, {split_sizes}, cameras={count_distinct_codes(self.cameras)}, "
            f"identities={count_distinct_codes(self.identities)})"
        )

    @property
    def site(self) -> str:
        """The default site name: the name of the directory `root`."""
        if self.source == DATAFRAME_SOURCE and not self.root.name:  # The current directory is "/" in many containers.
            return _FALLBACK_SITE_NAME
        return self.root.name

    def get_image_path(self, index: int) -> Path:
        """Return the absolute path of the image at `index`."""
        return self.root / self.paths[index]

    def find_indices(self, paths: Iterable[str]) -> NDArray:
        """Return the first row with each of `paths`, or -1. A relative path starts from `root`."""

        def normalize_path(path: str) -> str:
            return os.path.normpath(os.path.join(root, path.replace("\\", "/")))  # noqa: PTH118  Faster than Path.

        root = str(self.root)
        indices = {normalize_path(path): index for index, path in reversed(list(enumerate(self.paths)))}
        return np.array([indices.get(normalize_path(path), -1) for path in paths], np.int64)

    def get_recording_name(self, code: int) -> str:
        """Return the name of the recording `code`, or "" if no row has a recording."""
        return self.recording_names[code] if self.recording_names else ""

    def get_split_indices(self, *splits: str) -> NDArray:
        """Return the ascending indices of the rows that are in any of `splits`."""
        return np.flatnonzero(np.isin(self.splits, [SPLITS.index(split) for split in splits]))

    def take(self, indices: NDArray) -> Self:
        """Return the rows at `indices`. Codes are not renumbered, so they may be non-consecutive."""
        return replace(self, **{name: getattr(self, name)[indices] for name in _ARRAY_FIELDS})

    def without_labels(self) -> Self:
        """Return the input for label-free code: identities and synthetic camera ids are replaced by UNKNOWN."""
        unknown_codes = np.full(len(self), UNKNOWN)
        cameras = unknown_codes if self.has_synthetic_camera_ids else self.cameras
        return replace(self, identities=unknown_codes, cameras=cameras)

    def to_dataframe(self) -> pd.DataFrame:
        """Return a new DataFrame with one row per crop, which is valid DATA.

        Returns:
            The columns `path` (absolute, so independent of the current directory), `camera`, `time` (seconds),
            `recording`, `track`, `identity` and `split`, with missing values where a cell is unknown. `track` and
            `identity` are the integer codes, not the original text. `attrs["has_synthetic_camera_ids"]` is set if
            that field is true.
        """
        import pandas as pd

        def decode_names(codes: NDArray, names: tuple[str, ...]) -> pd.Series:
            return pd.Series(names, dtype="str").reindex(codes).reset_index(drop=True)

        def mask_unknown(codes: NDArray) -> pd.Series:
            return pd.Series(codes, dtype="Int64").mask(codes == UNKNOWN)

        dataframe = pd.DataFrame(
            {
                # Not the str dtype, which rejects file names that are not valid UTF-8.
                "path": pd.Series([str(self.root / path) for path in self.paths], dtype=object),
                "camera": decode_names(self.cameras, self.camera_names),
                "time": self.times,
                "recording": decode_names(self.recordings, self.recording_names),
                "track": mask_unknown(self.tracks),
                "identity": mask_unknown(self.identities),
                "split": decode_names(self.splits, SPLITS),
            }
        )
        if self.has_synthetic_camera_ids:
            dataframe.attrs[SYNTHETIC_CAMERA_IDS_KEY] = True
        return dataframe
