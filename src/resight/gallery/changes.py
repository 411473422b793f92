"""Comparing the crops of DATA with the entries that a gallery has stored or erased."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN, Crops
from resight.data.images import encode_thumbnail, map_images
from resight.gallery.schema import Column, Entry, build_metadata, compute_fingerprint, compute_track_id

STORED_COLUMNS = (Column.ID, Column.FINGERPRINT, Column.TRACK)


class StoredState(NamedTuple):
    """A gallery's fingerprints and tracks by entry id, and the ids that `index` must not add."""

    fingerprints: Mapping[str, str] = {}
    tracks: Mapping[str, str] = {}
    erased_ids: Container[str] = ()


class Changes(NamedTuple):
    """The crops that are new or have changed since they were indexed.

    Attributes:
        crops: Those crops, with each file once.
        entries: Their metadata, fingerprints, tracks and boxes.
        thumbnails: Their JPEG thumbnails, or None for each if thumbnails are disabled.
        retracked_entries: The stored entries of which only the track has changed.
        unchanged_count: The number of files that are stored and need no new embedding.
        skipped_count: The number of files whose entries were erased.
    """

    crops: Crops
    entries: list[Entry]
    thumbnails: list[bytes | None]
    retracked_entries: list[Entry]
    unchanged_count: int
    skipped_count: int


def _describe_crops(crops: Crops, boxes: NDArray, site: str, model_id: str) -> dict[int, Entry]:
    """Return the entry of each distinct file by row index. The fingerprint of a missing file is None."""
    # Index -1 means unknown, and selects the appended "".
    camera_names = [*crops.camera_names, ""]
    recording_names = [*crops.recording_names, ""]
    camera_indices = crops.without_labels().cameras
    root_directory = crops.root.resolve()
    entries_by_id = {}
    for row_index, box in enumerate(np.nan_to_num(boxes).tolist()):
        path = Path(os.path.normpath(root_directory / crops.paths[row_index]))
        camera = camera_names[camera_indices[row_index]]
        recording = recording_names[crops.recordings[row_index]]
        entry = build_metadata(str(path), site, camera, recording, float(crops.times[row_index]))
        entry[Column.FINGERPRINT] = compute_fingerprint(entry, model_id, path.stat()) if path.exists() else None
        entry[Column.TRACK] = entry[Column.ID]
        entry[Column.BOX] = box
        entries_by_id[entry[Column.ID]] = (row_index, entry)
    return dict(entries_by_id.values())


def _set_track_ids(crops: Crops, entries: dict[int, Entry], stored_tracks: Mapping[str, str]) -> None:
    """Set the track of each tracked entry. The codes of `crops` are local to it, so its entries identify a track."""
    entries_by_track: dict[int, list[Entry]] = {}
    for row_index, entry in entries.items():
        if crops.tracks[row_index] != UNKNOWN:
            entries_by_track.setdefault(int(crops.tracks[row_index]), []).append(entry)
    used_ids: set[str] = set()
    for track_entries in entries_by_track.values():
        entry_ids = [entry[Column.ID] for entry in track_entries]
        stored_ids = {stored_tracks.get(entry_id, entry_id) for entry_id in entry_ids}.difference(entry_ids)
        track_id = min(stored_ids - used_ids, default=None) or compute_track_id(entry_ids)
        used_ids.add(track_id)
        for entry in track_entries:
            entry[Column.TRACK] = track_id


def find_changes(
    crops: Crops, boxes: NDArray, site: str, model_id: str, stored: StoredState, *, with_thumbnails: bool
) -> Changes:
    """Select the crops that are neither stored with their current fingerprint nor erased.

    A stored entry whose file is missing is unchanged. Every selected image is decoded, so that an unreadable one raises
    before anything is written.

    Args:
        crops: The N crops.
        boxes: (N, 4) their boxes in the video frame, NaN where unknown.
        site: Their site.
        model_id: The id of the gallery's model.
        stored: The gallery's state.
        with_thumbnails: Whether to encode thumbnails.
    """
    all_entries = _describe_crops(crops, boxes, site, model_id)
    entries = {
        row_index: entry
        for row_index, entry in all_entries.items()
        if entry[Column.ID] in stored.fingerprints or entry[Column.ID] not in stored.erased_ids
    }
    _set_track_ids(crops, entries, stored.tracks)
    changed_indices = []
    retracked_entries = []
    for row_index, entry in entries.items():
        stored_fingerprint = stored.fingerprints.get(entry[Column.ID])
        if stored_fingerprint is None or entry[Column.FINGERPRINT] not in (None, stored_fingerprint):
            changed_indices.append(row_index)
        elif entry[Column.TRACK] != stored.tracks[entry[Column.ID]]:
            retracked_entries.append(entry)
    changed_crops = crops.take(np.array(changed_indices, int))
    return Changes(
        crops=changed_crops,
        entries=[entries[row_index] for row_index in changed_indices],
        thumbnails=map_images(changed_crops, lambda _, image: encode_thumbnail(image) if with_thumbnails else None),
        retracked_entries=retracked_entries,
        unchanged_count=len(entries) - len(changed_indices),
        skipped_count=len(all_entries) - len(entries),
    )
