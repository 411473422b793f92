"""Adding image files and uploads to a gallery."""

import logging
import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from resight import limits
from resight.data.crops import Crops
from resight.data.images import Upload, encode_thumbnail, open_image
from resight.embedding.embedder import ONNX_EXPORT_THRESHOLD, Embedder
from resight.errors import InputError, Parameter
from resight.gallery.assignment import assign_people
from resight.gallery.changes import STORED_COLUMNS, Changes, StoredState
from resight.gallery.durability import sync_path
from resight.gallery.generation import Generation
from resight.gallery.manifest import write_manifest
from resight.gallery.rebuild import relink_if_stale, should_relink
from resight.gallery.schema import (
    Column,
    Entry,
    array_to_column,
    build_metadata,
    build_unlinked_rows,
    build_upload_path,
    format_entries,
    match_values,
    replace_columns,
)
from resight.gallery.store import Gallery
from resight.gallery.tombstones import Tombstones
from resight.progress import track_progress

log = logging.getLogger(__name__)

_COMMIT_CHUNK_SIZE = ONNX_EXPORT_THRESHOLD  # large enough for the embedder to consider every runtime


def _check_model_id(gallery: Gallery, generation: Generation, model_id: str) -> None:
    if model_id != generation.manifest.model_id:
        raise InputError(
            t"{gallery.directory} holds embeddings of the model {generation.manifest.model_id}, which are not "
            t"comparable with those of {model_id}; omit {Parameter('model')}, or switch to a descendant model with "
            t"`resight upgrade`"
        )


def _build_rows(entries: Sequence[Entry], embeddings: NDArray, thumbnails: Sequence[bytes | None]) -> pa.Table:
    columns = {column: [entry[column] for entry in entries] for column in entries[0]}
    return build_unlinked_rows(
        {**columns, Column.THUMBNAIL: thumbnails, Column.EMBEDDING: array_to_column(embeddings)}, time.time()
    )


def _upsert_rows(gallery: Gallery, rows: pa.Table, model_id: str, *, assign: bool) -> tuple[pa.Table, int]:
    """Add or replace entries, and return the stored rows and the number that were added.

    A replaced entry keeps its person and its date of addition. With `assign`, each other entry gets a person.
    """
    with gallery.acquire_write_lock() as generation:
        _check_model_id(gallery, generation, model_id)
        previous_count = generation.table.count_entries()
        limits.check_limit(
            gallery.directory, previous_count + len(rows), limits.MAX_GALLERY_ENTRIES, "entries", "use another gallery"
        )
        retained_columns = [Column.PERSON, Column.IS_PINNED, Column.ADDED_TIME]
        previous_rows = generation.table.read_by_ids(retained_columns, rows[Column.ID].to_pylist())
        rows = replace_columns(rows, {name: pc.coalesce(previous_rows[name], rows[name]) for name in retained_columns})
        if assign:
            rows = assign_people(generation, rows)
        generation.table.upsert_rows(rows)
        return rows, previous_rows[Column.ID].null_count


def read_stored_state(gallery: Gallery, model_id: str) -> StoredState:
    """Return what `find_changes` compares DATA with.

    Raises:
        InputError: `model_id` is not the gallery's model.
    """

    def read_state(generation: Generation) -> StoredState:
        _check_model_id(gallery, generation, model_id)
        rows = generation.table.read_columns(STORED_COLUMNS)
        ids, fingerprints, tracks = (rows[column].to_pylist() for column in STORED_COLUMNS)
        return StoredState(
            fingerprints=dict(zip(ids, fingerprints, strict=True)),
            tracks=dict(zip(ids, tracks, strict=True)),
            erased_ids=Tombstones(generation.directory),
        )

    return gallery.read(read_state)


def set_thumbnail_storage(gallery: Gallery, stores_thumbnails: bool) -> None:
    """Record whether later entries get a thumbnail."""
    with gallery.acquire_write_lock() as generation:
        if generation.manifest.stores_thumbnails != stores_thumbnails:
            manifest = generation.manifest.model_copy(update={"stores_thumbnails": stores_thumbnails})
            write_manifest(gallery.directory, manifest)
            sync_path(gallery.directory)


def warn_if_site_is_unknown(gallery: Gallery, crops: Crops, site: str) -> None:
    """Log a warning if `crops` have times that searches cannot use, because the model has only other sites."""
    site_names = gallery.read(lambda generation: generation.model_site_names)
    if site_names and site not in site_names and not np.isnan(crops.times).all():
        log.warning(
            "The model has no site named '%s', so searches cannot use transition times for these crops. "
            "If they are from one of its sites (%s), index them again with that name as the site.",
            site,
            ", ".join(site_names),
        )


def _update_tracks(gallery: Gallery, entries: Sequence[Entry]) -> None:
    """Store the tracks and boxes of `entries`, which need no new embedding."""
    for start in range(0, len(entries), _COMMIT_CHUNK_SIZE):
        chunk = entries[start : start + _COMMIT_CHUNK_SIZE]
        with gallery.acquire_write_lock() as generation:
            rows = generation.table.read_by_ids(None, [entry[Column.ID] for entry in chunk])
            columns = {name: np.array([entry[name] for entry in chunk]) for name in (Column.TRACK, Column.BOX)}
            rows = replace_columns(rows, {**columns, Column.IS_LINKED: False})
            generation.table.upsert_rows(rows.filter(rows[Column.ID].is_valid()))  # without any erased meanwhile


def apply_changes(gallery: Gallery, changes: Changes, embedder: Embedder | None) -> int:
    """Embed and store `changes` in chunks, link if necessary, and return the number of added entries.

    If `embedder` is None, the gallery's model is used.
    """
    change_count = len(changes.entries)
    if embedder is None:
        embedder = gallery.load_embedder(change_count)
    _update_tracks(gallery, changes.retracked_entries)
    will_relink = should_relink(gallery.count_entries() + change_count, change_count, eager=True)
    added_count = 0
    with track_progress("Indexing", change_count) as advance:
        for start in range(0, change_count, _COMMIT_CHUNK_SIZE):
            stop = min(change_count, start + _COMMIT_CHUNK_SIZE)
            embeddings = embedder.crops(changes.crops.take(np.arange(start, stop)))
            rows = _build_rows(changes.entries[start:stop], embeddings, changes.thumbnails[start:stop])
            added_count += _upsert_rows(gallery, rows, embedder.model_id, assign=not will_relink)[1]
            advance(stop - start)
    relink_if_stale(gallery, eager=True)
    return added_count


def _select_default_site(generation: Generation, camera: str) -> str:
    """Return the largest site that has `camera`, or else the largest site, or else the model's only site."""
    rows = generation.load_snapshot().rows
    sites = rows[Column.SITE].filter(match_values(rows[Column.CAMERA], [camera])) or rows[Column.SITE]
    if sites:
        return max(sites.value_counts().to_pylist(), key=lambda site: site["counts"])["values"]
    return generation.model_site_names[0] if len(generation.model_site_names) == 1 else ""


def add_uploads(
    gallery: Gallery, uploads: Sequence[Upload], site: str | None, camera: str, recording: str, seconds: float
) -> list[Entry]:
    """Store images that have no file, and return the distinct entries. `seconds` is their time, or NaN if unknown."""
    embedder = gallery.load_embedder()
    site = site or gallery.read(lambda generation: _select_default_site(generation, camera))
    uploads_by_path = {
        build_upload_path(upload.name, upload.content, site, camera, recording, seconds): upload for upload in uploads
    }
    entries = [
        build_metadata(path, site, camera, recording, seconds) | {Column.FINGERPRINT: ""} for path in uploads_by_path
    ]
    embeddings = embedder(list(uploads_by_path.values()))
    stores_thumbnails = gallery.read(lambda generation: generation.manifest.stores_thumbnails)
    thumbnails = [
        encode_thumbnail(open_image(upload)) if stores_thumbnails else None for upload in uploads_by_path.values()
    ]
    rows, _ = _upsert_rows(gallery, _build_rows(entries, embeddings, thumbnails), embedder.model_id, assign=True)
    if relink_if_stale(gallery, eager=False):
        linked_rows = gallery.read(lambda generation: generation.table.read_by_ids(None, rows[Column.ID].to_pylist()))
        rows = linked_rows.filter(linked_rows[Column.ID].is_valid())
    return format_entries(rows)
