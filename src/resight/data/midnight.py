"""Correction of times of day, which restart at midnight, so that they keep increasing."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.data.crops import Crops

logger = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
_HALF_DAY_SECONDS = _DAY_SECONDS // 2
_MAX_SHORT_INTERVAL_SECONDS = 6 * 3600
_MAX_REORDERING_SECONDS = 600  # A tracker may write each track when it ends, so rows are only roughly chronological.


def unwrap_times_of_day(crops: Crops) -> Crops:
    """Return `crops`, whose times have no date, with 86,400 seconds added for each midnight that a recording passed.

    A warning reports each recording whose times are changed, and each whose days cannot be determined.
    """
    table = pd.DataFrame({"time": crops.times, "camera": crops.cameras, "recording": crops.recordings}).dropna()
    times = crops.times.copy()
    for _, recording in table.groupby("recording"):
        day_indices = _infer_day_indices(recording["time"], recording["camera"])
        if day_indices is None:
            logger.warning(
                "%s: the times have no date and jump by more than 12 hours, so they may pass midnight. "
                "They are read as one day. If they span several days, add a date to each time.",
                crops.source,
            )
        elif day_indices.any():
            times[recording.index] += day_indices * _DAY_SECONDS
            logger.warning(
                "%s: the times have no date and pass midnight, so %d of them are assigned to a later day. "
                "If that is incorrect, add a date to each time.",
                crops.source,
                np.count_nonzero(day_indices),
            )
    return replace(crops, times=times)


def _infer_day_indices(times: pd.Series, cameras: pd.Series) -> NDArray | None:
    """Return the zero-based day of each row of one recording, or None if it is ambiguous."""
    steps = times.groupby(cameras).diff()
    is_rollover = steps < -_HALF_DAY_SECONDS
    has_forward_jump = (steps > _HALF_DAY_SECONDS).any()
    is_chronological = not has_forward_jump and not (steps[~is_rollover] < -_MAX_REORDERING_SECONDS).any()

    gap_seconds, is_before_gap = _find_largest_gap(times)
    is_short_recording = gap_seconds >= _DAY_SECONDS - _MAX_SHORT_INTERVAL_SECONDS
    if is_short_recording or (gap_seconds > _HALF_DAY_SECONDS and is_rollover.any() and is_chronological):
        return is_before_gap.astype(int)
    if not is_rollover.any():
        return None if gap_seconds > _HALF_DAY_SECONDS else np.zeros(len(times), int)

    # A step from 22:00 to 08:00 is either a night or a second pass over the same day, such as another split.
    if not is_chronological or (steps[is_rollover] + _DAY_SECONDS > _MAX_SHORT_INTERVAL_SECONDS).any():
        return None
    start_times = times.groupby(cameras).transform("first")
    start_gap_seconds, starts_before_gap = _find_largest_gap(start_times)
    day_indices = is_rollover.groupby(cameras).cumsum().to_numpy()
    if start_gap_seconds > _HALF_DAY_SECONDS:
        return day_indices + starts_before_gap
    return day_indices if np.ptp(start_times) <= _HALF_DAY_SECONDS else None


def _find_largest_gap(times: pd.Series) -> tuple[float, NDArray]:
    """Return the length in seconds of the largest gap between sorted `times`, and a mask of the times before it."""
    sorted_times = np.sort(times)
    gaps = np.diff(sorted_times, prepend=sorted_times[0])
    return float(gaps.max()), times.to_numpy() < sorted_times[gaps.argmax()]
