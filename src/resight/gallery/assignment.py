"""The people of entries that are added between two linkings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from resight.gallery.generation import Generation
from resight.gallery.person_ids import read_next_person_id
from resight.gallery.ranking import score_images
from resight.gallery.schema import Column, column_to_array, encode_column, match_values, replace_columns
from resight.gallery.scoring import compute_match_threshold
from resight.gallery.snapshot import Snapshot

_FALSE_MATCH_RATE = 0.01  # a wrong person is worse than a new one, which the next linking can merge
_MAX_QUERIES_PER_TRACK = 8


def _find_person(snapshot: Snapshot, track_rows: pa.Table) -> int:
    """Return the person that the track already has or that its crops match on average, or 0."""
    stored_ids = snapshot.rows[Column.PERSON].filter(pc.equal(snapshot.rows[Column.TRACK], track_rows[Column.TRACK][0]))
    known_id = max(pc.max(person_ids).as_py() or 0 for person_ids in (stored_ids, track_rows[Column.PERSON]))
    if known_id > 0 or not len(snapshot):
        return known_id
    embeddings = column_to_array(track_rows[Column.EMBEDDING])[:: 1 + len(track_rows) // _MAX_QUERIES_PER_TRACK]
    scores = np.mean([query.person_scores for query in score_images(snapshot, embeddings)], axis=0)
    is_match = scores.max() >= compute_match_threshold(_FALSE_MATCH_RATE)
    return max(0, int(snapshot.person_ids[scores.argmax()])) if is_match else 0


def _correct_times(snapshot: Snapshot, rows: pa.Table) -> pa.Table:
    """Apply the clock correction of each camera's latest entry to `rows`, which are of one site."""
    stored_rows = snapshot.rows.select([Column.SITE, Column.CAMERA, Column.TIME, Column.CORRECTED_TIME])
    stored_rows = stored_rows.filter(pc.field(Column.SITE) == rows[Column.SITE][0])
    stored_times = stored_rows[Column.TIME].to_numpy()
    corrections = stored_rows[Column.CORRECTED_TIME].to_numpy() - stored_times
    camera_indices, cameras = encode_column(rows[Column.CAMERA])
    camera_corrections = np.zeros(len(cameras))
    for camera_index, camera in enumerate(cameras):
        indices = np.flatnonzero(match_values(stored_rows[Column.CAMERA], [camera]) & ~np.isnan(stored_times))
        if len(indices):
            camera_corrections[camera_index] = corrections[indices[stored_times[indices].argmax()]]
    corrected_times = rows[Column.TIME].to_numpy() + camera_corrections[camera_indices]
    return replace_columns(rows, {Column.CORRECTED_TIME: corrected_times})


def assign_people(generation: Generation, rows: pa.Table) -> pa.Table:
    """Give each track of `rows` that has no person its match, or else a new id. The caller holds the write lock."""
    snapshot = generation.load_snapshot()
    next_id = read_next_person_id(generation.directory, snapshot.rows)
    person_ids = rows[Column.PERSON].fill_null(0).to_numpy().copy()
    track_indices, _ = encode_column(rows[Column.TRACK])
    for track_index in np.unique(track_indices[person_ids == 0]):
        is_member = track_indices == track_index
        person_id = _find_person(snapshot, rows.filter(is_member))
        if not person_id:
            person_id = next_id
            next_id += 1
        person_ids[is_member & (person_ids == 0)] = person_id
    return _correct_times(snapshot, replace_columns(rows, {Column.PERSON: person_ids}))
