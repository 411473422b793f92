"""People and tracks as records, aggregated from the rows of a snapshot."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from resight.data.assemble import compute_natural_sort_key
from resight.gallery.schema import Column, format_entries, match_values
from resight.gallery.snapshot import Snapshot

type Record = dict[str, Any]


def _aggregate_rows(rows: pa.Table, keys: list[str], distinct_columns: tuple[str, ...] = ()) -> list[Record]:
    """Return the keys, time span and distinct values of each group of `rows`, in order of first occurrence."""
    aggregates = {
        "entry_count": (Column.ID, "count"),
        "start": (Column.CORRECTED_TIME, "min"),
        "end": (Column.CORRECTED_TIME, "max"),
        "confidence": (Column.CONFIDENCE, "min"),
        "pinned": (Column.IS_PINNED, "any"),
        "entry_id": (Column.ID, "list"),
        **{f"{column}s": (column, "distinct") for column in distinct_columns},
    }
    groups = rows.group_by(keys, use_threads=False).aggregate(list(aggregates.values()))
    groups = groups.rename_columns({"_".join(aggregate): name for name, aggregate in aggregates.items()})
    # The middle entry represents a group, because a track's first crop often shows someone who is still entering.
    entry_ids = groups["entry_id"].combine_chunks()
    offsets = entry_ids.offsets.to_numpy()
    middle_ids = entry_ids.values.take((offsets[:-1] + offsets[1:]) // 2)
    records = groups.drop_columns("entry_id").append_column("entry_id", middle_ids).to_pylist()
    for record in records:
        for column in {Column.CAMERA, Column.RECORDING}.intersection(keys):
            record[column] = record[column] or None
        for column in {Column.SITE, Column.CAMERA, Column.RECORDING}.intersection(distinct_columns):
            record[f"{column}s"] = sorted(filter(None, record[f"{column}s"]), key=compute_natural_sort_key)
    return records


def summarize_people(snapshot: Snapshot, person_ids: list[int]) -> list[Record]:
    """Return a new record for each of `person_ids`, in that order."""
    rows = snapshot.rows.filter(match_values(snapshot.rows[Column.PERSON], person_ids))
    records = _aggregate_rows(rows, [Column.PERSON], (Column.SITE, Column.CAMERA, Column.RECORDING, Column.TRACK))
    for record in records:
        record["track_count"] = len(record.pop("tracks"))
    records_by_id = {record[Column.PERSON]: record for record in records}
    return [records_by_id[person_id].copy() for person_id in person_ids]


def _summarize_tracks(rows: pa.Table) -> list[Record]:
    return _aggregate_rows(rows, [Column.TRACK, Column.PERSON, Column.SITE, Column.CAMERA, Column.RECORDING])


def describe_tracks(snapshot: Snapshot, person_id: int) -> list[Record]:
    """Return the tracks of a person with their `entries`, sorted by site, recording and time."""
    rows = snapshot.rows.take(snapshot.find_person_rows(person_id))
    order = (Column.SITE, Column.RECORDING, Column.CORRECTED_TIME, Column.PATH)
    rows = rows.sort_by([(column, "ascending") for column in order])
    entries_by_track: dict[str, list[Record]] = {}
    for entry in format_entries(rows):
        entries_by_track.setdefault(entry[Column.TRACK], []).append(entry)
    tracks_by_id = {track[Column.TRACK]: track for track in _summarize_tracks(rows)}
    return [tracks_by_id[track_id] | {"entries": entries} for track_id, entries in entries_by_track.items()]


def summarize_recordings(snapshot: Snapshot) -> list[Record]:
    """Return the cameras, time span and entry count of each recording of each site."""
    records = _aggregate_rows(snapshot.rows, [Column.SITE, Column.RECORDING], (Column.CAMERA,))
    records.sort(key=lambda record: (record[Column.SITE], compute_natural_sort_key(record[Column.RECORDING] or "")))
    keys = (Column.SITE, Column.RECORDING, "cameras", "start", "end", "entry_count")
    return [{key: record[key] for key in keys} for record in records]


def sort_people_by_recency(snapshot: Snapshot, is_selected: NDArray) -> NDArray:
    """Return the ids of the people with a row in the (N,) mask, by their latest such row and then by id."""
    person_indices = snapshot.person_indices[is_selected]
    latest_times = np.full(len(snapshot.person_ids), -np.inf)
    np.fmax.at(latest_times, person_indices, snapshot.rows[Column.CORRECTED_TIME].to_numpy()[is_selected])
    is_listed = (np.bincount(person_indices, minlength=len(latest_times)) > 0) & (snapshot.person_ids > 0)
    return snapshot.person_ids[is_listed][np.argsort(-latest_times[is_listed], kind="stable")]


def find_uncertain_tracks(snapshot: Snapshot, limit: int) -> list[Record]:
    """Return the `limit` least confident tracks that are not pinned and are not their person's only track."""
    rows = snapshot.rows
    tracks = rows.group_by([Column.PERSON, Column.TRACK]).aggregate(
        [(Column.CONFIDENCE, "min"), (Column.IS_PINNED, "any")]
    )
    _, person_indices, track_counts = np.unique(
        tracks[Column.PERSON].to_numpy(), return_inverse=True, return_counts=True
    )
    tracks = tracks.filter(track_counts[person_indices] > 1)
    tracks = tracks.filter(~pc.field("pinned_any") & pc.field("confidence_min").is_valid())
    tracks = tracks.take(
        pc.select_k_unstable(tracks, limit, [("confidence_min", "ascending"), (Column.TRACK, "ascending")])
    )
    records = _summarize_tracks(rows.filter(match_values(rows[Column.TRACK], tracks[Column.TRACK])))
    return sorted(records, key=lambda record: (record["confidence"] or 0, record[Column.TRACK]))[:limit]


def find_missed_merges(snapshot: Snapshot, limit: int) -> list[Record]:
    """Return the `limit` likeliest pairs of people that are one person, unless a user has pinned both."""
    merges = np.concatenate([np.zeros((0, 3)), *(site.missed_merges for site in snapshot.profile_index.sites.values())])
    pinned_ids = snapshot.rows[Column.PERSON].filter(snapshot.rows[Column.IS_PINNED]).to_numpy()
    pairs = merges[:, :2].astype(np.int64)
    merges = merges[np.isin(pairs, snapshot.person_ids).all(axis=1) & ~np.isin(pairs, pinned_ids).all(axis=1)]
    merges = merges[np.argsort(-merges[:, 2], kind="stable")[:limit]]
    people = summarize_people(snapshot, merges[:, :2].astype(np.int64).ravel().tolist())
    return [
        {"person_a": person_a, "person_b": person_b, "probability": probability}
        for person_a, person_b, probability in zip(people[::2], people[1::2], merges[:, 2].tolist(), strict=True)
    ]
