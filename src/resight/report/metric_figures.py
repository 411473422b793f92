"""Figures of retrieval metrics: CMC curves, and mAP over the steps of a lifelong run."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from resight.report.figures import create_subplots, format_label

_MARKERS = "os^D"
_COLOR_CYCLE_LENGTH = 10


def plot_cmc_curves(names: Sequence[str], curves: Sequence[Sequence[float]]) -> Figure:
    """Plot one line for each name. A curve holds percentages, from rank 1."""
    figure, (axes,) = create_subplots(1, column_count=1, subplot_size=(6.4, 3.2))
    lines = [axes.plot(range(1, len(curve) + 1), curve, marker=".", clip_on=False)[0] for curve in curves]
    axes.set(xlabel="Rank", ylabel="Queries with a true match (%)", title="CMC curve")
    axes.set_ylim(top=min(100, axes.get_ylim()[1]))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(lines, [format_label(name) for name in names], frameon=False, loc="lower right")
    return figure


def plot_lifelong_scores(seen_sites: list[str], unseen_sites: list[str], map_matrix: list[list[float]]) -> Figure:
    """Plot each site's mAP after each training step.

    Args:
        seen_sites: The sites that were trained on, one per step.
        unseen_sites: The sites that were only evaluated. Their lines are dashed.
        map_matrix: A row for each step, with a column for each seen site and then each unseen site. NaN is not drawn.
    """
    names = [format_label(site) for site in seen_sites] + [f"{format_label(site)} (unseen)" for site in unseen_sites]
    scores = np.array(map_matrix, dtype=float)
    figure, (axes,) = create_subplots(1, column_count=1, subplot_size=(8.5, max(4.5, 0.25 * len(names))))
    lines = [
        axes.plot(
            scores[:, site_index],
            linestyle="-" if site_index < len(seen_sites) else "--",
            # The marker distinguishes lines whose color repeats.
            marker=_MARKERS[site_index // _COLOR_CYCLE_LENGTH % len(_MARKERS)],
            clip_on=False,
        )[0]
        for site_index in range(len(names))
    ]
    tick_labels = [format_label(site, 24) for site in seen_sites]
    axes.set_xticks(range(len(seen_sites)), tick_labels, rotation=25, ha="right", rotation_mode="anchor")
    axes.set(xlabel="After training on", ylabel="mAP (%)", ylim=(0, 100))
    # Explicit labels, because Matplotlib would otherwise hide a name that starts with an underscore.
    figure.legend(lines, names, loc="outside right upper", frameon=False, handlelength=3)
    return figure
