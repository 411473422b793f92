"""Association of detections into tracks at a few frames per second.

`link` can join the fragments of a track, but cannot undo an id switch. So where a match is ambiguous, the track ends.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from resight.tracking.detections import Detections, compute_iou_matrix

NO_TRACK = -1
MAX_GAP_SECONDS = 1.0
_MIN_NEW_TRACK_SCORE = 0.6  # weaker detections only continue tracks (Zhang et al., 2022)
_BUFFER_FRACTION = 0.3  # boxes are widened, as people move far between detections (Yang et al., 2023)
_MIN_IOU = 0.2
_AMBIGUITY_RATIO = 0.6
_VELOCITY_MOMENTUM = 0.5


@dataclass
class _Track:
    track_id: int
    corners: NDArray
    timestamp: float
    velocity: NDArray | None = None  # of the center, in pixels per second

    def predict_corners(self, timestamp: float) -> NDArray:
        if self.velocity is None:
            return self.corners
        return self.corners + np.tile(self.velocity, 2) * (timestamp - self.timestamp)

    def update(self, corners: NDArray, timestamp: float) -> None:
        velocity = (corners - self.corners).reshape(2, 2).mean(axis=0) / max(timestamp - self.timestamp, 1e-6)
        if self.velocity is not None:
            velocity += _VELOCITY_MOMENTUM * (self.velocity - velocity)
        self.velocity = velocity
        self.corners = corners
        self.timestamp = timestamp


def _add_buffer(corners: NDArray) -> NDArray:
    margins = _BUFFER_FRACTION * (corners[:, 2:] - corners[:, :2])
    return corners + np.hstack([-margins, margins])


def _is_ambiguous(ious: NDArray, rows: NDArray, columns: NDArray) -> NDArray:
    """Return, for each match, whether exchanging detections with another match would be almost as good."""
    matched_ious = ious[np.ix_(rows, columns)]
    current_totals = np.add.outer(matched_ious.diagonal(), matched_ious.diagonal())
    is_close = matched_ious + matched_ious.T > _AMBIGUITY_RATIO * current_totals
    np.fill_diagonal(is_close, False)
    return is_close.any(axis=1)


class Tracker:
    """Constant-velocity prediction, and optimal assignment by buffered IoU.

    Args:
        interval_seconds: The time between calls of `update`.
    """

    def __init__(self, interval_seconds: float) -> None:
        self._timeout_seconds = max(MAX_GAP_SECONDS, 1.5 * interval_seconds)
        self._tracks: list[_Track] = []
        self._track_count = 0

    def update(self, detections: Detections, timestamp: float) -> NDArray:
        """Return the (K,) track id, from 1, of each of the next frame's `detections`, or `NO_TRACK`."""
        tracks = [track for track in self._tracks if timestamp - track.timestamp <= self._timeout_seconds]
        predicted_corners = np.array([track.predict_corners(timestamp) for track in tracks]).reshape(-1, 4)
        ious = compute_iou_matrix(_add_buffer(predicted_corners), _add_buffer(detections.corners))
        ious[ious < _MIN_IOU] = 0
        rows, columns = linear_sum_assignment(ious * detections.scores, maximize=True)
        is_match = ious[rows, columns] > 0
        rows = rows[is_match]
        columns = columns[is_match]
        is_ambiguous = _is_ambiguous(ious, rows, columns)

        track_ids = np.full(len(detections.scores), NO_TRACK)
        for row, column in zip(rows[~is_ambiguous], columns[~is_ambiguous], strict=True):
            tracks[row].update(detections.corners[column], timestamp)
            track_ids[column] = tracks[row].track_id
        self._tracks = [track for row, track in enumerate(tracks) if row not in rows[is_ambiguous]]
        for column in np.flatnonzero((track_ids == NO_TRACK) & (detections.scores >= _MIN_NEW_TRACK_SCORE)):
            self._track_count += 1
            track_ids[column] = self._track_count
            self._tracks.append(_Track(self._track_count, detections.corners[column], timestamp))
        return track_ids
