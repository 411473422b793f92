"""Times without the cameras' clock errors, for showing a person's route."""

import numpy as np
from numpy.typing import NDArray

from resight.association.tracklets import Tracklets
from resight.data.crops import Crops
from resight.spatiotemporal.likelihood_ratio import fit_likelihood_ratio
from resight.spatiotemporal.model import TransitionTimeModel
from resight.spatiotemporal.visits import has_camera_and_time

_MIN_TRACKLETS_TO_FIT_CLOCKS = 50
_MIN_CLOCK_ERROR_SECONDS = 300.0  # a smaller estimate may be the walking time of one-way traffic
_MAX_TRANSITION_SECONDS = 120.0
_MIN_GAINED_TRANSITION_COUNT = 5
_MIN_GAINED_TRANSITION_FRACTION = 0.1  # of a camera's tracklets


def _count_transitions(crops: Crops, labels: NDArray, times: NDArray) -> NDArray:
    """Return, for each camera, how often a person is in it and in another camera shortly before or after."""
    order = np.lexsort([times, crops.recordings, labels])
    is_transition = (np.diff(labels[order]) == 0) & (np.diff(crops.recordings[order]) == 0)
    is_transition &= (np.diff(crops.cameras[order]) != 0) & (np.diff(times[order]) <= _MAX_TRANSITION_SECONDS)
    cameras = np.append(crops.cameras[order[:-1]][is_transition], crops.cameras[order[1:]][is_transition])
    return np.bincount(cameras, minlength=len(crops.camera_names))


def correct_times(
    crops: Crops, tracklets: Tracklets, labels: NDArray, time_model: TransitionTimeModel | None
) -> NDArray:
    """Return (N,) times on the clock of the median camera.

    An estimate exists even for cameras that nobody walks between. It is therefore applied only if it brings clearly
    more of a camera's tracklets close to one of the same person elsewhere.

    Args:
        crops: The N crops of one site.
        tracklets: Their tracklets.
        labels: (N,) their people, numbered from 0.
        time_model: A trained model's clocks, which apply if there are too few tracklets to fit any.
    """
    if has_camera_and_time(tracklets.crops).sum() >= _MIN_TRACKLETS_TO_FIT_CLOCKS:
        time_model = fit_likelihood_ratio(crops, labels)
    if time_model is None:
        return crops.times
    errors = crops.times - time_model.build_time_table(crops).corrected_times
    indices = np.unique(tracklets.tracklet_indices, return_index=True)[1]  # one crop of each tracklet
    indices = indices[~np.isnan(errors[indices])]
    if not len(indices):
        return crops.times
    sample = crops.take(indices)
    camera_errors = [np.median(errors[indices][sample.cameras == camera]) for camera in np.unique(sample.cameras)]
    errors -= np.quantile(camera_errors, 0.5, method="lower")
    corrected_counts = _count_transitions(sample, labels[indices], sample.times - errors[indices])
    gained_counts = corrected_counts - _count_transitions(sample, labels[indices], sample.times)
    tracklet_counts = np.bincount(sample.cameras, minlength=len(gained_counts))
    min_counts = np.maximum(_MIN_GAINED_TRANSITION_COUNT, _MIN_GAINED_TRANSITION_FRACTION * tracklet_counts)
    is_corrected = (gained_counts >= min_counts)[crops.cameras] & (np.abs(errors) >= _MIN_CLOCK_ERROR_SECONDS)
    return crops.times - np.where(is_corrected, errors, 0)
