"""The report of `visits`. It has no images of people."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from resight.analytics.statistics import VisitAnalysis
from resight.gallery import UNIX_TIME_THRESHOLD
from resight.report.figures import encode_png
from resight.report.page import encode_data_url, render_template
from resight.report.visit_figures import format_time, plot_durations, plot_occupancy, plot_visits

_MAX_TIMELINES = 8
_MAX_PLOTTED_PEOPLE = 30
_MAX_TABLE_ROWS = 500


def _encode_figure(figure: Figure) -> str:
    return encode_data_url(encode_png(figure))


def _describe_timeline(timeline: dict[str, Any], visits: pd.DataFrame) -> dict[str, Any]:
    is_on_timeline = visits["start"].between(timeline["start"], timeline["end"])
    for name in visits.columns.intersection(["site", "recording"]):
        is_on_timeline &= visits[name] == timeline[name]
    visits = visits[is_on_timeline].sort_values("start", kind="stable")
    first_people = visits["person"].unique()[:_MAX_PLOTTED_PEOPLE]
    return {
        **timeline,
        "occupancy_figure": _encode_figure(plot_occupancy(timeline)),
        "visits_figure": _encode_figure(plot_visits(visits[visits["person"].isin(first_people)], timeline)),
        "plotted_count": len(first_people),
    }


def render_visits_report(analysis: VisitAnalysis, title: str, links: Mapping[str, str] | None = None) -> str:
    """Return the HTML page.

    Args:
        analysis: From `analyze_visits`.
        title: The page's heading.
        links: The label and relative URL of each related file.
    """
    statistics = analysis.statistics
    timelines = sorted(statistics["occupancy"], key=lambda timeline: -timeline["unique_visitors"])[:_MAX_TIMELINES]
    durations = {
        "Sessions by time on site": analysis.sessions["duration_s"],
        "Visits by time at a camera": analysis.visits["duration_s"],
    }
    return render_template(
        "visits.html",
        heading=title,
        links=links or {},
        statistics=statistics,
        has_sites="site" in analysis.visits,
        has_recordings="recording" in analysis.visits,
        timelines=[
            _describe_timeline(timeline, analysis.visits)
            for timeline in statistics["occupancy"]
            if timeline in timelines
        ],
        durations_figure=_encode_figure(plot_durations(durations)) if timelines else None,
        visits=analysis.visits.head(_MAX_TABLE_ROWS).to_dict("records"),
        max_row_count=_MAX_TABLE_ROWS,
        format_time=lambda seconds: format_time(seconds, seconds >= UNIX_TIME_THRESHOLD),
    )
