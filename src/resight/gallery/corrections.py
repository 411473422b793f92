"""A user's corrections: merging people and splitting one. Each is one transaction, and pins the entries' people."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from resight.errors import InputError, Parameter
from resight.gallery.durability import sync_path
from resight.gallery.errors import NotFoundError
from resight.gallery.generation import Generation
from resight.gallery.person_ids import read_next_person_id, write_next_person_id
from resight.gallery.schema import Column, match_values, replace_columns
from resight.gallery.selection import find_path_indices, index_paths
from resight.gallery.store import Gallery


def _pin_people(generation: Generation, row_indices: NDArray, person_ids: NDArray | int) -> None:
    """Set the person of rows of the current snapshot. They must be all entries of the people involved."""
    entry_ids = generation.load_snapshot().rows[Column.ID].take(row_indices).to_pylist()
    columns = {Column.PERSON: person_ids, Column.IS_PINNED: True, Column.CONFIDENCE: 1.0, Column.IS_LINKED: False}
    generation.table.upsert_rows(replace_columns(generation.table.read_by_ids(None, entry_ids), columns))


def merge_people(gallery: Gallery, person_ids: Sequence[int]) -> int:
    """Give all entries of the distinct `person_ids` the first of those ids, and return how many changed."""
    with gallery.acquire_write_lock() as generation:
        snapshot = generation.load_snapshot()
        indices_by_person = [snapshot.find_person_rows(person_id) for person_id in person_ids]
        write_next_person_id(generation.directory, read_next_person_id(generation.directory, snapshot.rows))
        sync_path(generation.directory)
        _pin_people(generation, np.concatenate(indices_by_person), person_ids[0])
    return sum(map(len, indices_by_person[1:]))


def split_person(gallery: Gallery, person_id: int, tracks: Sequence[str]) -> tuple[int, int]:
    """Move tracks of a person to a new person, and return its id and its number of entries.

    Args:
        gallery: The gallery.
        person_id: The person to split.
        tracks: Each is the id of a track, or the id or path of one of its entries.
    """
    with gallery.acquire_write_lock() as generation:
        snapshot = generation.load_snapshot()
        row_indices = snapshot.find_person_rows(person_id)
        rows = snapshot.rows.take(row_indices)
        indices_by_path = index_paths(rows)
        track_ids = []
        for track in tracks:
            is_named = match_values(rows[Column.TRACK], [track]) | match_values(rows[Column.ID], [track])
            offsets = np.flatnonzero(is_named)[:1].tolist() or find_path_indices(indices_by_path, track)
            if len(offsets) != 1:
                raise NotFoundError(f"'{track}' names no single track of person {person_id}, so nothing was split")
            track_ids.append(rows[Column.TRACK][offsets[0]].as_py())
        is_moved = match_values(rows[Column.TRACK], track_ids)
        if is_moved.all():
            raise InputError(t"{Parameter('tracks')} names every track of person {person_id}; leave out at least one")
        new_id = read_next_person_id(generation.directory, snapshot.rows)
        _pin_people(generation, row_indices, np.where(is_moved, new_id, person_id))
    return new_id, int(is_moved.sum())
