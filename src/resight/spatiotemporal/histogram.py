"""The time model of MGH (Wu et al., 2021, eq. 4 to 6): a smoothed histogram for each directed camera pair."""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.spatiotemporal.model import (
    POOLED_ROW_COUNT,
    SIGMOID_SLOPE,
    TransitionTimeModel,
    build_pair_indices,
    compute_time_bins,
)
from resight.spatiotemporal.visits import find_pairs_within_groups, find_visits

_BIN_SECONDS = 4.0  # 100 frames at 25 frames per second
_SMOOTHING_SIGMA_BINS = 50
_SMOOTHING_RADIUS_SIGMAS = 3
_MAX_BINS_PER_SIDE = 22_000  # about one day; longer time deltas have probability 0


def _collect_transitions(crops: Crops, labels: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the camera pair key, time delta and weight of each histogram sample."""
    camera_count = len(crops.camera_names)
    visits = find_visits(crops, labels)
    source_visits, target_visits = find_pairs_within_groups(visits.labels, visits.recordings, window_size=camera_count)
    cross_camera_keys = visits.cameras[source_visits] * camera_count + visits.cameras[target_visits]
    cross_camera_deltas = visits.times[target_visits] - visits.times[source_visits]

    # Within one camera, each crop of a visit with n > 1 crops counts n times, at its offset from the visit's start.
    visit_sizes = np.bincount(visits.visit_indices)[visits.visit_indices]
    crop_times = crops.times[visits.crop_indices]
    same_camera_keys = crops.cameras[visits.crop_indices] * (camera_count + 1)
    same_camera_deltas = crop_times - crop_times[np.searchsorted(visits.visit_indices, visits.visit_indices)]
    return (
        np.concatenate([cross_camera_keys, same_camera_keys]),
        np.concatenate([cross_camera_deltas, same_camera_deltas]),
        np.concatenate([np.ones(len(source_visits)), np.where(visit_sizes > 1, visit_sizes, 0)]),
    )


def fit_histogram(crops: Crops, labels: NDArray) -> TransitionTimeModel:
    """Fit the paper's time model. Its table holds the log of the time factor of eq. 4, so the joint score is log J.

    Eq. 5 and 6 count undirected image pairs without smoothing. This follows the authors' code instead: it counts
    directed pairs of visits and smooths the histograms with a Gaussian.

    Args:
        crops: The N crops, with cameras and times.
        labels: (N,) cluster labels, negative for outliers.
    """
    from scipy.ndimage import gaussian_filter1d

    camera_count = len(crops.camera_names)
    pair_keys, time_deltas, weights = _collect_transitions(crops, labels)
    unique_pair_keys, pair_ids = np.unique(pair_keys, return_inverse=True)
    padding_bins = _SMOOTHING_RADIUS_SIGMAS * _SMOOTHING_SIGMA_BINS + 2
    bins_per_side = min(_MAX_BINS_PER_SIDE, int(np.abs(time_deltas).max(initial=0) / _BIN_SECONDS) + padding_bins)
    bin_indices = compute_time_bins(time_deltas, _BIN_SECONDS, False, bins_per_side)
    counts = np.zeros((len(unique_pair_keys) + POOLED_ROW_COUNT, 2 * bins_per_side))
    np.add.at(counts, (pair_ids + POOLED_ROW_COUNT, bin_indices), weights)
    counts[:, [0, -1]] = 0

    # Each half of a row is one direction, which is smoothed and normalized separately.
    directed_counts = gaussian_filter1d(
        counts.reshape(-1, bins_per_side), _SMOOTHING_SIGMA_BINS, truncate=_SMOOTHING_RADIUS_SIGMAS, mode="constant"
    )
    probabilities = (directed_counts / (directed_counts.sum(axis=1, keepdims=True) + 1e-7)).reshape(counts.shape)
    probabilities[:, [0, -1]] = 0

    pair_indices = build_pair_indices(unique_pair_keys, camera_count)
    same_camera_indices = np.diagonal(pair_indices)
    probabilities[same_camera_indices, :bins_per_side] = probabilities[same_camera_indices, bins_per_side:][:, ::-1]
    table = -np.log1p(2 * np.exp(-SIGMOID_SLOPE * probabilities))
    zero_probability_score = -np.log(3)
    return TransitionTimeModel(
        camera_names=crops.camera_names,
        clock_offsets=np.zeros(camera_count),
        pair_indices=pair_indices,
        table=table.astype(np.float32),
        bin_seconds=_BIN_SECONDS,
        log_bins=False,
        cross_recording_score=zero_probability_score,
        missing_time_score=zero_probability_score,
    )
