"""The entries and people of one table version, in memory."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.gallery.errors import NotFoundError
from resight.gallery.profiles import ProfileIndex, SiteProfiles
from resight.gallery.schema import (
    PUBLIC_COLUMNS,
    Column,
    build_crops,
    column_to_array,
    encode_column,
    match_values,
    replace_columns,
)
from resight.gallery.table import EntryTable

SNAPSHOT_COLUMNS = (*PUBLIC_COLUMNS, Column.IS_PINNED, Column.CONFIDENCE, Column.ADDED_TIME)


class LinkedEntries(NamedTuple):
    """The N rows that a generation was written with.

    Attributes:
        rows: Their `SNAPSHOT_COLUMNS`.
        embeddings: (N, D) unit embeddings, or None if they are too many to keep in memory.
        profile_index: The profiles of their people.
    """

    rows: pa.Table
    embeddings: NDArray | None
    profile_index: ProfileIndex


def _fill_missing_people(rows: pa.Table) -> pa.Table:
    """Give each track that has no person a negative id of its own."""
    track_indices, _ = encode_column(rows[Column.TRACK])
    person_ids = rows[Column.PERSON].fill_null(0).to_numpy()
    return replace_columns(rows, {Column.PERSON: np.where(person_ids > 0, person_ids, -1 - track_indices)})


class Snapshot:
    """The N entries and P people of one table version. It is immutable, and so thread-safe.

    Args:
        linked: The rows that the generation was written with.
        unlinked_rows: The `SNAPSHOT_COLUMNS` and embeddings of the rows that were added or replaced since, if any.
        table: The source of the embeddings that are not in memory.

    Attributes:
        rows: The `SNAPSHOT_COLUMNS`. The person is negative for an entry that has none yet.
        unlinked_count: The number of rows that were added or replaced since the last linking. They come last.
        profile_index: The stored profiles and scorers.
        person_ids: (P,) in ascending order.
        person_indices: (N,) indices into `person_ids`.
        has_all_embeddings: Whether `compute_all_similarities` is available.
    """

    def __init__(self, linked: LinkedEntries, unlinked_rows: pa.Table | None, table: EntryTable) -> None:
        self._linked_embeddings = linked.embeddings
        self._table = table
        self._retained_indices = np.arange(len(linked.rows))
        self._unlinked_embeddings: NDArray | None = None
        self.rows = linked.rows
        if unlinked_rows:
            is_retained = ~match_values(linked.rows[Column.ID], unlinked_rows[Column.ID])
            self._retained_indices = np.flatnonzero(is_retained)
            self._unlinked_embeddings = column_to_array(unlinked_rows[Column.EMBEDDING])
            new_rows = _fill_missing_people(unlinked_rows.select(SNAPSHOT_COLUMNS))
            self.rows = pa.concat_tables([linked.rows.filter(is_retained), new_rows])
        self.rows = self.rows.combine_chunks()
        self.unlinked_count = len(self.rows) - len(self._retained_indices)
        self.profile_index = linked.profile_index
        self.person_ids, self.person_indices = np.unique(self.rows[Column.PERSON].to_numpy(), return_inverse=True)
        self.has_all_embeddings = linked.embeddings is not None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def crops(self) -> Crops:
        """The cameras, recordings and times of the rows."""
        return build_crops(self.rows)

    @cached_property
    def recordings_by_site(self) -> dict[str, list[str]]:
        """The sorted recording names of each site."""
        pairs = self.rows.group_by([Column.SITE, Column.RECORDING]).aggregate([]).sort_by(Column.RECORDING)
        recordings_by_site: dict[str, list[str]] = {}
        for pair in pairs.to_pylist():
            recordings_by_site.setdefault(pair[Column.SITE], []).append(pair[Column.RECORDING])
        return recordings_by_site

    @cached_property
    def profile_sets(self) -> list[SiteProfiles]:
        """The profiles of all people. Only a person with no linked entry, such as a new or merged one, is enrolled."""
        linked_count = len(self._retained_indices)
        has_linked_entry = np.bincount(self.person_indices[:linked_count], minlength=len(self.person_ids)) > 0
        row_indices = np.flatnonzero(~has_linked_entry[self.person_indices])
        stored_sets = [
            profiles.select_people(self.person_ids[has_linked_entry]) for profiles in self.profile_index.sites.values()
        ]
        return stored_sets + self.enroll_rows(row_indices)

    def count_calibration_people(self, site: str) -> int:
        """Return the number of people that the scorer of `site` was fitted to, or 0 if it has none."""
        profiles = self.profile_index.sites.get(site)
        return len(profiles.person_ids) if profiles and profiles.scorer else 0

    def enroll_rows(self, row_indices: NDArray) -> list[SiteProfiles]:
        """Return the profiles that the rows at `row_indices` alone give."""
        if not len(row_indices):
            return []
        return self.profile_index.enroll_people(self.rows.take(row_indices), self.read_embeddings(row_indices))

    def find_entry_index(self, entry_id: str) -> int:
        """Return the row index of an entry, or raise NotFoundError."""
        row_indices = np.flatnonzero(match_values(self.rows[Column.ID], [entry_id]))
        if not len(row_indices):
            raise NotFoundError(f"the gallery has no entry with the id '{entry_id}'; it may have been deleted")
        return int(row_indices[0])

    def find_person_rows(self, person_id: int) -> NDArray:
        """Return the row indices of a person, or raise NotFoundError."""
        row_indices = np.flatnonzero(self.rows[Column.PERSON].to_numpy() == person_id)
        if person_id < 1 or not len(row_indices):
            raise NotFoundError(f"the gallery has no person {person_id}; they may have been merged or erased")
        return row_indices

    def read_embeddings(self, row_indices: NDArray) -> NDArray:
        """Return the (R, D) embeddings of R > 0 rows."""
        linked_count = len(self._retained_indices)
        is_linked = row_indices < linked_count
        parts = []
        if is_linked.any() and self._linked_embeddings is not None:
            parts.append(self._linked_embeddings[self._retained_indices[row_indices[is_linked]]])
        elif is_linked.any():
            entry_ids = self.rows[Column.ID].take(row_indices[is_linked]).to_pylist()
            parts.append(column_to_array(self._table.read_by_ids([Column.EMBEDDING], entry_ids)[Column.EMBEDDING]))
        if self._unlinked_embeddings is not None:
            parts.append(self._unlinked_embeddings[row_indices[~is_linked] - linked_count])
        return np.concatenate(parts)[np.argsort(np.argsort(~is_linked, kind="stable"))]

    def compute_all_similarities(self, query_embeddings: NDArray) -> NDArray:
        """Return the (Q, N) cosines of all entries. It requires `has_all_embeddings`."""
        assert self._linked_embeddings is not None
        similarities = (query_embeddings @ self._linked_embeddings.T)[:, self._retained_indices]
        if self._unlinked_embeddings is None:
            return similarities
        return np.hstack([similarities, query_embeddings @ self._unlinked_embeddings.T])
