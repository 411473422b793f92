"""Validation of a crop table, from a file or a DataFrame, and its conversion to `Crops`."""

import logging
import os
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.data.assemble import TRAIN, assemble_crops
from resight.data.crops import DATAFRAME_SOURCE, SPLITS, SYNTHETIC_CAMERA_IDS_KEY, UNKNOWN, Crops
from resight.data.midnight import unwrap_times_of_day
from resight.data.table_reader import raise_cell_error, read_cells
from resight.data.times import has_times_of_day, read_times
from resight.data.typed_tables import read_dataframe_cells
from resight.errors import DataError

logger = logging.getLogger(__name__)

_FILE_SUFFIX_PATTERN = r"\.\w{2,5}$"
_ABSOLUTE_PATH_PATTERN = r"^(?:[/\\]|[A-Za-z]:[/\\])"
# Trackers write these for an untracked detection. As a track name, one would merge all such rows of a camera.
_MISSING_TRACK_PATTERN = r"(?:-1(?:\.0*)?|na|nan|n/a|null|none)"


def read_table(path: Path) -> Crops:
    """Read a CSV, TSV or Parquet table. Its images are not accessed: with precomputed embeddings they need not exist.

    Raises:
        DataError: The file or one of its cells is invalid.
    """
    root = Path(os.path.normpath(path.absolute())).parent
    return _parse_cells(path, root, read_cells(path))


def read_dataframe(dataframe: pd.DataFrame) -> Crops:
    """Read `dataframe` as a table whose relative paths are resolved against the current directory.

    Raises:
        DataError: A column or a cell is invalid.
    """
    crops = _parse_cells(DATAFRAME_SOURCE, Path.cwd(), read_dataframe_cells(dataframe))
    return replace(crops, has_synthetic_camera_ids=bool(dataframe.attrs.get(SYNTHETIC_CAMERA_IDS_KEY)))


def _parse_cells(source: Path, root: Path, cells: pd.DataFrame) -> Crops:
    if cells.empty:
        raise DataError(f"{source}: there are no rows with values. Add one row per crop.")
    paths = _parse_paths(source, cells["path"])
    splits = _parse_splits(source, cells["split"]) if "split" in cells else np.full(len(cells), TRAIN)
    _check_unique_paths(source, paths, splits)
    crops = assemble_crops(
        root,
        source=source,
        paths=paths,
        splits=splits,
        cameras=_parse_names(source, cells.get("camera")),
        times=read_times(source, cells["time"]) if "time" in cells else None,
        recordings=_parse_names(source, cells.get("recording")),
        tracks=_parse_tracks(source, cells["track"]) if "track" in cells else None,
        identities=_parse_names(source, cells.get("identity")),
    )
    return unwrap_times_of_day(crops) if "time" in cells and has_times_of_day(cells["time"]) else crops


def _parse_paths(source: Path, paths: pd.Series) -> pd.Series:
    is_empty = paths == ""
    if is_empty.any():
        raise_cell_error(source, paths, is_empty, "is empty. Specify the image path, or delete the row.")
    _check_no_footer(source, paths)
    is_absolute = paths.str.contains(_ABSOLUTE_PATH_PATTERN)
    return paths.where(is_absolute, paths.str.replace("\\", "/", regex=False))


def _check_no_footer(source: Path, paths: pd.Series) -> None:
    """Reject trailing rows without a file suffix, such as a total, if at least half of all rows have a suffix."""
    if paths.iloc[-1:].str.contains(_FILE_SUFFIX_PATTERN).all():
        return
    has_suffix = paths.str.contains(_FILE_SUFFIX_PATTERN).to_numpy(bool)
    if has_suffix.mean() >= 0.5:
        is_footer = np.arange(len(paths)) > np.flatnonzero(has_suffix)[-1]
        problem = "has no file suffix, unlike the preceding rows. Delete totals and comments at the end of the table."
        raise_cell_error(source, paths, is_footer, problem)


def _parse_tracks(source: Path, cells: pd.Series) -> pd.Series | None:
    is_missing = cells.str.fullmatch(_MISSING_TRACK_PATTERN, case=False)
    return _parse_names(source, cells.mask(is_missing, ""))


def _parse_names(source: Path, cells: pd.Series | None) -> pd.Series | None:
    if cells is None or not cells.str.contains("[^0-9]").any():
        return cells
    if cells.str.contains("[^ -~]").any():  # An accented letter has a composed and a decomposed encoding.
        cells = cells.map({name: unicodedata.normalize("NFC", name) for name in cells.unique()})
    _warn_if_similar_names(source, cells)
    return cells


def _warn_if_similar_names(source: Path, cells: pd.Series) -> None:
    """Log the first two names that are equal after normalization. They stay distinct: ids may be case-sensitive."""
    names_by_key: dict[str, str] = {}
    for name in cells.unique().tolist():
        key = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        previous_name = names_by_key.setdefault(key, name)
        if previous_name != name:
            logger.warning(
                "%s, row %s: %s %r differs from %r. If they are the same, use one spelling.",
                source,
                (cells == name).idxmax(),
                cells.name,
                name,
                previous_name,
            )
            return


def _parse_splits(source: Path, cells: pd.Series) -> NDArray:
    codes, names = pd.factorize(cells)
    splits_by_name = {"": TRAIN} | {name: split for split, name in enumerate(SPLITS)}
    splits = np.array([splits_by_name.get(name.lower(), UNKNOWN) for name in names])[codes]
    is_invalid = splits == UNKNOWN
    if is_invalid.any():
        raise_cell_error(source, cells, is_invalid, "is invalid. Use train, query or gallery.")
    return splits


def _check_unique_paths(source: Path, paths: pd.Series, splits: NDArray) -> None:
    # Some protocols list an image as both query and gallery, so only a duplicate within a split is an error.
    # Dropping it silently would misalign all later rows with a file of embeddings.
    keys = pd.factorize(paths)[0] * len(SPLITS) + splits
    is_duplicate = pd.Index(keys).duplicated()
    if is_duplicate.any():
        original_label = paths.index[keys == keys[is_duplicate][0]][0]
        problem = f"is already in row {original_label}, in the same split. Delete one of the rows."
        raise_cell_error(source, paths, is_duplicate, problem)
