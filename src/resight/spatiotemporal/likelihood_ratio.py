"""The default time model: the log likelihood ratio of a time delta for one identity against any two crops."""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import Crops
from resight.spatiotemporal.clock_offsets import estimate_clock_offsets
from resight.spatiotemporal.clock_steps import compute_step_corrections, detect_clock_steps
from resight.spatiotemporal.model import (
    BINS_PER_LOG_UNIT,
    POOLED_ROW_COUNT,
    TransitionTimeModel,
    build_pair_indices,
    compute_bin_edges,
    compute_time_bins,
)
from resight.spatiotemporal.visits import Visits, find_pairs_within_groups, find_visits, has_camera_and_time

VISIT_TIMEOUT_SECONDS = 30.0  # after a longer absence, a return to the same camera is a new visit
_BIN_SECONDS = 4.0
_RATIO_FLOOR = 0.02  # no time delta excludes a match, because clusters miss rare routes and late returns
_PRIOR_COUNT = 10.0  # the number of samples at which a camera pair's histogram outweighs the pooled histogram
_PRIOR_COUNT_PER_BIN = 0.3  # the same for a single bin
_PAIR_WINDOW_SIZE = 24  # pairs per crop within its cluster, which keeps the cost of large clusters linear
_ANCHOR_BUDGET = 8000  # background anchors over all camera pairs
_MIN_ANCHORS_PER_PAIR = 8
_EDGE_TOLERANCE_SECONDS = 1e-3  # so that rounding moves no background time delta across a bin edge


def smooth_histograms(counts: NDArray) -> NDArray:
    """Smooth each row of (rows, bins) `counts` with a Gaussian of one bin, which preserves its sum."""
    bin_indices = np.arange(counts.shape[1])
    kernel = np.exp(-0.5 * (bin_indices[:, None] - bin_indices) ** 2.0)
    return counts @ (kernel / kernel.sum(axis=1, keepdims=True))


def _normalize_histograms(counts: NDArray) -> NDArray:
    return counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-12)


def _compute_log_ratio(ratio: NDArray | float) -> NDArray:
    return np.log((ratio + _RATIO_FLOOR) / (1 + _RATIO_FLOOR))


def _compute_elapsed_times(times: NDArray, recordings: NDArray) -> NDArray:
    """Return each time relative to the earliest time in its recording."""
    start_times = np.full(recordings.max() + 1, np.inf)
    np.minimum.at(start_times, recordings, times)
    return times - start_times[recordings]


def _compute_background_counts(times: NDArray, cameras: NDArray, camera_pairs: NDArray, edges: NDArray) -> NDArray:
    """Return each camera pair's histogram of time deltas between any two crops, from evenly spaced anchor crops."""
    order = np.lexsort([times, cameras])
    times_by_camera = np.split(times[order], np.searchsorted(cameras[order], np.arange(1, cameras.max() + 1)))
    counts = np.zeros((len(camera_pairs), len(edges) - 1))
    for pair_index, (source_camera, target_camera) in enumerate(camera_pairs):
        max_anchor_count = max(_MIN_ANCHORS_PER_PAIR, _ANCHOR_BUDGET // len(camera_pairs))
        source_times = times_by_camera[source_camera]
        anchor_times = source_times[:: 1 + len(source_times) // max_anchor_count]
        cumulative_counts = np.searchsorted(times_by_camera[target_camera], edges[:, None] + anchor_times).sum(axis=1)
        counts[pair_index] = np.diff(cumulative_counts)
        if source_camera == target_camera:
            counts[pair_index, len(edges) // 2] -= len(anchor_times)  # an anchor forms no pair with itself
    return counts


def _estimate_clock_errors(visits: Visits, camera_count: int) -> tuple[NDArray, NDArray]:
    """Return the clock steps, and the clock offsets that remain after they are corrected."""
    clock_steps = detect_clock_steps(visits, camera_count)
    times = visits.times - compute_step_corrections(clock_steps, visits.cameras, visits.times)
    source_visits, target_visits = find_pairs_within_groups(
        visits.labels, visits.recordings, window_size=_PAIR_WINDOW_SIZE
    )
    time_deltas = times[target_visits] - times[source_visits]
    clock_offsets = estimate_clock_offsets(
        visits.cameras[source_visits], visits.cameras[target_visits], time_deltas, camera_count
    )
    return clock_steps, clock_offsets


def _find_positive_pairs(crops: Crops, labels: NDArray, visits: Visits) -> tuple[NDArray, NDArray, NDArray]:
    """Return the source indices, target indices and weights of crop pairs within one cluster and recording.

    The source has the lower camera index. The weights of all pairs between two visits sum to 1.
    """
    crop_indices = visits.crop_indices[
        np.lexsort([visits.crop_indices, crops.recordings[visits.crop_indices], labels[visits.crop_indices]])
    ]
    left_offsets, right_offsets = find_pairs_within_groups(
        labels[crop_indices], crops.recordings[crop_indices], window_size=_PAIR_WINDOW_SIZE
    )
    left_indices = crop_indices[left_offsets]
    right_indices = crop_indices[right_offsets]
    visit_by_crop = np.zeros(len(crops), int)
    visit_by_crop[visits.crop_indices] = visits.visit_indices
    is_reversed = visit_by_crop[left_indices] > visit_by_crop[right_indices]
    source_indices = np.where(is_reversed, right_indices, left_indices)
    target_indices = np.where(is_reversed, left_indices, right_indices)
    visit_pair_keys = visit_by_crop[source_indices] * len(crops) + visit_by_crop[target_indices]
    _, visit_pair_ids, pair_counts = np.unique(visit_pair_keys, return_inverse=True, return_counts=True)
    return source_indices, target_indices, 1 / pair_counts[visit_pair_ids]


def _estimate_recording_ratios(crops: Crops, visits: Visits) -> tuple[float, float]:
    """Return the likelihood ratios of a pair being in the same recording and in different recordings."""
    recording_fractions = _normalize_histograms(np.bincount(crops.recordings[has_camera_and_time(crops)]))
    background_probability = np.square(recording_fractions).sum()
    if background_probability == 1:
        return 1.0, 1.0
    source_visits, target_visits = find_pairs_within_groups(visits.labels, window_size=_PAIR_WINDOW_SIZE)
    same_recording_count = np.sum(visits.recordings[source_visits] == visits.recordings[target_visits])
    probability = (same_recording_count + _PRIOR_COUNT * background_probability) / (len(source_visits) + _PRIOR_COUNT)
    return probability / background_probability, (1 - probability) / (1 - background_probability)


def _estimate_bin_ratios(positive_counts: NDArray, background_counts: NDArray, is_same_camera: NDArray) -> NDArray:
    """Return the pooled rows of ratios, followed by each camera pair's row shrunk toward its pooled row.

    The same-camera rows of both (pairs, bins) histograms are symmetrized in place.
    """
    for counts in (positive_counts, background_counts):
        counts[is_same_camera] = (counts[is_same_camera] + counts[is_same_camera, ::-1]) / 2
    sample_counts = positive_counts.sum(axis=1, keepdims=True)
    expected_counts = smooth_histograms(_normalize_histograms(background_counts) * sample_counts)
    observed_counts = smooth_histograms(positive_counts)
    pooled_ratios = np.empty((POOLED_ROW_COUNT, observed_counts.shape[1]))
    for row_index, pair_mask in enumerate((~is_same_camera, is_same_camera)):
        observed = observed_counts[pair_mask].sum(axis=0)
        expected = expected_counts[pair_mask].sum(axis=0)
        pooled_ratios[row_index] = (observed + observed[::-1] + 1) / (expected + expected[::-1] + 1)
    prior_ratios = pooled_ratios[is_same_camera.astype(int)]
    prior_counts = _PRIOR_COUNT * _normalize_histograms(expected_counts)
    prior_counts += _PRIOR_COUNT_PER_BIN / np.maximum(prior_ratios, 1)
    pair_ratios = (observed_counts + prior_counts * prior_ratios) / (expected_counts + prior_counts)
    return np.concatenate([pooled_ratios, pair_ratios])


def fit_likelihood_ratio(crops: Crops, labels: NDArray, *, correct_clocks: bool = True) -> TransitionTimeModel:
    """Fit the log likelihood ratio, with weight 1. It replaces the histogram of Wu et al., 2021, eq. 5 and 6.

    Args:
        crops: The N crops. At least one must have a camera and a time.
        labels: (N,) cluster labels, negative for outliers.
        correct_clocks: Whether to estimate clock offsets and clock steps.
    """
    camera_count = len(crops.camera_names)
    visits = find_visits(crops, labels, VISIT_TIMEOUT_SECONDS)
    if correct_clocks:
        clock_steps, clock_offsets = _estimate_clock_errors(visits, camera_count)
    else:
        clock_steps = np.zeros((0, 3))
        clock_offsets = np.zeros(camera_count)
    step_corrections = compute_step_corrections(clock_steps, crops.cameras, crops.times)
    corrected_times = crops.times - clock_offsets[crops.cameras] - step_corrections

    source_indices, target_indices, weights = _find_positive_pairs(crops, labels, visits)
    pair_keys = crops.cameras[source_indices] * camera_count + crops.cameras[target_indices]
    unique_pair_keys, pair_ids = np.unique(pair_keys, return_inverse=True)
    camera_pairs = np.stack(np.divmod(unique_pair_keys, camera_count), axis=1)

    has_time = has_camera_and_time(crops)
    recordings = crops.recordings[has_time]
    elapsed_times = _compute_elapsed_times(corrected_times[has_time], recordings)
    bins_per_side = int(BINS_PER_LOG_UNIT * np.log1p(elapsed_times.max() / _BIN_SECONDS)) + 1
    edges = compute_bin_edges(_BIN_SECONDS, True, bins_per_side)
    # On this common axis, recordings are farther apart than the last bin edge, so no pair across them is counted.
    separated_times = elapsed_times + recordings * 3 * edges[-1]
    background_counts = _compute_background_counts(
        separated_times, crops.cameras[has_time], camera_pairs, edges - _EDGE_TOLERANCE_SECONDS
    )

    time_deltas = corrected_times[target_indices] - corrected_times[source_indices]
    positive_counts = np.zeros_like(background_counts)
    np.add.at(positive_counts, (pair_ids, compute_time_bins(time_deltas, _BIN_SECONDS, True, bins_per_side)), weights)
    bin_ratios = _estimate_bin_ratios(positive_counts, background_counts, camera_pairs[:, 0] == camera_pairs[:, 1])
    same_recording_ratio, cross_recording_ratio = _estimate_recording_ratios(crops, visits)
    return TransitionTimeModel(
        camera_names=crops.camera_names,
        clock_offsets=clock_offsets,
        clock_steps=clock_steps,
        recording=crops.get_recording_name(recordings[0]) if len(clock_steps) else "",
        pair_indices=build_pair_indices(unique_pair_keys, camera_count),
        table=_compute_log_ratio(same_recording_ratio * bin_ratios).astype(np.float32),
        bin_seconds=_BIN_SECONDS,
        log_bins=True,
        cross_recording_score=float(_compute_log_ratio(cross_recording_ratio)),
    )
