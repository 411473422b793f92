"""Must-link and cannot-link constraints from a user's corrections."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from resight.association.tracklets import Tracklets, find_simultaneous_pairs
from resight.data.crops import Crops
from resight.data.table_reader import raise_cell_error, read_named_columns
from resight.errors import DataError


class CropConstraints(NamedTuple):
    """R rows of a constraints file.

    Attributes:
        source: The file, for messages.
        row_numbers: (R,) rows in that file.
        pairs: (R, 2) crop indices.
        is_same: (R,) true for must-link, and false for cannot-link.
    """

    source: Path
    row_numbers: NDArray
    pairs: NDArray
    is_same: NDArray


class Constraints(NamedTuple):
    """Everything that is known for certain about M tracklets.

    Attributes:
        labels: (M,) ids that are equal for tracklets that must be one person.
        cannot_link: (C, 2) pairs of tracklets that are different people.
        simultaneous_pairs: Those among them that one camera sees at once.
    """

    labels: NDArray
    cannot_link: NDArray
    simultaneous_pairs: NDArray


def read_constraints(path: Path, crops: Crops) -> CropConstraints:
    """Read rows of `path_a,path_b,relation`.

    Raises:
        DataError: A path is not in `crops`, or a relation is neither "same" nor "different".
    """
    cells = read_named_columns(path, ("path_a", "path_b", "relation"))
    relations = cells["relation"].str.lower()
    is_valid = relations.isin(["same", "different"])
    if not is_valid.all():
        raise_cell_error(path, cells["relation"], ~is_valid, "is not a relation. Write same or different.")
    columns = []
    for name in ("path_a", "path_b"):
        columns.append(crops.find_indices(cells[name]))
        if (columns[-1] < 0).any():
            raise_cell_error(
                path, cells[name], columns[-1] < 0, f"is not in {crops.source}. Correct or delete the row."
            )
    return CropConstraints(path, cells.index.to_numpy(), np.column_stack(columns), (relations == "same").to_numpy(bool))


def _list_connecting_rows(graph: coo_array, row_numbers: NDArray, start: int, end: int) -> str:
    """Return the rows of a shortest chain of must-link constraints between two tracklets."""
    predecessors = breadth_first_order(graph.tocsr(), start, directed=False)[1]
    edges = pd.DataFrame(np.sort(np.column_stack(graph.coords)), index=row_numbers)
    chain_rows = []
    while end != start:
        chain_rows.append(edges.index[(edges == sorted([end, predecessors[end]])).all(axis=1)][0])
        end = predecessors[end]
    return ("rows " if len(chain_rows) > 1 else "row ") + ", ".join(map(str, sorted(chain_rows)))


def build_constraints(tracklets: Tracklets, corrections: CropConstraints | None = None) -> Constraints:
    """Combine `corrections` with the rule that nobody is in two tracks of one camera at once.

    Raises:
        DataError: The corrections contradict each other, a track or that rule. The message names the rows.
    """
    simultaneous_pairs = find_simultaneous_pairs(tracklets)
    if corrections is None:
        return Constraints(np.arange(len(tracklets)), simultaneous_pairs, simultaneous_pairs)
    pairs = tracklets.tracklet_indices[corrections.pairs]
    must_link = pairs[corrections.is_same]
    must_link_rows = corrections.row_numbers[corrections.is_same]
    graph = coo_array((np.ones(len(must_link)), tuple(must_link.T)), shape=(len(tracklets), len(tracklets)))
    labels = connected_components(graph, directed=False)[1]

    is_violated = ~corrections.is_same & (labels[pairs[:, 0]] == labels[pairs[:, 1]])
    if is_violated.any():
        start, end = pairs[is_violated][0]
        prefix = f"{corrections.source}, row {corrections.row_numbers[is_violated][0]}: the crops are marked different"
        if start == end:
            raise DataError(f"{prefix}, but they are one crop or in one track. Split that track, or delete the row.")
        chain = _list_connecting_rows(graph, must_link_rows, start, end)
        raise DataError(f"{prefix}, but they are the same according to {chain}. Delete one of those rows.")
    for start, end in simultaneous_pairs[labels[simultaneous_pairs[:, 0]] == labels[simultaneous_pairs[:, 1]]]:
        paths = tracklets.crops.paths
        raise DataError(
            f"{corrections.source}, {_list_connecting_rows(graph, must_link_rows, start, end)}: this joins the tracks "
            f"of '{paths[start]}' and '{paths[end]}', which one camera sees at the same time. Delete a row."
        )
    return Constraints(labels, np.concatenate([simultaneous_pairs, pairs[~corrections.is_same]]), simultaneous_pairs)
