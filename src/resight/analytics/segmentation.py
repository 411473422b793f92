"""Segmentation of sightings into visits, and of visits into sessions.

A visit is one person's continuous presence at one camera. A session is their continuous presence at the site. Both lie
on one timeline: a set of comparable times, which share a site, a recording, and whether they have dates.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from resight.gallery import UNIX_TIME_THRESHOLD

TIMELINE_COLUMNS = ["site", "recording", "has_dates"]
_PERSON_KEYS = ["timeline", "person"]
_VISIT_KEYS = [*_PERSON_KEYS, "camera"]
_MAX_TRACK_GAP_SECONDS = 3600  # a longer gap is a tracker that restarted and used an id again
_MIN_ABSENCE_SECONDS = 5  # overlapping cameras sample a person alternately, which is no departure


def normalize_sightings(table: pd.DataFrame, clock_offsets: Mapping[str, float]) -> pd.DataFrame:
    """Return the rows that have a person, with every optional column, corrected times and a `timeline` code."""
    table = table[table["person"].notna()].reset_index(drop=True)
    names = table.reindex(columns=["site", "recording", "camera", "track"]).astype("str").fillna("")
    times = table.reindex(columns=["time"])["time"].astype(float)
    times -= names["camera"].map(dict(clock_offsets)).astype(float).fillna(0)
    sightings = names.assign(
        person=table["person"].infer_objects(), start=times, end=times, has_dates=times >= UNIX_TIME_THRESHOLD
    )
    return sightings.assign(timeline=sightings.groupby(TIMELINE_COLUMNS).ngroup())


def compute_previous_ends(intervals: pd.DataFrame, keys: list[str]) -> pd.Series:
    """Return the latest `end` among the preceding rows with the same `keys`; NaN for the first such row."""
    group_ids = intervals.groupby(keys).ngroup()
    return intervals["end"].groupby(group_ids).cummax().groupby(group_ids).shift()


def _collapse_runs(intervals: pd.DataFrame, is_run_start: NDArray) -> pd.DataFrame:
    """Return the first row of each run of consecutive rows, with the run's latest `end`."""
    ends = np.maximum.reduceat(intervals["end"].to_numpy(), np.flatnonzero(is_run_start))
    return intervals[is_run_start].assign(end=ends).reset_index(drop=True)


def merge_intervals(intervals: pd.DataFrame, keys: list[str], max_gap_seconds: float) -> pd.DataFrame:
    """Merge the intervals that have the same `keys` and are at most `max_gap_seconds` apart."""
    intervals = intervals.sort_values([*keys, "start"])
    gaps = intervals["start"] - compute_previous_ends(intervals, keys)
    return _collapse_runs(intervals, ~(gaps <= max_gap_seconds).to_numpy())


def segment_visits(sightings: pd.DataFrame, timeout_seconds: float) -> pd.DataFrame:
    """Return the visits of the sightings that have a time, sorted by timeline, person and start.

    A track covers the time between its sightings. A visit ends at a gap of more than `timeout_seconds`, or at a gap of
    more than 5 seconds in which another camera saw the person.
    """
    sightings = sightings[sightings["start"].notna()]
    is_tracked = sightings["track"] != ""
    tracks = merge_intervals(sightings[is_tracked], [*_VISIT_KEYS, "track"], _MAX_TRACK_GAP_SECONDS)
    intervals = pd.concat([tracks, sightings[~is_tracked]], ignore_index=True).drop(columns="track")
    intervals = intervals.sort_values([*_PERSON_KEYS, "start", "end", "camera"])

    previous_ends = compute_previous_ends(intervals, _VISIT_KEYS)
    gaps = intervals["start"] - previous_ends
    was_seen_elsewhere = compute_previous_ends(intervals, _PERSON_KEYS) > previous_ends
    has_departed = was_seen_elsewhere & (gaps > _MIN_ABSENCE_SECONDS)
    is_visit_start = has_departed | ~(gaps <= timeout_seconds)
    intervals = intervals.sort_values(_VISIT_KEYS, kind="stable")
    visits = _collapse_runs(intervals, is_visit_start[intervals.index].to_numpy())
    return visits.sort_values([*_PERSON_KEYS, "start", "end", "camera"], ignore_index=True)


def assign_sessions(visits: pd.DataFrame, timeout_seconds: float) -> pd.Series:
    """Return the session index of each row of `segment_visits`. A gap of more than `timeout_seconds` starts one."""
    gaps = visits["start"] - compute_previous_ends(visits, _PERSON_KEYS)
    return (~(gaps <= timeout_seconds)).cumsum() - 1


def aggregate_sessions(visits: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each `session` of `visits`, with its `entry_camera` and `exit_camera`."""
    last_visits = visits.loc[visits.groupby("session")["end"].idxmax()]
    sessions = visits.drop_duplicates("session").rename(columns={"camera": "entry_camera"})
    sessions = sessions.assign(end=last_visits["end"].to_numpy(), exit_camera=last_visits["camera"].to_numpy())
    return sessions.reset_index(drop=True)


def find_untimed_visits(sightings: pd.DataFrame) -> pd.DataFrame:
    """Return one visit without times for each person, camera and recording of which no sighting has a time."""
    keys = ["site", "recording", "person", "camera"]
    has_any_time = sightings.groupby(keys)["start"].transform("count") > 0
    return sightings[~has_any_time].drop_duplicates(keys).drop(columns="track")
