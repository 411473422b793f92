"""Selecting the entries to delete: by path, time, person or similarity."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from resight.errors import InputError
from resight.gallery import UNIX_TIME_THRESHOLD
from resight.gallery.matching import describe_calibration
from resight.gallery.ranking import rank_entries, score_images
from resight.gallery.schema import Column, Entry, escape_path, format_entries
from resight.gallery.scoring import compute_match_threshold
from resight.gallery.snapshot import Snapshot


class Selection(NamedTuple):
    """The selected entries, and messages for the user."""

    entries: list[Entry]
    notes: Sequence[str] = ()


def index_paths(rows: pa.Table) -> dict[str, int]:
    """Return the index of each row by its stored path."""
    return {path: row_index for row_index, path in enumerate(rows[Column.PATH].to_pylist())}


def find_path_indices(indices_by_path: dict[str, int], path: str | Path) -> list[int]:
    """Return the rows that `path` names: as a stored path, from the working directory, or as a suffix."""
    for variant in (path, os.path.normpath(Path(path).absolute()), Path(path).resolve()):
        if escape_path(variant) in indices_by_path:
            return [indices_by_path[escape_path(variant)]]
    suffix_parts = PurePath(escape_path(path).replace("\\", "/")).parts
    # If the file exists, the caller means that file, and not an entry with the same name in another directory.
    if Path(path).is_file() or not suffix_parts:
        return []
    return [
        row_index
        for stored_path, row_index in indices_by_path.items()
        if stored_path.endswith(suffix_parts[-1]) and PurePath(stored_path).parts[-len(suffix_parts) :] == suffix_parts
    ]


def select_by_path(snapshot: Snapshot, paths: Sequence[str | Path]) -> Selection:
    """Return the entries for `paths`.

    Raises:
        InputError: A path matches no entry or several.
    """
    indices_by_path = index_paths(snapshot.rows)
    selected_indices = set()
    for path in paths:
        indices = find_path_indices(indices_by_path, path)
        if len(indices) != 1:
            cause = f"{len(indices):,} entries have that suffix" if indices else "no entry has that path"
            raise InputError(f"'{path}': {cause}, so nothing was erased; give the path as a search returns it")
        selected_indices.update(indices)
    return Selection(format_entries(snapshot.rows.take(sorted(selected_indices))))


def select_by_time(snapshot: Snapshot, before: float) -> Selection:
    """Return the entries whose time is less than `before` seconds.

    If `before` is a date, an entry that has none is selected by the date on which it was added.
    """
    times = snapshot.rows[Column.TIME].to_numpy()
    if before >= UNIX_TIME_THRESHOLD:
        is_undated = ~(times >= UNIX_TIME_THRESHOLD)
        times = np.where(is_undated, snapshot.rows[Column.ADDED_TIME].to_numpy(), times)
        note = "entries have no date, so the date on which they were added was used."
    else:
        is_undated = np.isnan(times)
        note = "entries have no time and are not erased."
    notes = [f"{is_undated.sum():,} {note}"] if is_undated.any() else []
    return Selection(format_entries(snapshot.rows.filter(times < before)), notes)


def select_by_person(snapshot: Snapshot, person_id: int) -> Selection:
    """Return all entries of a person, or raise NotFoundError."""
    return Selection(format_entries(snapshot.rows.take(snapshot.find_person_rows(person_id))))


def select_by_similarity(snapshot: Snapshot, query_embedding: NDArray, false_match_rate: float) -> Selection:
    """Return all entries of the people that match the (1, D) `query_embedding` by appearance, with their `score`."""
    (query,) = score_images(snapshot, query_embedding)
    threshold = compute_match_threshold(false_match_rate)
    match_count = int(np.sum(query.person_scores >= threshold))
    is_allowed = np.ones(len(snapshot), bool)
    best = rank_entries(snapshot, query, is_allowed, match_count + 1, group_by_person=True)  # one more for a copy
    entries = []
    for row_index, score in zip(best.row_indices, best.scores.tolist(), strict=True):
        if score >= threshold:
            rows = snapshot.rows.filter(snapshot.person_indices == snapshot.person_indices[row_index])
            entries += [entry | {"score": score} for entry in format_entries(rows)]
    sites = snapshot.rows[Column.SITE].take(best.row_indices[:1]).to_pylist()
    notes = describe_calibration(snapshot, sites, false_match_rate)
    if len(snapshot) and not entries:
        (nearest,) = format_entries(snapshot.rows.take(best.row_indices[:1]))
        notes.append(
            f"The most similar entry is '{nearest[Column.PATH]}', of person {nearest[Column.PERSON]}, with a score of "
            f"{best.scores[0]:.2f}; a match needs {threshold:.2f}. If it shows the same person, erase them by their id."
        )
    return Selection(entries, notes)
