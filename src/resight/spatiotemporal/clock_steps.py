"""Detecting steps in camera clocks, as when a recorder restarts or drops frames. Drift becomes a series of steps.

Cameras are aligned one at a time against those already aligned. A camera's visits are processed in windows, and a
window gets a new correction if that makes its time deltas much more likely under the distribution of the earlier ones.
"""

import math

import numpy as np
from numpy.typing import NDArray

from resight.spatiotemporal.visits import Visits, find_pairs_within_groups

_MIN_WINDOW_SIZE = 24  # visits
_MAX_WINDOW_COUNT = 64
_MAX_VISITS_PER_CAMERA = 4000  # more are subsampled
_PAIR_WINDOW_SIZE = 8  # the number of following visits in a cluster that each visit is paired with
_MAX_MODE_CANDIDATES = 48  # corrections that would move one of the window's time deltas onto the mode
_OFFSET_CANDIDATES = np.array([0, -2, 2, -4, 4, -7, 7, -10, 10, -15, 15])  # seconds from the current correction
_MIN_BANDWIDTH_SECONDS = 4.0
_MAX_BANDWIDTH_SECONDS = 1000.0
_NEIGHBOR_FRACTION = 0.04  # of a camera pair's time deltas, for the k-NN density estimate
_MIN_GAIN = 0.4  # nats per visit


def compute_step_corrections(clock_steps: NDArray, cameras: NDArray, times: NDArray) -> NDArray:
    """Return the (N,) seconds to subtract from `times`.

    Args:
        clock_steps: (S, 3) rows of camera index, time, and the total correction from that time on. The rows of each
            camera are in time order.
        cameras: (N,) camera indices.
        times: (N,) seconds.
    """
    corrections = np.zeros(len(times))
    for camera in np.unique(clock_steps[:, 0]):
        _, step_times, step_corrections = clock_steps[clock_steps[:, 0] == camera].T
        camera_mask = cameras == camera
        step_counts = np.searchsorted(step_times, times[camera_mask], "right")
        corrections[camera_mask] = np.append(0, step_corrections)[step_counts]
    return corrections


def _estimate_log_density(sorted_samples: NDArray, time_deltas: NDArray) -> NDArray:
    """Return a k-NN estimate of the log density of `sorted_samples` at `time_deltas`, up to a constant."""
    k = max(2, round(_NEIGHBOR_FRACTION * len(sorted_samples)))
    padded_samples = np.pad(sorted_samples, k, constant_values=(-np.inf, np.inf))
    insert_indices = np.searchsorted(sorted_samples, time_deltas)
    left_distances = time_deltas - padded_samples[insert_indices]
    right_distances = padded_samples[insert_indices + 2 * k - 1] - time_deltas
    bandwidths = np.minimum(left_distances, right_distances)
    return -np.log(bandwidths.clip(_MIN_BANDWIDTH_SECONDS, _MAX_BANDWIDTH_SECONDS))


def _propose_corrections(
    time_deltas: NDArray, reference_cameras: NDArray, samples_by_camera: dict[int, NDArray], current_correction: float
) -> NDArray:
    """Return the candidate corrections for one window of pairs. The first candidate is `current_correction`."""
    mode_by_camera = {
        camera: samples[_estimate_log_density(samples, samples).argmax()]
        for camera, samples in samples_by_camera.items()
        if len(samples)
    }
    stride = math.ceil(len(time_deltas) / _MAX_MODE_CANDIDATES)
    mode_candidates = [
        time_delta - mode_by_camera[camera]
        for time_delta, camera in zip(time_deltas[::stride], reference_cameras[::stride], strict=True)
        if camera in mode_by_camera
    ]
    return np.append(current_correction + _OFFSET_CANDIDATES, mode_candidates)


def _detect_change_points(
    times: NDArray, time_deltas: NDArray, reference_cameras: NDArray, visit_ids: NDArray
) -> list[tuple[float, float]]:
    """Return the (time, correction) steps of one camera, from M pairs of its visits with visits to aligned cameras.

    Args:
        times: (M,) ascending times of the visits to this camera.
        time_deltas: (M,) those times minus the corrected times of the paired visits.
        reference_cameras: (M,) cameras of the paired visits.
        visit_ids: (M,) ascending ids of the visits to this camera.
    """
    _, visit_starts, visit_indices, pair_counts = np.unique(
        visit_ids, return_index=True, return_inverse=True, return_counts=True
    )
    window_size = max(_MIN_WINDOW_SIZE, math.ceil(len(visit_starts) / _MAX_WINDOW_COUNT))
    weights = 1 / pair_counts[visit_indices]
    window_edges = np.append(visit_starts[: len(visit_starts) - window_size // 2 : window_size], len(time_deltas))
    corrections = np.zeros(len(time_deltas))
    change_points: list[tuple[float, float]] = []
    for previous_start, start, stop in zip(window_edges, window_edges[1:], window_edges[2:], strict=False):
        window = slice(start, stop)
        # A step that this window reveals may lie in the previous window, so both are scored.
        search_range = slice(previous_start, stop)
        earlier_deltas = time_deltas[:start] - corrections[:start]
        samples_by_camera = {
            camera: np.sort(earlier_deltas[reference_cameras[:start] == camera])
            for camera in set(reference_cameras[search_range])
        }
        candidates = _propose_corrections(
            time_deltas[window], reference_cameras[window], samples_by_camera, corrections[start]
        )
        log_densities = np.empty((stop - previous_start, len(candidates)))
        for camera, samples in samples_by_camera.items():
            camera_mask = reference_cameras[search_range] == camera
            corrected_deltas = time_deltas[search_range][camera_mask, None] - candidates
            log_densities[camera_mask] = _estimate_log_density(samples, corrected_deltas)
        scores = weights[search_range, None] * log_densities
        gains = scores - scores[:, :1]
        window_gains = gains[start - previous_start :].sum(axis=0)
        best_index = window_gains.argmax()
        last_step_time = change_points[-1][0] if change_points else times[0]
        is_after_last_step = times[search_range] > last_step_time
        if window_gains[best_index] > _MIN_GAIN * window_size and is_after_last_step.any():
            suffix_gains = np.cumsum(gains[::-1, best_index])[::-1]
            pair_index = previous_start + np.where(is_after_last_step, suffix_gains, -np.inf).argmax()
            step_index = visit_starts[visit_indices[pair_index]]
            corrections[step_index:] = candidates[best_index]
            step_time = (times[step_index - 1] + times[step_index]) / 2
            change_points.append((step_time, candidates[best_index]))
    return change_points


def _pair_visits_by_camera(visits: Visits, camera_count: int) -> tuple[list[NDArray], list[NDArray]]:
    """Return for each camera its visit indices in time order, and their paired visits to other cameras."""
    source_visits, target_visits = find_pairs_within_groups(visits.labels, window_size=_PAIR_WINDOW_SIZE)
    is_cross_camera = visits.cameras[source_visits] != visits.cameras[target_visits]
    local_visits = np.append(source_visits[is_cross_camera], target_visits[is_cross_camera])
    paired_visits = np.append(target_visits[is_cross_camera], source_visits[is_cross_camera])
    local_cameras = visits.cameras[local_visits]
    order = np.lexsort([visits.times[paired_visits], local_visits, visits.times[local_visits], local_cameras])
    boundaries = np.cumsum(np.bincount(local_cameras, minlength=camera_count))[:-1]
    return np.split(local_visits[order], boundaries), np.split(paired_visits[order], boundaries)


def detect_clock_steps(visits: Visits, camera_count: int) -> NDArray:
    """Return the (S, 3) clock steps, in the format of `compute_step_corrections`.

    There are none if the visits span several recordings, because a time then identifies no single instant.
    """
    clock_steps = np.zeros((0, 3))
    if len(np.unique(visits.recordings)) != 1:
        return clock_steps
    local_visits_by_camera, paired_visits_by_camera = _pair_visits_by_camera(visits, camera_count)
    corrected_times = visits.times.copy()
    is_aligned = np.zeros(camera_count, bool)
    aligned_pair_counts = np.zeros(camera_count, int)  # each remaining camera's pairs with aligned cameras
    camera = np.argmax([len(local_visits) for local_visits in local_visits_by_camera])
    while True:
        is_aligned[camera] = True
        aligned_pair_counts += np.bincount(visits.cameras[paired_visits_by_camera[camera]], minlength=camera_count)
        aligned_pair_counts[is_aligned] = 0
        camera = aligned_pair_counts.argmax()
        if aligned_pair_counts[camera] < 2 * _MIN_WINDOW_SIZE:
            return clock_steps

        has_reference = is_aligned[visits.cameras[paired_visits_by_camera[camera]]]
        local_visits = local_visits_by_camera[camera][has_reference]
        reference_visits = paired_visits_by_camera[camera][has_reference]
        visit_ids = np.cumsum(np.diff(local_visits, prepend=-1) != 0)
        is_sampled = visit_ids % (1 + visit_ids[-1] // _MAX_VISITS_PER_CAMERA) == 0
        reference_visits = reference_visits[is_sampled]
        times = corrected_times[local_visits[is_sampled]]
        change_points = _detect_change_points(
            times, times - corrected_times[reference_visits], visits.cameras[reference_visits], visit_ids[is_sampled]
        )
        camera_steps = np.reshape([(camera, *change_point) for change_point in change_points], (-1, 3))
        corrected_times -= compute_step_corrections(camera_steps, visits.cameras, corrected_times)
        clock_steps = np.vstack([clock_steps, camera_steps])
