"""The LanceDB table of one generation. No other module calls LanceDB."""

import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import lancedb
import pyarrow as pa
import pyarrow.compute as pc
from lancedb.index import BTree

from resight.errors import StorageError
from resight.gallery.durability import journal_transaction
from resight.gallery.schema import Column
from resight.gallery.storage import TABLE_DIRECTORY_NAME, TABLE_NAME

# The embeddings of a larger table are not kept in memory. A search reads its candidates through an index on the id.
MAX_CACHED_ENTRIES = 50_000
_COMPACTION_INTERVAL = 32  # table versions
# Compaction merges only the fragments with fewer rows than the target. With LanceDB's default of a million, it would
# copy the whole table. Replaced rows are dropped by the next rebuild.
_COMPACTION_OPTIONS = {"target_rows_per_fragment": 256, "materialize_deletions": False}

_connected_process_id: int | None = None


def check_fork_safety() -> None:
    """Raise StorageError in a process that was forked after its parent opened a gallery.

    LanceDB's native threads do not survive a fork, and it warns that the child can deadlock.
    """
    if _connected_process_id not in (None, os.getpid()):
        raise StorageError(
            "this process was forked after its parent used a gallery, and LanceDB can deadlock in such a process; "
            "use the multiprocessing start method 'spawn' or 'forkserver', or fork before the first use of a gallery"
        )


def _connect(generation_directory: Path) -> Any:
    global _connected_process_id
    check_fork_safety()
    _connected_process_id = os.getpid()
    return lancedb.connect(generation_directory.absolute(), read_consistency_interval=timedelta(0))


def write_table(generation_directory: Path, rows: pa.Table) -> None:
    """Create the entry table from `rows`."""
    table = _connect(generation_directory).create_table(TABLE_NAME, schema=rows.schema)
    if len(rows):
        table.add(rows)
    if len(rows) > MAX_CACHED_ENTRIES:
        table.create_index(Column.ID, config=BTree())


class EntryTable:
    """The open entry table of `generation_directory`. It is thread-safe, and each call sees all earlier commits."""

    def __init__(self, generation_directory: Path) -> None:
        generation_directory.stat()  # raises if the directory is missing; LanceDB would create it
        self._table = _connect(generation_directory).open_table(TABLE_NAME)
        self._directory = generation_directory / TABLE_DIRECTORY_NAME

    @property
    def version(self) -> int:
        """A number that increases with each commit."""
        return self._table.version

    def count_entries(self) -> int:
        """Return the number of entries."""
        return self._table.count_rows()

    def count_unlinked_entries(self) -> int:
        """Return the number of entries that were added or replaced since the last linking."""
        return self._table.count_rows(f"NOT {Column.IS_LINKED}")

    def count_unassigned_entries(self) -> int:
        """Return the number of entries that have no person yet."""
        return self._table.count_rows(f"{Column.PERSON} IS NULL")

    def count_people(self) -> int:
        """Return the number of distinct people."""
        return pc.count_distinct(self.read_columns([Column.PERSON])[Column.PERSON]).as_py()

    def read_commit_time(self) -> float:
        """Return the Unix time of the last commit."""
        return max(version["timestamp"].timestamp() for version in self._table.list_versions())

    def read_columns(self, columns: Sequence[str] | None = None, condition: Any = None) -> pa.Table:
        """Return `columns`, by default all, of the rows that satisfy a LanceDB or SQL `condition`, or of all rows."""
        query = self._table.search().select(list(columns or self._table.schema.names)).limit(None)
        if condition is not None:
            query = query.where(condition)
        return query.to_arrow()

    def read_by_ids(self, columns: Sequence[str] | None, entry_ids: Sequence[str]) -> pa.Table:
        """Return the id and `columns` of the rows with `entry_ids`, in that order. An unknown id gives nulls."""
        rows = self.read_columns(columns and [Column.ID, *columns], lancedb.col(Column.ID).isin(list(entry_ids)))
        return rows.take(pc.index_in(pa.array(entry_ids, pa.string()), rows[Column.ID].combine_chunks()))

    def read_by_id(self, columns: Sequence[str], entry_id: str) -> pa.Table:
        """Return `columns` of the row with `entry_id`, or no rows if it does not exist."""
        return self.read_columns(columns, lancedb.col(Column.ID).isin([entry_id]))

    def read_camera_names(self) -> list[str]:
        """Return the distinct camera names in sorted order, including "" if an entry has no camera."""
        return sorted(self.read_columns([Column.CAMERA])[Column.CAMERA].unique().to_pylist())

    def upsert_rows(self, rows: pa.Table) -> None:
        """Insert `rows` and sync them to disk, replacing entries with the same ids. The caller holds the write lock."""
        with journal_transaction(self._directory, self.version):
            self._table.merge_insert(Column.ID).when_matched_update_all().when_not_matched_insert_all().execute(rows)
        if self.version % _COMPACTION_INTERVAL == 0:  # each commit adds a fragment, which slows down scans
            with journal_transaction(self._directory, self.version):
                self._table.optimize(compaction_options=_COMPACTION_OPTIONS)
