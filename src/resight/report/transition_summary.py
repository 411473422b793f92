"""The parts of a transition time model that a report shows: curves of camera pairs, and clock errors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from resight.data.assemble import compute_natural_sort_key
from resight.spatiotemporal.model import POOLED_ROW_COUNT, TransitionTimeModel, compute_bin_edges

_MAX_CURVE_COUNT = 12
_CLOCK_ERROR_THRESHOLD_SECONDS = 300  # a smaller offset may be one-way traffic, so the curves do not correct it


@dataclass(frozen=True)
class TransitionCurve:
    """The evidence for a true match between two cameras, as a function of the time delta.

    Attributes:
        site: The site's name.
        source_camera: The name of the camera from which time deltas are measured.
        target_camera: The name of the other camera.
        time_deltas: (B,) seconds from source to target; negative if the target camera saw the person first.
        log_ratios: (B,) log likelihood ratios of one identity against any two crops.
    """

    site: str
    source_camera: str
    target_camera: str
    time_deltas: NDArray
    log_ratios: NDArray

    @property
    def peak_time_delta(self) -> float | None:
        """The time delta with the highest log ratio, or None if no log ratio is positive."""
        log_ratios = np.nan_to_num(self.log_ratios)
        return float(self.time_deltas[log_ratios.argmax()]) if (log_ratios > 0).any() else None


def extract_transition_curves(site_name: str, time_model: TransitionTimeModel) -> list[TransitionCurve]:
    """Return the curves of the camera pairs with the highest peaks, or none if the model's weight is 0."""
    if not time_model.weight:
        return []
    edges = compute_bin_edges(time_model.bin_seconds, time_model.log_bins, time_model.table.shape[1] // 2)
    bin_centers = (edges[1:] + edges[:-1]) / 2
    source_cameras, target_cameras = np.nonzero(np.triu(time_model.pair_indices, 1) >= POOLED_ROW_COUNT)
    time_scores = time_model.table[time_model.pair_indices[source_cameras, target_cameras]]
    log_ratios = (time_scores - time_model.missing_time_score) / time_model.weight
    offsets = time_model.clock_offsets
    small_offsets = np.where(np.abs(offsets) < _CLOCK_ERROR_THRESHOLD_SECONDS, offsets, 0)
    return [
        TransitionCurve(
            site=site_name,
            source_camera=time_model.camera_names[source_cameras[index]],
            target_camera=time_model.camera_names[target_cameras[index]],
            time_deltas=bin_centers + small_offsets[target_cameras[index]] - small_offsets[source_cameras[index]],
            log_ratios=log_ratios[index],
        )
        for index in np.argsort(-log_ratios.max(axis=1))[:_MAX_CURVE_COUNT]
    ]


def summarize_clock_errors(time_model: TransitionTimeModel) -> dict[str, list[float]]:
    """Map each camera name, in natural order, to its clock offset followed by the size of each step, in seconds."""
    step_cameras, _, step_corrections = time_model.clock_steps.T
    clock_errors = {
        name: [time_model.clock_offsets[camera], *np.diff(step_corrections[step_cameras == camera], prepend=0)]
        for camera, name in enumerate(time_model.camera_names)
    }
    return {name: clock_errors[name] for name in sorted(clock_errors, key=compute_natural_sort_key)}
