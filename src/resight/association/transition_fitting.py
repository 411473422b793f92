"""Estimation of the transition table from weighted pairs of tracklets."""

import numpy as np
from numpy.typing import NDArray

from resight.association.tracklets import Tracklets
from resight.association.transitions import BIN_SECONDS, BINS_PER_LOG_UNIT, Transitions, create_uniform_transitions
from resight.spatiotemporal.likelihood_ratio import smooth_histograms
from resight.spatiotemporal.model import TransitionTimeModel, compute_time_bins

_ROWS_PER_CAMERA = 8  # which keeps the table linear in the cameras
_ANCHOR_BUDGET = 40_000  # background samples over all rows
_MIN_ANCHORS = 16  # for one row
_PRIOR_COUNT = 0.03  # matches per bin
_RATIO_FLOOR = 0.001  # no gap excludes a match


def select_camera_pairs(tracklets: Tracklets, pairs: NDArray, weights: NDArray) -> NDArray:
    """Return the (R, 2) camera pairs that get a row: each camera with itself, and those with the most `weights`."""
    cameras = tracklets.crops.cameras + 1
    camera_count = cameras.max() + 1
    pair_cameras = np.sort(cameras[pairs], axis=1)
    keys, key_indices = np.unique(pair_cameras[:, 0] * camera_count + pair_cameras[:, 1], return_inverse=True)
    keys = keys[np.argsort(-np.bincount(key_indices, weights), kind="stable")[: _ROWS_PER_CAMERA * camera_count]]
    return np.column_stack(np.divmod(np.union1d(keys, cameras * (camera_count + 1)), camera_count))


class TransitionEstimator:
    """Counts the background pairs in each cell once, so that every EM iteration only counts matches.

    Args:
        tracklets: The M tracklets.
        spans: (M, 2) their spans on corrected clocks.
        camera_pairs: From `select_camera_pairs`.

    Attributes:
        uniform: The table before any fit.
    """

    def __init__(self, tracklets: Tracklets, spans: NDArray, camera_pairs: NDArray) -> None:
        self.uniform = create_uniform_transitions(tracklets, spans, camera_pairs)
        self._camera_pairs = camera_pairs
        self._is_same_camera = np.append(False, camera_pairs[:, 0] == camera_pairs[:, 1])
        bins_per_side = self.uniform.ratios.shape[1] // 2 - 1
        self._edges = BIN_SECONDS * np.expm1(np.arange(bins_per_side + 1) / BINS_PER_LOG_UNIT)
        # On this axis, recordings are farther apart than the last edge, so no pair across them is counted.
        self._spans = spans + 3 * self._edges[-1] * self.uniform.recordings[:, None]

        cameras = self.uniform.cameras
        camera_members = np.split(np.argsort(cameras, kind="stable"), np.cumsum(np.bincount(cameras))[:-1])
        anchor_count = max(_MIN_ANCHORS, _ANCHOR_BUDGET // len(camera_pairs))
        rows = [
            self._count_pairs(camera_members[source], camera_members[target], anchor_count)
            for source, target in camera_pairs
        ]
        all_indices = np.arange(len(cameras))
        counts = np.array([self._count_pairs(all_indices, all_indices, anchor_count), *rows])
        counts[0] *= max(0, 1 - counts[1:].sum() / max(counts[0].sum(), 1))
        counts[self._is_same_camera, bins_per_side] = 0  # simultaneous tracks are never candidates
        self._background = self._symmetrize(counts)

    def _count_pairs(self, source_indices: NDArray, target_indices: NDArray, anchor_count: int) -> NDArray:
        """Return the number of unordered pairs of a source and a target in each column, estimated from anchors."""
        target_spans = self._spans[target_indices]
        entry_times, exit_times = np.sort(target_spans[~np.isnan(target_spans[:, 0])], axis=0).T
        anchor_indices = source_indices[:: 1 + len(source_indices) // anchor_count]
        anchors = self._spans[anchor_indices]
        anchors = anchors[~np.isnan(anchors[:, 0])]
        later_counts = np.searchsorted(entry_times, anchors[:, 1] + self._edges[:, None]).sum(axis=1)
        earlier_counts = np.searchsorted(exit_times, anchors[:, 0] - self._edges[::-1, None]).sum(axis=1)
        counts = np.diff(np.concatenate([earlier_counts, later_counts])).astype(float)
        counts = np.append(counts, len(anchor_indices) * len(target_indices) - counts.sum())
        if source_indices is target_indices:
            # An anchor forms no pair with itself, and every other pair was counted from both ends.
            is_instant = anchors[:, 0] == anchors[:, 1]
            center = len(self._edges) - 1
            counts[[center, center + 1, -1]] -= [
                np.sum(~is_instant),
                np.sum(is_instant),
                len(anchor_indices) - len(anchors),
            ]
            counts /= 2
        return counts * len(source_indices) / len(anchor_indices)

    def _symmetrize(self, counts: NDArray) -> NDArray:
        """Average both directions in the rows that have none, in place."""
        is_undirected = self._is_same_camera.copy()
        is_undirected[0] = True
        counts[is_undirected, :-1] = (counts[is_undirected, :-1] + counts[is_undirected, -2::-1]) / 2
        return counts

    def fit(self, cells: NDArray, weights: NDArray) -> Transitions:
        """Return each cell's matches relative to their expected number, shrunk towards all rows of its kind.

        Args:
            cells: (P,) from `find_cells`.
            weights: (P,) the probability that each pair is one person.
        """
        observed = self._symmetrize(np.bincount(cells, weights, self._background.size).reshape(self._background.shape))
        expected = self._background * observed.sum() / max(self._background.sum(), 1)
        for counts in (observed, expected):
            counts[:, :-1] = smooth_histograms(counts[:, :-1])
        pooled = np.empty_like(observed)
        for row_mask in (self._is_same_camera, ~self._is_same_camera):
            totals = np.array([observed[row_mask].sum(axis=0), expected[row_mask].sum(axis=0)])
            totals[:, :-1] += totals[:, -2::-1].copy()
            pooled[row_mask] = (totals[0] + _PRIOR_COUNT) / (totals[1] + _PRIOR_COUNT)
        prior_counts = _PRIOR_COUNT / np.sqrt(pooled)
        ratios = (observed + prior_counts * pooled) / (expected + prior_counts)
        ratios = (ratios + _RATIO_FLOOR) / (1 + _RATIO_FLOOR)
        row_ratios = np.average(ratios, axis=1, weights=self._background.clip(min=1e-9))
        return self.uniform._replace(ratios=ratios, row_ratios=row_ratios)

    def resample(self, time_model: TransitionTimeModel, camera_names: tuple[str, ...]) -> Transitions:
        """Return the ratios of a model's stored `time_model` on this table's bins, and ones for unknown cameras."""
        centers = (self._edges[1:] + self._edges[:-1]) / 2
        gaps = np.concatenate([-centers[::-1], [0], centers])
        stored_cameras = {name: index for index, name in enumerate(time_model.camera_names)}
        names = ["", *camera_names]
        ratios = self.uniform.ratios.copy()
        for row, (source_camera, target_camera) in enumerate(self._camera_pairs, 1):
            source = stored_cameras.get(names[source_camera])
            target = stored_cameras.get(names[target_camera])
            if source is not None and target is not None:
                signed_gaps = gaps if source <= target else -gaps
                columns = compute_time_bins(signed_gaps, time_model.bin_seconds, True, time_model.table.shape[1] // 2)
                log_ratios = time_model.table[time_model.pair_indices[source, target], columns] / time_model.weight
                ratios[row, :-1] = np.exp(log_ratios)
        return self.uniform._replace(ratios=ratios)
