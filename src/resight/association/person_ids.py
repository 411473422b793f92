"""Person ids that stay stable between runs."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.data.table_reader import raise_cell_error, read_named_columns
from resight.graph.labels import relabel_by_first_occurrence
from resight.labeling.metrics import match_labels

logger = logging.getLogger(__name__)


class PreviousIds(NamedTuple):
    """An earlier result, on the N current crops.

    Attributes:
        person_ids: (N,) each crop's earlier id, or -1 for a new crop.
        next_id: The lowest id above all earlier ones, including those of people who are gone.
    """

    person_ids: NDArray
    next_id: int


def read_previous_ids(path: Path, crops: Crops) -> PreviousIds:
    """Read a `path,person` table. Rows whose path is not in `crops` only reserve their id.

    Raises:
        DataError: A person is not a whole number.
    """
    cells = read_named_columns(path, ("path", "person"))
    is_valid = cells["person"].str.fullmatch(r"[0-9]{1,15}([.,]00?)?")
    if not is_valid.all():
        raise_cell_error(path, cells["person"], ~is_valid, "is not a whole number. Give a table that link wrote.")
    row_ids = cells["person"].str.replace(r"[.,]00?$", "", regex=True).astype("int64").to_numpy()
    crop_indices = crops.find_indices(cells["path"])
    is_present = crop_indices >= 0
    if len(cells) and not is_present.any():
        logger.warning("No path of %s is in %s, so every person gets a new id.", path, crops.source)
    person_ids = np.full(len(crops), -1)
    person_ids[crop_indices[is_present]] = row_ids[is_present]
    return PreviousIds(person_ids, int(row_ids.max(initial=0)) + 1)


def assign_person_ids(labels: NDArray, previous: PreviousIds | None = None) -> NDArray:
    """Return (N,) ids for the crops' group `labels`, keeping the `previous` id of as many crops as possible.

    Other groups get ids that were never used, in order of their first crop.
    """
    labels = relabel_by_first_occurrence(labels)[0]
    if previous is None:
        return labels + 1
    group_ids = np.full(labels.max() + 1, -1)
    if (previous.person_ids >= 0).any():
        matched_ids, matched_labels, _ = match_labels(labels, previous.person_ids)
        group_ids[matched_labels] = matched_ids
    is_new = group_ids < 0
    group_ids[is_new] = previous.next_id + np.arange(is_new.sum())
    return group_ids[labels]
