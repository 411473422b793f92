"""Visits: the unit in which transitions are counted, so that a long stay has no more weight than a short one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN, Crops


class Visits(NamedTuple):
    """V visits that cover M crops, sorted by label, recording, camera and time.

    Attributes:
        labels: (V,) cluster labels.
        recordings: (V,) recording ids.
        cameras: (V,) camera indices.
        times: (V,) mean time of each visit's crops, in seconds.
        crop_indices: (M,) indices of the crops that are in any visit, in visit order.
        visit_indices: (M,) visit index of each of those crops.
    """

    labels: NDArray
    recordings: NDArray
    cameras: NDArray
    times: NDArray
    crop_indices: NDArray
    visit_indices: NDArray


def has_camera_and_time(crops: Crops) -> NDArray:
    """Return (N,) booleans, true for the crops that have both a camera and a time."""
    return (crops.cameras != UNKNOWN) & ~np.isnan(crops.times)


def find_visits(crops: Crops, labels: NDArray, timeout_seconds: float = np.inf) -> Visits:
    """Group the crops of each cluster, recording and camera into visits.

    Args:
        crops: The N crops. Those without a camera or a time are in no visit.
        labels: (N,) cluster labels. Outliers, which are negative, are in no visit.
        timeout_seconds: An interval between consecutive crops that exceeds this many seconds starts a new visit.
    """
    crop_indices = np.flatnonzero((labels >= 0) & has_camera_and_time(crops))
    keys = np.stack([labels[crop_indices], crops.recordings[crop_indices], crops.cameras[crop_indices]])
    order = np.lexsort([crops.times[crop_indices], *keys[::-1]])
    crop_indices = crop_indices[order]
    keys = keys[:, order]
    times = crops.times[crop_indices]
    is_visit_start = np.ones(len(crop_indices), bool)
    is_visit_start[1:] = np.diff(keys).any(axis=0) | (np.diff(times) > timeout_seconds)
    visit_indices = np.cumsum(is_visit_start) - 1
    mean_times = np.bincount(visit_indices, times) / np.bincount(visit_indices)
    visit_labels, recordings, cameras = keys[:, is_visit_start]
    return Visits(visit_labels, recordings, cameras, mean_times, crop_indices, visit_indices)


def find_pairs_within_groups(*keys: NDArray, window_size: int) -> tuple[NDArray, NDArray]:
    """Return the indices (i, j), i < j <= i + `window_size`, at which all keys are equal, in O(N window_size).

    Args:
        *keys: (N,) arrays, sorted so that equal combinations are adjacent.
        window_size: The maximum distance between i and j.
    """
    stacked_keys = np.stack(keys)
    group_ids = np.zeros(stacked_keys.shape[1], int)
    group_ids[1:] = np.cumsum(np.diff(stacked_keys).any(axis=0))
    source_chunks = [np.zeros(0, int)]
    target_chunks = [np.zeros(0, int)]
    for offset in range(1, window_size + 1):
        source_indices = np.flatnonzero(group_ids[offset:] == group_ids[:-offset])
        if not len(source_indices):
            break
        source_chunks.append(source_indices)
        target_chunks.append(source_indices + offset)
    return np.concatenate(source_chunks), np.concatenate(target_chunks)
