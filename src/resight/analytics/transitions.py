"""Transitions of people between cameras, and the clock offsets that they suggest."""

import numpy as np
import pandas as pd

from resight.analytics.segmentation import compute_previous_ends
from resight.spatiotemporal.clock_offsets import estimate_clock_offsets

_MIN_CLOCK_OFFSET_SECONDS = 300  # a smaller delay is typical of one-way traffic
_MAX_RESIDUAL_SECONDS = 120
_MIN_EXPLAINED_FRACTION = 0.4  # a return on another day is a transition that no offset explains
_MIN_EXPLAINED_COUNT = 5


def find_transitions(visits: pd.DataFrame) -> pd.DataFrame:
    """Return each visit that follows one of the same person and timeline at another camera.

    Args:
        visits: From `segment_visits`, with a `session` column.

    Returns:
        The columns `site`, `person`, `source`, `target`, `gap_s` and `is_within_session`. The source is the earlier
        visit that ends last. The gap is negative if the visits overlap.
    """
    keys = ["timeline", "person"]
    previous_ends = compute_previous_ends(visits, keys)
    is_latest = ~(visits["end"] < previous_ends)
    latest_indices = np.maximum.accumulate(np.where(is_latest, np.arange(len(visits)), 0))
    sources = visits.iloc[np.roll(latest_indices, 1)].set_axis(visits.index)
    transitions = visits[["site", "person"]].assign(
        source=sources["camera"],
        target=visits["camera"],
        gap_s=visits["start"] - previous_ends,
        is_within_session=sources["session"] == visits["session"],
    )
    has_cameras = (sources["camera"] != "") & (visits["camera"] != "")
    return transitions[previous_ends.notna() & has_cameras & (sources["camera"] != visits["camera"])]


def find_suspected_clock_offsets(transitions: pd.DataFrame) -> dict[str, float]:
    """Return the seconds by which cameras seem to be ahead, if that is at least 5 minutes and consistent.

    One-way traffic with a constant delay has the same times as a clock offset, so the result is only a suspicion.

    Args:
        transitions: Those of one site, from `find_transitions`.
    """
    codes, names = pd.factorize(pd.concat([transitions["source"], transitions["target"]]), sort=True)
    sources, targets = codes.reshape(2, -1)
    first_cameras = np.minimum(sources, targets)
    second_cameras = np.maximum(sources, targets)
    deltas = np.sign(targets - sources) * transitions["gap_s"].to_numpy()
    offsets = estimate_clock_offsets(first_cameras, second_cameras, deltas, len(names))
    offsets -= np.quantile(offsets, 0.5, method="lower")  # of two cameras, one is the reference
    residuals = deltas - (offsets[second_cameras] - offsets[first_cameras])
    is_explained = (np.abs(residuals) <= _MAX_RESIDUAL_SECONDS) & (np.abs(deltas) > _MAX_RESIDUAL_SECONDS)
    explained_counts = np.bincount(codes, np.tile(is_explained, 2))
    min_counts = np.maximum(_MIN_EXPLAINED_COUNT, _MIN_EXPLAINED_FRACTION * np.bincount(codes))
    is_suspected = (np.abs(offsets) >= _MIN_CLOCK_OFFSET_SECONDS) & (explained_counts >= min_counts)
    return dict(zip(names[is_suspected], offsets[is_suspected].tolist(), strict=True))
