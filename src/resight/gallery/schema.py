"""The entry table: column names, id and fingerprint formulas, and array conversions."""

import hashlib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from resight.data.assemble import assemble_crops
from resight.data.crops import Crops

type Entry = dict[str, Any]  # one row, keyed by column name


class Column:
    """The stored column names. Changing a value makes existing galleries unreadable."""

    ID = "id"  # a digest of the path
    PATH = "path"
    SITE = "site"
    CAMERA = "camera"  # "" if unknown
    RECORDING = "recording"
    TIME = "time"  # null if unknown
    FINGERPRINT = "stamp"  # changes when the image must be embedded again
    THUMBNAIL = "thumbnail"
    EMBEDDING = "vector"
    IS_LINKED = "settled"  # whether the association model has seen the row as it is now
    TRACK = "track"  # the entry's own id if it has no track
    BOX = "box"  # left, top, right and bottom in the video frame; zeros if unknown, since LanceDB rejects NaN
    ADDED_TIME = "added"  # Unix time
    PERSON = "person"  # null until the `index` call that adds the entry links it
    IS_PINNED = "pinned"  # whether a user has set the person, which linking then never changes
    CONFIDENCE = "confidence"  # of the track's link to its person; null until the entry is linked
    CORRECTED_TIME = "corrected_time"  # the time without the camera's clock error


METADATA_COLUMNS = (Column.ID, Column.PATH, Column.SITE, Column.CAMERA, Column.RECORDING, Column.TIME)
PUBLIC_COLUMNS = (*METADATA_COLUMNS, Column.CORRECTED_TIME, Column.TRACK, Column.PERSON)
# Separate from METADATA_COLUMNS, so that a new column does not change the fingerprints of format 1.
_FINGERPRINT_COLUMNS = (Column.ID, Column.PATH, Column.SITE, Column.CAMERA, Column.RECORDING, Column.TIME)
_DIGEST_LENGTH = 24
_SQUARED_NORM_TOLERANCE = 1e-3


def build_schema(embedding_dim: int) -> pa.Schema:
    """Return the Arrow schema of the entry table."""
    return pa.schema(
        {
            Column.ID: pa.string(),
            Column.PATH: pa.string(),
            Column.SITE: pa.string(),
            Column.CAMERA: pa.string(),
            Column.RECORDING: pa.string(),
            Column.TIME: pa.float64(),
            Column.FINGERPRINT: pa.string(),
            Column.THUMBNAIL: pa.large_binary(),
            Column.EMBEDDING: pa.list_(pa.float32(), embedding_dim),
            Column.IS_LINKED: pa.bool_(),
            Column.TRACK: pa.string(),
            Column.BOX: pa.list_(pa.float32(), 4),
            Column.ADDED_TIME: pa.float64(),
            Column.PERSON: pa.int64(),
            Column.IS_PINNED: pa.bool_(),
            Column.CONFIDENCE: pa.float64(),
            Column.CORRECTED_TIME: pa.float64(),
        }
    )


def escape_path(name: str | Path) -> str:
    """Return `name` with backslash escapes for the bytes that are not UTF-8, which Arrow strings require."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:_DIGEST_LENGTH]


def build_metadata(path: str, site: str, camera: str, recording: str, time: float) -> Entry:
    """Return the `METADATA_COLUMNS` of an entry, with its format-1 id. `time` is in seconds, or NaN if unknown."""
    return {
        Column.ID: _compute_digest(escape_path(path)),
        Column.PATH: escape_path(path),
        Column.SITE: escape_path(site),
        Column.CAMERA: escape_path(camera),
        Column.RECORDING: escape_path(recording),
        Column.TIME: None if math.isnan(time) else time,
    }


def compute_fingerprint(metadata: Mapping[str, Any], model_id: str, stat_result: os.stat_result) -> str:
    """Return the format-1 fingerprint of an entry: a digest of its metadata, model, file size and modification time.

    The digest covers the `repr` of the inputs, so any change to their names, order or types makes `index` embed every
    image again.
    """
    values = {column: metadata[column] for column in _FINGERPRINT_COLUMNS}
    return _compute_digest(values, model_id, stat_result.st_size, stat_result.st_mtime_ns)


def build_upload_path(name: str, content: bytes, site: str, camera: str, recording: str, time: float) -> str:
    """Return the format-1 path of an image that has no file. Equal arguments give the same path, and so the same id."""
    return f"uploads/{_compute_digest(content, site, camera, recording, time)}/{name}"


def compute_track_id(entry_ids: Iterable[str]) -> str:
    """Return an id for a new track of these entries."""
    return _compute_digest(Column.TRACK, *sorted(entry_ids))


def array_to_column(embeddings: NDArray) -> pa.Array:
    """Convert (N, D) embeddings to a column of fixed-size float32 lists."""
    return pa.FixedSizeListArray.from_arrays(pa.array(embeddings.ravel(), pa.float32()), embeddings.shape[1])


def stack_column(column: pa.ChunkedArray) -> NDArray:
    """Convert a column of fixed-size float32 lists to a new (N, D) array."""
    chunks = [chunk.flatten().to_numpy() for chunk in column.chunks]
    return np.concatenate([np.zeros(0, np.float32), *chunks]).reshape(-1, column.type.list_size)


def column_to_array(column: pa.ChunkedArray) -> NDArray:
    """Convert a column of embeddings to a new (N, D) float32 array.

    Raises:
        ValueError: A row is not of unit norm. LanceDB stores no checksums, so this is the test for corruption.
    """
    embeddings = stack_column(column)
    squared_norms = np.einsum("ij,ij->i", embeddings, embeddings)
    if not (np.abs(squared_norms - 1) < _SQUARED_NORM_TOLERANCE).all():
        raise ValueError("a stored embedding is not of unit norm")
    return embeddings


def replace_columns(rows: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Return `rows` with new values, by column name. A scalar applies to every row, and NaN becomes null."""
    for name, values in columns.items():
        column_type = rows[name].type
        if np.isscalar(values):
            column = pa.repeat(pa.scalar(values, column_type), len(rows))
        elif isinstance(values, np.ndarray):
            column = array_to_column(values) if values.ndim == 2 else pa.array(values, column_type, from_pandas=True)
        else:
            column = values
        rows = rows.set_column(rows.column_names.index(name), name, column)
    return rows


def build_unlinked_rows(columns: Mapping[str, Any], added_time: float) -> pa.Table:
    """Return table rows that have no person yet.

    Args:
        columns: The `METADATA_COLUMNS`, fingerprints, thumbnails and embeddings, and optionally tracks and boxes.
        added_time: When the entries were added, as Unix time.
    """
    row_count = len(columns[Column.ID])
    defaults = {
        Column.IS_LINKED: pa.repeat(False, row_count),
        Column.TRACK: columns[Column.ID],
        Column.BOX: array_to_column(np.zeros((row_count, 4), np.float32)),
        Column.ADDED_TIME: pa.repeat(added_time, row_count),
        Column.PERSON: pa.nulls(row_count),
        Column.IS_PINNED: pa.repeat(False, row_count),
        Column.CONFIDENCE: pa.nulls(row_count),
        Column.CORRECTED_TIME: columns[Column.TIME],
    }
    return pa.table({**defaults, **columns}, build_schema(columns[Column.EMBEDDING].type.list_size))


def encode_column(column: pa.ChunkedArray) -> tuple[NDArray, list[Any]]:
    """Return (N,) codes, numbered in order of first occurrence, and the distinct values that they index."""
    encoded = column.combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist()


def match_values(column: pa.ChunkedArray, values: Sequence[Any] | pa.ChunkedArray) -> NDArray:
    """Return an (N,) mask of the cells of `column` that are among `values`."""
    value_set = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else pa.array(values, column.type)
    return pc.is_in(column, value_set).to_numpy()


def format_entries(rows: pa.Table) -> list[Entry]:
    """Return the `PUBLIC_COLUMNS` of `rows`, with None for an unknown camera, recording or person."""
    entries = rows.select(PUBLIC_COLUMNS).to_pylist()
    for entry in entries:
        entry[Column.CAMERA] = entry[Column.CAMERA] or None
        entry[Column.RECORDING] = entry[Column.RECORDING] or None
        entry[Column.PERSON] = entry[Column.PERSON] if entry[Column.PERSON] > 0 else None
    return entries


def build_crops(rows: pa.Table) -> Crops:
    """Return the cameras, recordings and times of `rows` as `Crops`, with the ids as paths."""
    crops = assemble_crops(
        Path(),
        paths=rows[Column.ID].to_numpy(),
        cameras=rows[Column.CAMERA].to_pandas(),
        times=rows[Column.TIME].to_numpy(),
        # "" is a valid recording name in a gallery but a missing value in assemble_crops, hence the prefix.
        recordings="#" + rows[Column.RECORDING].to_pandas(),
    )
    return replace(crops, recording_names=tuple(name[1:] for name in crops.recording_names))
