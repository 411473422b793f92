"""Joining a `path,person` table to the crops."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from resight.data.crops import DATAFRAME_SOURCE, Crops
from resight.data.table_reader import raise_cell_error, read_named_columns
from resight.errors import DataError, Parameter, ParameterError

logger = logging.getLogger(__name__)

_COLUMNS = ("path", "person")
_NO_PERSON_VALUES = ("", "-1")


def _read_cells(people: str | Path | pd.DataFrame) -> tuple[Path, pd.DataFrame]:
    if not isinstance(people, pd.DataFrame):
        return Path(people), read_named_columns(Path(people), _COLUMNS)
    if not set(_COLUMNS) <= set(people.columns):
        raise ParameterError("people", list(people.columns), expected="a table with the columns path and person")
    person_names = people["person"].astype("str").fillna("")
    return DATAFRAME_SOURCE, people[["path"]].map(str).assign(person=person_names).reset_index(drop=True)


def read_sightings(crops: Crops, people: str | Path | pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `crops` that have a person in `people`, as input for `analyze_visits`.

    A person is a whole number or a name. An empty cell or -1 means none.

    Raises:
        InputError: `people` is malformed, gives one path two people, or gives no crop a person.
    """
    source, cells = _read_cells(people)
    # A spreadsheet may format an id as a decimal.
    cells["person"] = cells["person"].str.replace(r"^(-?[0-9]+)[.,]00?$", r"\1", regex=True)
    cells["crop_index"] = crops.find_indices(cells["path"])
    cells = cells[(cells["crop_index"] >= 0) & ~cells["person"].isin(_NO_PERSON_VALUES)]
    if cells.empty:
        raise DataError(
            t"{source} gives no path of {crops.source} a person; set {Parameter('people')} to the table that `link` "
            t"wrote for this data"
        )
    if cells["person"].str.fullmatch(r"[0-9]{1,18}").all():
        cells["person"] = cells["person"].astype("int64")
    cells = cells.drop_duplicates(["crop_index", "person"])
    is_conflict = cells["crop_index"].duplicated()
    if is_conflict.any():
        raise_cell_error(source, cells["path"], is_conflict, "has another person in an earlier row. Delete one row.")
    unassigned_count = len(set(crops.paths)) - len(cells)
    if unassigned_count:
        logger.warning("Crops of %s with no person in %s are not counted: %d", crops.source, source, unassigned_count)

    crops = crops.without_labels().take(cells["crop_index"].to_numpy())
    return pd.DataFrame(
        {
            "person": cells["person"].to_numpy(),
            # The last name is for UNKNOWN, which is -1.
            "camera": np.array([*crops.camera_names, ""], object)[crops.cameras],
            "recording": np.array([*crops.recording_names, ""], object)[crops.recordings],
            "track": pd.Series(crops.tracks, dtype="Int64").mask(crops.tracks < 0),
            "time": crops.times,
        }
    )
