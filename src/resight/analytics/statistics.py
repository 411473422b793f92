"""The visit statistics of a table of sightings."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from resight.analytics import segmentation
from resight.analytics.occupancy import count_concurrent_intervals, summarize_occupancy
from resight.analytics.transitions import find_suspected_clock_offsets, find_transitions
from resight.data.assemble import compute_natural_sort_key
from resight.errors import ParameterError, format_suggestion

_CAMERA_KEYS = ["site", "camera"]
_ROUTE_KEYS = ["site", "source", "target"]
_NO_DURATIONS = {"count": 0, "mean_s": None, "median_s": None, "p90_s": None, "max_s": None}
_MAX_CLOCK_OFFSET_SECONDS = 1e10


class VisitAnalysis(NamedTuple):
    """The visits, sessions and statistics of a table of sightings.

    Attributes:
        visits: `person`, `camera`, `start`, `end` and `duration_s`, followed by `site` and `recording` if there are
            several. The times are NaN for a visit that has none.
        sessions: `person`, `site`, `recording`, `has_dates`, `start`, `end`, `duration_s`, `entry_camera` and
            `exit_camera`.
        statistics: JSON-serializable values, which docs/visits.md describes.
    """

    visits: pd.DataFrame
    sessions: pd.DataFrame
    statistics: dict[str, Any]


def _summarize_durations_by_group(table: pd.DataFrame, keys: list[str]) -> dict[Any, dict[str, Any]]:
    groups = table.dropna(subset="duration_s").groupby(keys)["duration_s"]
    summaries = groups.agg(count="count", mean_s="mean", median_s="median", max_s="max")
    return summaries.assign(p90_s=groups.quantile(0.9))[list(_NO_DURATIONS)].round(3).to_dict("index")


def _summarize_durations(table: pd.DataFrame) -> dict[str, Any]:
    return _summarize_durations_by_group(table.assign(group=0), ["group"]).get(0, dict(_NO_DURATIONS))


def _summarize_cameras(visits: pd.DataFrame, sessions: pd.DataFrame) -> list[dict[str, Any]]:
    timed_visits = visits.dropna(subset="start")
    occupancies = timed_visits.assign(count=count_concurrent_intervals(timed_visits, ["timeline", "camera"]))
    peaks = occupancies.groupby(_CAMERA_KEYS)["count"].max().to_dict()
    entry_counts = sessions.groupby(["site", "entry_camera"]).size().to_dict()
    exit_counts = sessions.groupby(["site", "exit_camera"]).size().to_dict()
    durations = _summarize_durations_by_group(visits, _CAMERA_KEYS)
    counts = visits.groupby(_CAMERA_KEYS)["person"].agg(unique_visitors="nunique", visits="size").to_dict("index")
    return [
        {
            **dict(zip(_CAMERA_KEYS, key, strict=True)),
            **counts[key],
            "entries": entry_counts.get(key, 0),
            "exits": exit_counts.get(key, 0),
            "peak_occupancy": peaks.get(key),
            "duration": durations.get(key, dict(_NO_DURATIONS)),
        }
        for key in sorted(counts, key=lambda key: [compute_natural_sort_key(name) for name in key])
    ]


def _summarize_routes(transitions: pd.DataFrame) -> list[dict[str, Any]]:
    transitions = transitions[transitions["is_within_session"]]
    transitions = transitions.assign(duration_s=transitions["gap_s"].clip(lower=0), overlaps=transitions["gap_s"] <= 0)
    durations = _summarize_durations_by_group(transitions, _ROUTE_KEYS)
    counts = transitions.groupby(_ROUTE_KEYS).agg(
        transitions=("person", "size"), unique_visitors=("person", "nunique"), overlapping=("overlaps", "sum")
    )
    counts = counts.sort_values("transitions", ascending=False, kind="stable")
    return [
        {**dict(zip(_ROUTE_KEYS, key, strict=True)), **route_counts, "transit": durations[key]}
        for key, route_counts in counts.to_dict("index").items()
    ]


def _summarize_days(sessions: pd.DataFrame) -> list[dict[str, Any]]:
    """Count each session that has a date on the UTC day on which it starts."""
    sessions = sessions[sessions["has_dates"]].sort_values("start")
    dates = sessions["start"].to_numpy().astype("int64").astype("datetime64[s]").astype("datetime64[D]")
    sessions = sessions.assign(date=dates.astype(str), is_new=~sessions["person"].duplicated())
    days = sessions.groupby("date", as_index=False).agg(
        unique_visitors=("person", "nunique"), new_visitors=("is_new", "sum"), sessions=("person", "size")
    )
    return days.to_dict("records")


def _describe_time_problems(sightings: pd.DataFrame, transitions: pd.DataFrame) -> list[str]:
    notes = []
    timed_sightings = sightings.dropna(subset="start")
    untimed_count = len(sightings) - len(timed_sightings)
    if untimed_count:
        subject = f"{untimed_count:,} of {len(sightings):,} rows have no" if len(timed_sightings) else "No row has a"
        notes.append(f"{subject} time. Such rows count for visitors, but not for durations, occupancy or routes.")
    if (timed_sightings.groupby(["site", "recording"])["has_dates"].nunique() > 1).any():
        notes.append(
            "Some times of one recording have a date and others do not, so the two kinds are not compared. "
            "Give every clip its start time."
        )
    for _, site_transitions in transitions.groupby("site"):
        notes += [
            f"The clock of camera '{camera}' may be {abs(offset):.0f} s {'ahead' if offset > 0 else 'behind'}, unless "
            f"people take that long to reach it. If it is, give the clock offset {camera}={offset:.0f}."
            for camera, offset in find_suspected_clock_offsets(site_transitions).items()
        ]
    return notes


def _check_arguments(table: pd.DataFrame, timeouts: Mapping[str, float], clock_offsets: Mapping[str, float]) -> None:
    for name, seconds in timeouts.items():
        if not (isinstance(seconds, Real) and seconds >= 0):
            raise ParameterError(name, seconds, expected="a number of seconds >= 0")
    cameras = table.reindex(columns=["camera"])["camera"].dropna().drop_duplicates().astype(str).tolist()
    for camera, seconds in clock_offsets.items():
        if camera not in cameras:
            hint = format_suggestion(camera, cameras).removeprefix("; ")
            raise ParameterError("clock_offsets", camera, expected="for a camera of the data", hint=hint)
        if not (isinstance(seconds, Real) and math.fabs(seconds) < _MAX_CLOCK_OFFSET_SECONDS):
            raise ParameterError("clock_offsets", seconds, expected="a number of seconds between -1e10 and 1e10")


def _add_durations(intervals: pd.DataFrame) -> pd.DataFrame:
    return intervals.assign(duration_s=(intervals["end"] - intervals["start"]).round(6))


def analyze_visits(
    table: pd.DataFrame,
    *,
    visit_timeout: float = 60.0,
    session_timeout: float = 1800.0,
    clock_offsets: Mapping[str, float] | None = None,
) -> VisitAnalysis:
    """Compute the visits, sessions and statistics of N sightings, in O(N log N) time.

    Args:
        table: The column `person` and any of `camera`, `time` (seconds), `track`, `recording` and `site`, in which a
            missing value or "" is unknown. Rows without a person are skipped.
        visit_timeout: A longer absence from a camera, in seconds, ends a visit.
        session_timeout: A longer absence from all cameras, in seconds, ends a session.
        clock_offsets: The seconds by which each named camera's clock is ahead.

    Raises:
        ParameterError: A timeout or clock offset is invalid.
    """
    clock_offsets = {str(camera): seconds for camera, seconds in (clock_offsets or {}).items()}
    _check_arguments(table, {"visit_timeout": visit_timeout, "session_timeout": session_timeout}, clock_offsets)
    sightings = segmentation.normalize_sightings(table, clock_offsets)
    timed_visits = segmentation.segment_visits(sightings, visit_timeout)
    timed_visits["session"] = segmentation.assign_sessions(timed_visits, session_timeout)
    sessions = _add_durations(segmentation.aggregate_sessions(timed_visits))
    transitions = find_transitions(timed_visits)
    visits = _add_durations(pd.concat([timed_visits, segmentation.find_untimed_visits(sightings)], ignore_index=True))
    occupancy = summarize_occupancy(timed_visits, sessions)
    statistics = {
        "unique_visitors": visits["person"].nunique(),
        "returning_visitors": int((sessions["person"].value_counts() > 1).sum()),
        "visits": len(visits),
        "sessions": len(sessions),
        "peak_occupancy": max((max(timeline["on_site"]) for timeline in occupancy), default=None),
        "visit_duration": _summarize_durations(visits),
        "session_duration": _summarize_durations(sessions),
        "cameras": _summarize_cameras(visits, sessions),
        "routes": _summarize_routes(transitions),
        "occupancy": occupancy,
        "days": _summarize_days(sessions),
        "notes": _describe_time_problems(sightings, transitions),
    }
    scope_columns = [name for name in ("site", "recording") if visits[name].nunique() > 1]
    visits = visits.sort_values(["person", "site", "recording", "start", "camera"], ignore_index=True)
    session_columns = ["person", *segmentation.TIMELINE_COLUMNS, "start", "end", "duration_s"]
    return VisitAnalysis(
        visits=visits[["person", "camera", "start", "end", "duration_s", *scope_columns]],
        sessions=sessions[[*session_columns, "entry_camera", "exit_camera"]],
        statistics=statistics,
    )
