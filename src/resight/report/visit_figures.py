"""The figures of the visits report: occupancy, dwell times, and each person's visits over time."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from resight.analytics.occupancy import select_bin_seconds
from resight.report.figures import create_subplots, format_label

_DAY_SECONDS = 86_400
_MAX_TICK_COUNT = 9
_MAX_HISTOGRAM_BINS = 30
_CAMERA_COLOR_COUNT = 10


def format_time(seconds: float, has_dates: bool) -> str:
    """Return a Unix time as a UTC date and time, and any other time as elapsed H:MM:SS."""
    if has_dates:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
    minutes, whole_seconds = divmod(int(abs(seconds)), 60)
    return f"{'-' if seconds < 0 else ''}{minutes // 60}:{minutes % 60:02d}:{whole_seconds:02d}"


def _compute_bin_edges(timeline: dict[str, Any]) -> np.ndarray:
    return timeline["bin_start"] + timeline["bin_s"] * np.arange(len(timeline["on_site"]) + 1)


def _set_time_axis(axes: Axes, start: float, end: float, has_dates: bool) -> None:
    tick_seconds = select_bin_seconds(end - start, _MAX_TICK_COUNT)

    def format_tick(seconds: float, _: int) -> str:
        text = format_time(seconds, has_dates)
        if not has_dates:
            return text
        date, time = text.split()
        return date if tick_seconds >= _DAY_SECONDS else f"{time}\n{date}"

    axes.set_xlim(start, end)
    axes.xaxis.set_major_locator(MultipleLocator(tick_seconds))
    axes.xaxis.set_major_formatter(FuncFormatter(format_tick))


def plot_occupancy(timeline: dict[str, Any]) -> Figure:
    """Plot one element of the statistics' `occupancy`."""
    figure, (axes,) = create_subplots(1, column_count=1, subplot_size=(10, 2.6))
    edges = _compute_bin_edges(timeline)
    axes.stairs(timeline["on_site"], edges, fill=True, color="#b9d3ee", label="On site")
    axes.stairs(timeline["in_view"], edges, fill=True, color="C0", label="In view of a camera")
    axes.set_ylabel("People", fontsize=9)
    axes.yaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
    figure.legend(loc="outside upper right", ncols=2, fontsize=9, frameon=False)
    _set_time_axis(axes, edges[0], edges[-1], timeline["has_dates"])
    return figure


def plot_durations(durations_by_title: dict[str, pd.Series]) -> Figure:
    """Plot a histogram of each series of seconds."""
    figure, subplots = create_subplots(len(durations_by_title), column_count=2, subplot_size=(5, 2.4))
    for axes, (title, durations) in zip(subplots, durations_by_title.items(), strict=True):
        bin_seconds = select_bin_seconds(durations.max(), _MAX_HISTOGRAM_BINS)
        edges = bin_seconds * np.arange(durations.max() // bin_seconds + 2)
        axes.hist(durations.dropna(), edges.tolist(), rwidth=0.9)
        axes.set_title(title, fontsize=10)
        axes.yaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
        axes.xaxis.set_major_locator(MultipleLocator(select_bin_seconds(edges[-1], 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: format_time(seconds, has_dates=False)))
    return figure


def plot_visits(visits: pd.DataFrame, timeline: dict[str, Any]) -> Figure:
    """Plot a row for each person of `visits`, which lie on `timeline`, with a lane and a color for each camera."""
    person_indices, people = pd.factorize(visits["person"])
    camera_indices, cameras = pd.factorize(visits["camera"], sort=True)
    figure, (axes,) = create_subplots(1, column_count=1, subplot_size=(10, 1.2 + 0.25 * len(people)))
    lane_positions = person_indices + 0.6 * ((camera_indices + 0.5) / len(cameras) - 0.5)
    legend_handles = []
    for index in range(len(cameras)):
        is_camera = camera_indices == index
        color = f"C{index % _CAMERA_COLOR_COUNT}"
        starts, ends = visits.loc[is_camera, ["start", "end"]].to_numpy().T
        axes.hlines(lane_positions[is_camera], starts, ends, color=color, linewidth=4)
        # The marker keeps a visit visible if it is shorter than a pixel.
        legend_handles += axes.plot(starts, lane_positions[is_camera], "s", color=color, markersize=3, clip_on=False)
    axes.set_yticks(range(len(people)), [format_label(str(person), 16) for person in people])
    axes.set_ylim(len(people) - 0.5, -0.5)
    axes.set_ylabel("Person", fontsize=9)
    if len(cameras) <= _CAMERA_COLOR_COUNT:
        labels = [format_label(camera or "unknown", 18) for camera in cameras]
        figure.legend(legend_handles, labels, loc="outside upper right", ncols=6, markerscale=2, frameon=False)
    edges = _compute_bin_edges(timeline)
    _set_time_axis(axes, edges[0], edges[-1], timeline["has_dates"])
    return figure
