"""The conversion of formats 1 and 2, which have no tracks, people or dates of addition."""

import logging
from pathlib import Path

import numpy as np
import pyarrow as pa

from resight.gallery import storage
from resight.gallery.calibration import fit_profile_index
from resight.gallery.generation import Generation
from resight.gallery.linking import link_entries
from resight.gallery.manifest import FORMAT_VERSION
from resight.gallery.rebuild import write_generation_data
from resight.gallery.schema import METADATA_COLUMNS, Column, build_unlinked_rows, column_to_array
from resight.gallery.snapshot import SNAPSHOT_COLUMNS, LinkedEntries

log = logging.getLogger(__name__)

# The others, `context` and `group`, were derived from these.
_RETAINED_COLUMNS = (*METADATA_COLUMNS, Column.FINGERPRINT, Column.THUMBNAIL, Column.EMBEDDING)


def _link_converted_rows(generation: Generation) -> LinkedEntries:
    stored_rows = generation.table.read_columns(_RETAINED_COLUMNS).sort_by(Column.ID)
    # No entry was added after the last commit, so `forget` with a date never erases one too early.
    added_time = generation.table.read_commit_time()
    rows = build_unlinked_rows({name: stored_rows[name] for name in _RETAINED_COLUMNS}, added_time)
    embeddings = column_to_array(rows[Column.EMBEDDING])
    rows, missed_merges_by_site = link_entries(rows, embeddings, generation.read_time_models(), next_id=1)
    return LinkedEntries(rows, embeddings, fit_profile_index(rows, embeddings, missed_merges_by_site))


def link_in_memory(generation: Generation) -> LinkedEntries:
    """Return the entries of a read-only gallery as `migrate_gallery` would store them."""
    linked_entries = _link_converted_rows(generation)
    return linked_entries._replace(rows=linked_entries.rows.select(SNAPSHOT_COLUMNS))


def _has_thumbnails(rows: pa.Table) -> bool:
    """Return false if the gallery was indexed without thumbnails. An upload (no fingerprint) always had one."""
    is_file = rows[Column.FINGERPRINT].to_numpy() != ""
    return not is_file.any() or bool(np.any(rows[Column.THUMBNAIL].is_valid().to_numpy()[is_file]))


def migrate_gallery(directory: Path, generation: Generation) -> None:
    """Write the next generation in the current format. The caller holds the write lock."""
    log.info("Converting %s to gallery format %d", directory, FORMAT_VERSION)
    rows, _, profile_index = _link_converted_rows(generation)
    manifest = generation.manifest.model_copy(
        update={
            "format_version": FORMAT_VERSION,
            "generation": generation.manifest.generation + 1,
            "linked_count": len(rows),
            "stores_thumbnails": _has_thumbnails(rows),
        }
    )
    next_directory = manifest.get_generation_directory(directory)
    storage.copy_generation_files(generation.directory, next_directory)
    write_generation_data(next_directory, rows, profile_index)
    storage.commit_generation(directory, manifest)
