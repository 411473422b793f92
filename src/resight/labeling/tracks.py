"""Track constraints: a track is one identity, and simultaneous tracks in one camera are different identities."""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN, Crops
from resight.graph.labels import relabel_consecutive
from resight.graph.transforms import l2_normalize_inplace

_WINDOW_SIZE = 3  # crops on each side of a candidate identity switch
_SWITCH_THRESHOLD = 0.45  # relative to the median similarity of adjacent windows
_CHUNK_SIZE = 16_384


def _sort_tracked_indices(crops: Crops) -> NDArray:
    """Return the indices of the tracked crops, sorted by track, then time, then path."""
    indices = np.flatnonzero(crops.tracks != UNKNOWN)
    indices = indices[np.argsort(crops.paths[indices], kind="stable")]
    return indices[np.lexsort([crops.times[indices], crops.tracks[indices]])]


def subsample_tracks(crops: Crops, max_crops_per_track: int) -> NDArray:
    """Return the sorted indices of all untracked crops and of up to `max_crops_per_track` evenly spaced per track."""
    indices = _sort_tracked_indices(crops)
    _, track_starts, track_lengths = np.unique(crops.tracks[indices], return_index=True, return_counts=True)
    offsets = np.arange(len(indices)) - np.repeat(track_starts, track_lengths)
    is_dropped = offsets * max_crops_per_track % np.repeat(track_lengths, track_lengths) >= max_crops_per_track
    return np.setdiff1d(np.arange(len(crops)), indices[is_dropped])


def segment_tracks(crops: Crops, embeddings: NDArray) -> NDArray:
    """Split tracks at the tracker's identity switches: low local minima of the similarity of adjacent windows.

    Args:
        crops: The N crops.
        embeddings: (N, D) embeddings, centered so that different identities have a cosine near 0.

    Returns:
        (N,) consecutive segment ids. Each untracked crop is a separate segment.
    """
    indices = _sort_tracked_indices(crops)
    track_ids = crops.tracks[indices]
    # Positions in `indices` whose predecessor is in the same track.
    interior_positions = np.flatnonzero(track_ids[1:] == track_ids[:-1]) + 1

    def compute_window_embeddings(positions: NDArray, offsets: range) -> NDArray:
        sums = np.zeros((len(positions), embeddings.shape[1]), np.float32)
        for offset in offsets:
            shifted_positions = (positions + offset).clip(0, len(indices) - 1)
            is_same_track = track_ids[shifted_positions] == track_ids[positions]
            sums += np.where(is_same_track[:, None], embeddings[indices[shifted_positions]], 0)
        return l2_normalize_inplace(sums)

    similarities = np.full(len(indices), np.inf)
    for positions in np.array_split(interior_positions, 1 + len(interior_positions) // _CHUNK_SIZE):
        preceding_windows = compute_window_embeddings(positions, range(-_WINDOW_SIZE, 0))
        following_windows = compute_window_embeddings(positions, range(_WINDOW_SIZE))
        similarities[positions] = (preceding_windows * following_windows).sum(axis=1)
    is_segment_start = np.isinf(similarities)
    if len(interior_positions):
        is_local_minimum = (similarities <= np.roll(similarities, 1)) & (similarities < np.roll(similarities, -1))
        threshold = _SWITCH_THRESHOLD * np.median(similarities[interior_positions])
        is_segment_start |= is_local_minimum & (similarities < threshold)
    segment_ids = len(crops) + np.arange(len(crops))
    segment_ids[indices] = np.cumsum(is_segment_start)
    return relabel_consecutive(segment_ids)


def separate_simultaneous_segments(
    labels: NDArray, embeddings: NDArray, stream_ids: NDArray, spans: NDArray
) -> NDArray:
    """Split clusters greedily until none contains two segments that overlap in time in one stream.

    A segment that starts exactly when another ends does not conflict with it: the tracker may have lost and
    reacquired one person.

    Args:
        labels: (M,) cluster labels of the segments, -1 for an outlier.
        embeddings: (M, D) unit embeddings.
        stream_ids: (M,) ids that are equal for the same camera and recording.
        spans: (M, 2) start and end times; NaN for an untracked crop.

    Returns:
        (M,) labels, in which new clusters are numbered after the existing ones.
    """
    start_times, end_times = spans.T

    def has_conflict(source_indices: NDArray, target_indices: NDArray) -> NDArray:
        source_starts = start_times[source_indices]
        target_starts = start_times[target_indices]
        overlaps = (source_starts < end_times[target_indices]) & (target_starts < end_times[source_indices])
        is_same_stream = stream_ids[source_indices] == stream_ids[target_indices]
        return is_same_stream & (overlaps | (source_starts == target_starts))

    order = np.lexsort([start_times, stream_ids, labels])
    sorted_labels = labels[order]
    conflicts_with_previous = has_conflict(order[:-1], order[1:]) & (np.diff(sorted_labels) == 0)
    new_labels = labels.copy()
    next_label = labels.max() + 1
    for label in np.setdiff1d(sorted_labels[1:][conflicts_with_previous], [-1]):
        member_indices = order[np.searchsorted(sorted_labels, label) : np.searchsorted(sorted_labels, label, "right")]
        centroid = embeddings[member_indices].mean(axis=0)
        groups: list[list[int]] = []
        for index in member_indices[np.argsort(-embeddings[member_indices] @ centroid)]:
            compatible_groups = [group for group in groups if not has_conflict(np.array(group), index).any()]
            if compatible_groups:
                best_group = max(compatible_groups, key=lambda group: (embeddings[group] @ embeddings[index]).mean())
                best_group.append(index)
            else:
                groups.append([index])
        for group in groups[1:]:
            new_labels[group] = next_label
            next_label += 1
    return new_labels
