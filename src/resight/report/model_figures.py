"""The figures of the model report: training history, transition curves and the camera graph."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from resight.report.figures import create_subplots, format_label
from resight.report.text import format_duration
from resight.report.transition_summary import TransitionCurve

_TIME_TICK_LABELS = {10: "10s", 60: "1m", 600: "10m", 3600: "1h", 86400: "1d"}
_CURVES_PER_ROW = 3


def plot_training_history(site: dict[str, Any]) -> Figure:
    """Plot a site's losses by epoch and, without labels, its cluster count and validation margin."""
    epochs = site["epochs"]
    epoch_numbers = [epoch["epoch"] for epoch in epochs]
    initial_margin = (site.get("validation") or {}).get("before")
    subplot_count = 1 + (not site["supervised"]) + (initial_margin is not None)
    figure, subplots = create_subplots(subplot_count, subplot_size=(3.4, 2.8))
    # A loss may be absent from the first epochs, so names are collected over all epochs.
    loss_names = dict.fromkeys(name for epoch in epochs for name in epoch["losses"])
    series_by_title = {"Losses": {name: [epoch["losses"].get(name) for epoch in epochs] for name in loss_names}}
    if not site["supervised"]:
        series_by_title["Clusters"] = {"clusters": [epoch["clusters"] for epoch in epochs]}
        subplots[1].yaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
    if initial_margin is not None:
        series_by_title["Validation margin"] = {
            "trained": [epoch.get("margin") for epoch in epochs],
            "starting weights": [initial_margin] * len(epochs),
        }
    for axes, (title, series) in zip(subplots, series_by_title.items(), strict=True):
        lines = [axes.plot(epoch_numbers, np.array(values, dtype=float), marker=".")[0] for values in series.values()]
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("Epoch", fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
        if lines and title != "Clusters":
            axes.legend(lines, [format_label(name, 24) for name in series], fontsize=8, frameon=False)
    return figure


def plot_transition_curves(curves: list[TransitionCurve]) -> Figure:
    """Plot each camera pair's curve in a subplot. All subplots have the same scales, so that they are comparable."""
    figure, subplots = create_subplots(len(curves), column_count=_CURVES_PER_ROW, subplot_size=(3.4, 1.9))
    max_time_delta = max(60.0, *(np.abs(curve.time_deltas).max(initial=0) for curve in curves))
    tick_labels = {0: "0"}
    for seconds, label in _TIME_TICK_LABELS.items():
        if seconds <= max_time_delta:
            tick_labels |= {seconds: label, -seconds: f"-{label}"}
    for axes, curve in zip(subplots, curves, strict=True):
        if axes is not subplots[0]:
            axes.sharey(subplots[0])
        axes.axhline(0, color="0.6", linewidth=0.8)
        axes.plot(curve.time_deltas, curve.log_ratios)
        axes.fill_between(curve.time_deltas, np.maximum(curve.log_ratios, 0), alpha=0.25, linewidth=0)
        axes.set_xscale("symlog", linthresh=10, linscale=0.7)
        axes.set_xticks(list(tick_labels), list(tick_labels.values()), fontsize=7)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(-max_time_delta, max_time_delta)
        title = f"{format_label(curve.source_camera, 18)} → {format_label(curve.target_camera, 18)}"
        axes.set_title(title, fontsize=10)
    subplots[0].autoscale(axis="y")
    for axes in subplots[::_CURVES_PER_ROW]:
        axes.set_ylabel("Log likelihood ratio", fontsize=9)
    return figure


def plot_camera_graph(curves: list[TransitionCurve]) -> Figure:
    """Plot the cameras on an ellipse, with an arrow for the direction and time delta of each curve's peak."""
    camera_names = dict.fromkeys(name for curve in curves for name in (curve.source_camera, curve.target_camera))
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(camera_names)) / len(camera_names)
    positions = dict(zip(camera_names, np.column_stack([1.3 * np.cos(angles), np.sin(angles)]), strict=True))
    figure, (axes,) = create_subplots(1, column_count=1, subplot_size=(5.6, 3.8))
    axes.set(xlim=(-1.7, 1.7), ylim=(-1.2, 1.2))
    axes.set_axis_off()
    node_style = {"boxstyle": "round,pad=0.5", "facecolor": "#e8f0fb", "edgecolor": "C0"}
    label_style = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    node_boxes = {}
    for name, (x, y) in positions.items():
        node = axes.text(x, y, format_label(name, 18), ha="center", va="center", bbox=node_style, zorder=5)
        node_boxes[name] = node.get_bbox_patch()
    figure.draw_without_rendering()  # computes the sizes of the boxes, at which the arrows are clipped
    for curve in curves:
        time_delta = curve.peak_time_delta
        if time_delta is None:
            continue
        tail = curve.source_camera
        head = curve.target_camera
        if time_delta < 0:
            tail, head = head, tail
        arrow_style = {"arrowstyle": "-|>", "color": "0.55", "patchA": node_boxes[tail], "patchB": node_boxes[head]}
        axes.annotate("", positions[head], positions[tail], arrowprops=arrow_style)
        x, y = 0.6 * positions[tail] + 0.4 * positions[head]  # the midpoints of crossing arrows would coincide
        label = format_duration(abs(time_delta))
        axes.text(x, y, label, ha="center", va="center", fontsize=8, bbox=label_style, zorder=4)
    return figure
