"""The number of people present over time. Intervals are closed, so a single sighting counts."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.analytics.segmentation import merge_intervals

_DAY_SECONDS = 86_400
_BIN_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_MAX_BINS_PER_TIMELINE = 240
_MAX_TOTAL_BINS = 24_000


def count_concurrent_intervals(intervals: pd.DataFrame, keys: list[str]) -> NDArray:
    """Return, for each interval, the number of intervals with the same `keys` that contain its start."""
    # Complex numbers sort by their real part first, which keeps the search within a group.
    group_ids = intervals.groupby(keys).ngroup().to_numpy()
    starts = group_ids + 1j * intervals["start"].to_numpy()
    ends = group_ids + 1j * intervals["end"].to_numpy()
    return _count_containing(starts, ends, starts)


def _count_containing(starts: NDArray, ends: NDArray, times: NDArray) -> NDArray:
    return np.searchsorted(np.sort(starts), times, "right") - np.searchsorted(np.sort(ends), times, "left")


def _compute_bin_peaks(spans: NDArray, bin_starts: NDArray) -> list[int]:
    """Return the most (M, 2) `spans` that overlap within each bin. A peak is at the start of a bin or of a span."""
    starts, ends = spans.T
    peaks = _count_containing(starts, ends, bin_starts)
    bin_indices = np.searchsorted(bin_starts, starts, "right") - 1
    np.maximum.at(peaks, bin_indices, _count_containing(starts, ends, starts))
    return peaks.tolist()


def select_bin_seconds(duration_seconds: float, max_bin_count: int) -> int:
    """Return the shortest round number of seconds that divides the duration into at most `max_bin_count` bins."""
    min_seconds = duration_seconds / max_bin_count
    whole_days = _DAY_SECONDS * math.ceil(min_seconds / _DAY_SECONDS)
    return next((seconds for seconds in _BIN_SECONDS if seconds >= min_seconds), whole_days)


def summarize_occupancy(visits: pd.DataFrame, sessions: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each timeline's peak counts by bin: `on_site` from sessions, and `in_view` of any camera from visits."""
    views = merge_intervals(visits, ["timeline", "person"], 0)
    view_spans = views[["start", "end"]].to_numpy()
    view_indices = views.groupby("timeline").indices
    session_spans = sessions[["start", "end"]].to_numpy()
    sessions_by_timeline = sessions.groupby("timeline")
    timelines = sessions_by_timeline.agg(
        site=("site", "first"),
        recording=("recording", "first"),
        has_dates=("has_dates", "first"),
        start=("start", "min"),
        end=("end", "max"),
        unique_visitors=("person", "nunique"),
    ).to_dict("index")
    max_bin_count = min(_MAX_BINS_PER_TIMELINE, 1 + _MAX_TOTAL_BINS // max(1, len(timelines)))
    for code, timeline in timelines.items():
        bin_seconds = select_bin_seconds(timeline["end"] - timeline["start"], max_bin_count)
        bin_starts = bin_seconds * np.arange(timeline["start"] // bin_seconds, timeline["end"] // bin_seconds + 1)
        timeline["bin_start"] = float(bin_starts[0])
        timeline["bin_s"] = bin_seconds
        timeline["on_site"] = _compute_bin_peaks(session_spans[sessions_by_timeline.indices[code]], bin_starts)
        timeline["in_view"] = _compute_bin_peaks(view_spans[view_indices[code]], bin_starts)
    return list(timelines.values())
