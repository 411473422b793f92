"""The transition time model, which both estimators return, and the kernels that look up its scores.

The joint score of two crops is `appearance_term(cosine) + table[camera pair, bin of the time delta]`. Higher scores are
better.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN, Crops
from resight.jit import compile_kernel
from resight.spatiotemporal.clock_steps import compute_step_corrections

BINS_PER_LOG_UNIT = 9  # logarithmic bins for each factor of e in the time delta
SIGMOID_SLOPE = 5.0  # gamma_0 and gamma_1 in Wu et al., 2021, eq. 4
SAME_CAMERA_WEIGHT = 0.3  # at full weight, crops of the same camera fill the k-NN lists
POOLED_ROW_COUNT = 2  # table row 0 is pooled over pairs of different cameras, and row 1 over single cameras
_KNN_TIME_WEIGHT = 0.75


class TimeScoreTable(NamedTuple):
    """A `TransitionTimeModel` bound to N crops, as bare arrays for compiled kernels.

    Attributes:
        cameras: (N,) int64 indices into `pair_indices`.
        corrected_times: (N,) float64 seconds with clock errors removed; NaN where the time or camera is unknown.
        recordings: (N,) int64 recording ids.

    The other fields are copied from the model.
    """

    cameras: NDArray
    corrected_times: NDArray
    recordings: NDArray
    pair_indices: NDArray
    table: NDArray
    bin_seconds: float
    log_bins: bool
    cross_recording_score: float
    missing_time_score: float


@compile_kernel(inline="always")
def compute_time_bin(time_delta: float, bin_seconds: float, log_bins: bool, bins_per_side: int) -> int:
    """Return the bin, out of `2 * bins_per_side`, of a signed time delta. The outermost bins are unbounded."""
    scaled_delta = abs(time_delta) / bin_seconds
    offset = int(min(bins_per_side - 1, BINS_PER_LOG_UNIT * np.log1p(scaled_delta) if log_bins else scaled_delta))
    return bins_per_side + offset if time_delta >= 0 else bins_per_side - 1 - offset


@compile_kernel(inline="always")
def compute_time_score(time_table: TimeScoreTable, source_index: int, target_index: int) -> float:
    """Return the time term of the joint score for two crops."""
    time_delta = time_table.corrected_times[target_index] - time_table.corrected_times[source_index]
    if np.isnan(time_delta):
        return time_table.missing_time_score
    if time_table.recordings[source_index] != time_table.recordings[target_index]:
        return time_table.cross_recording_score
    source_camera = time_table.cameras[source_index]
    target_camera = time_table.cameras[target_index]
    if source_camera > target_camera:
        time_delta = -time_delta
    bins_per_side = time_table.table.shape[1] // 2
    bin_index = compute_time_bin(time_delta, time_table.bin_seconds, time_table.log_bins, bins_per_side)
    return time_table.table[time_table.pair_indices[source_camera, target_camera], bin_index]


@compile_kernel(nogil=True)
def compute_time_scores(time_table: TimeScoreTable, source_indices: NDArray, target_indices: NDArray) -> NDArray:
    """Return the (M, k) float32 time terms between (M,) `source_indices` and the rows of (M, k) `target_indices`."""
    scores = np.empty(target_indices.shape, np.float32)
    for row in range(target_indices.shape[0]):
        for column in range(target_indices.shape[1]):
            scores[row, column] = compute_time_score(time_table, source_indices[row], target_indices[row, column])
    return scores


@compile_kernel()
def compute_time_bins(time_deltas: NDArray, bin_seconds: float, log_bins: bool, bins_per_side: int) -> NDArray:
    """Return `compute_time_bin` for each of the (M,) `time_deltas`."""
    bin_indices = np.empty(len(time_deltas), np.int64)
    for index, time_delta in enumerate(time_deltas):
        bin_indices[index] = compute_time_bin(time_delta, bin_seconds, log_bins, bins_per_side)
    return bin_indices


def compute_bin_edges(bin_seconds: float, log_bins: bool, bins_per_side: int) -> NDArray:
    """Return the `2 * bins_per_side + 1` signed bin edges, in seconds."""
    offsets = np.arange(-bins_per_side, bins_per_side + 1)
    if not log_bins:
        return bin_seconds * offsets
    return bin_seconds * (np.sign(offsets) * np.expm1(np.abs(offsets) / BINS_PER_LOG_UNIT))


def create_time_score_bound(time_table: TimeScoreTable) -> Callable[[NDArray, NDArray], float]:
    """Return a function from two arrays of crop indices to an upper bound on the time term of any pair between them.

    The bound is low when all target crops are much later than all source crops.
    """
    bins_per_side = time_table.table.shape[1] // 2
    max_per_bin = time_table.table.max(axis=0)
    max_per_magnitude = np.maximum(max_per_bin[:bins_per_side], max_per_bin[bins_per_side:][::-1])
    # tail_maxima[i] is the highest score of any time delta that is at least i bins from zero.
    tail_maxima = np.maximum.accumulate(max_per_magnitude)[::-1]
    edges = compute_bin_edges(time_table.bin_seconds, time_table.log_bins, bins_per_side)[bins_per_side + 1 : -1]
    times = time_table.corrected_times

    def compute_bound(source_indices: NDArray, target_indices: NDArray) -> float:
        min_time_delta = times[target_indices].min() - times[source_indices].max() if len(times) else np.nan
        if np.isnan(min_time_delta):
            return float(max(tail_maxima[0], time_table.cross_recording_score, time_table.missing_time_score))
        bound = tail_maxima[np.searchsorted(edges, min_time_delta)]
        recordings = time_table.recordings[np.concatenate([source_indices, target_indices])]
        if np.ptp(recordings) > 0:
            bound = max(bound, time_table.cross_recording_score)
        return float(bound)

    return compute_bound


def build_pair_indices(pair_keys: NDArray, camera_count: int) -> NDArray:
    """Return the symmetric (C, C) table row of each camera pair.

    Args:
        pair_keys: The observed pairs, as `source_camera * camera_count + target_camera`. They get the rows after the
            pooled rows, in order. All other pairs use a pooled row.
        camera_count: The number of cameras, C.
    """
    pair_indices = np.eye(camera_count, dtype=np.int32)
    source_cameras, target_cameras = np.divmod(pair_keys, camera_count)
    row_indices = np.arange(len(pair_keys)) + POOLED_ROW_COUNT
    pair_indices[source_cameras, target_cameras] = row_indices
    pair_indices[target_cameras, source_cameras] = row_indices
    return pair_indices


@dataclass(frozen=True, kw_only=True)
class TransitionTimeModel:
    """The time term of the joint score for the C cameras of one site.

    A time delta is the time at the camera with the higher index minus the time at the camera with the lower index.

    Attributes:
        camera_names: The C camera names.
        clock_offsets: (C,) seconds by which each camera's clock is ahead.
        clock_steps: (S, 3) corrections in addition to the offsets; see `compute_step_corrections`.
        recording: The name of the recording in which `clock_steps` apply.
        pair_indices: (C, C) symmetric int32 row of `table` for each camera pair. Pairs may share a row.
        table: (rows, bins) float32 time terms, with `weight` already applied.
        bin_seconds: The bin width or, with `log_bins`, the time delta at which the spacing turns logarithmic.
        log_bins: Whether the bins are spaced logarithmically rather than linearly.
        weight: The scale of `table`, in cosine similarity per unit of log likelihood ratio.
        cross_recording_score: The time term for crops of different recordings.
        missing_time_score: The time term if either crop lacks a time or a camera.
    """

    camera_names: tuple[str, ...]
    clock_offsets: NDArray
    clock_steps: NDArray = field(default_factory=lambda: np.zeros((0, 3)))
    recording: str = ""
    pair_indices: NDArray
    table: NDArray
    bin_seconds: float
    log_bins: bool
    weight: float = 1.0
    cross_recording_score: float = 0.0
    missing_time_score: float = 0.0

    @property
    def is_likelihood_ratio(self) -> bool:
        """Whether `table` holds weighted log likelihood ratios, as opposed to the paper's histogram scores."""
        # The stored format has no field for the model type: only the likelihood ratio has logarithmic bins.
        return self.log_bins

    def compute_appearance_term(self, similarities: NDArray) -> NDArray:
        """Return the cosine similarities or, for the paper's model, the log of the appearance factor of its eq. 4."""
        return similarities if self.is_likelihood_ratio else -np.log1p(np.exp(-SIGMOID_SLOPE * similarities))

    def correct_times(self, cameras: NDArray, times: NDArray, in_step_recording: NDArray | bool) -> NDArray:
        """Return the (N,) times with clock errors removed, and NaN where the camera is `UNKNOWN`.

        Args:
            cameras: (N,) indices into `camera_names`.
            times: (N,) seconds.
            in_step_recording: Whether each time is in `recording`. Clock steps apply to no other recording.
        """
        step_corrections = np.where(in_step_recording, compute_step_corrections(self.clock_steps, cameras, times), 0)
        clock_errors = self.clock_offsets[cameras] + step_corrections
        return np.where(cameras == UNKNOWN, np.nan, times - clock_errors)

    def build_time_table(self, crops: Crops) -> TimeScoreTable:
        """Bind the model to `crops`. Cameras are matched by name, and crops of other cameras count as untimed."""
        index_by_name = {name: index for index, name in enumerate(self.camera_names)}
        # The last element maps UNKNOWN, which is -1, to itself.
        camera_mapping = np.array([*(index_by_name.get(name, UNKNOWN) for name in crops.camera_names), UNKNOWN])
        cameras = camera_mapping[crops.cameras]
        recording_names = crops.recording_names or ("",)
        step_recordings = [index for index, name in enumerate(recording_names) if name == self.recording]
        return TimeScoreTable(
            cameras=cameras,
            corrected_times=self.correct_times(cameras, crops.times, np.isin(crops.recordings, step_recordings)),
            recordings=np.array(crops.recordings),
            pair_indices=self.pair_indices,
            table=self.table,
            bin_seconds=float(self.bin_seconds),
            log_bins=self.log_bins,
            cross_recording_score=float(self.cross_recording_score),
            missing_time_score=float(self.missing_time_score),
        )

    def scale_weight(self, factor: float) -> TransitionTimeModel:
        """Return a copy whose weight, and so its time term, is multiplied by `factor`."""
        return replace(
            self,
            table=self.table * np.float32(factor),
            cross_recording_score=self.cross_recording_score * factor,
            weight=self.weight * factor,
        )

    def clamp_min_weight(self, min_weight: float) -> TransitionTimeModel:
        """Return a model whose weight is at least `min_weight`. An uninformative model keeps its weight of 0."""
        return self.scale_weight(max(1.0, min_weight / self.weight)) if self.weight else self

    def scale_for_knn(self) -> TransitionTimeModel:
        """Return the model for k-NN lists. Comparing lists counts a time delta repeatedly, so the weight is lower."""
        if not self.is_likelihood_ratio:
            return self
        return self.scale_weight(_KNN_TIME_WEIGHT).scale_same_camera_scores(SAME_CAMERA_WEIGHT)

    def build_camera_control(self) -> TransitionTimeModel:
        """Return a control that ignores time deltas: cross-camera pairs get the highest time term, and others none."""
        table = np.repeat(np.array([[self.table.max()], [self.missing_time_score]], np.float32), 2, axis=1)
        return replace(self, pair_indices=np.eye(len(self.pair_indices), dtype=np.int32), table=table)

    def scale_same_camera_scores(self, factor: float) -> TransitionTimeModel:
        """Return a copy with the time term within one camera scaled by `factor`. At 0, only appearance counts there."""
        table = self.table.copy()
        row_indices = np.unique(np.diagonal(self.pair_indices))
        table[row_indices] = self.missing_time_score + factor * (table[row_indices] - self.missing_time_score)
        return replace(self, table=table)


def create_empty_time_table() -> TimeScoreTable:
    """Return a table with no crops, which gives kernels a typed argument when there is no time model."""
    return TimeScoreTable(
        cameras=np.zeros(0, np.int64),
        corrected_times=np.zeros(0),
        recordings=np.zeros(0, np.int64),
        pair_indices=np.zeros((1, 1), np.int32),
        table=np.zeros((1, 2), np.float32),
        bin_seconds=1.0,
        log_bins=True,
        cross_recording_score=0.0,
        missing_time_score=0.0,
    )
