"""The transition term: how much likelier a camera pair and a time gap are for one person than for any two tracklets.

The table has a row for each camera pair. Its columns are log-spaced bins of the signed gap from one tracklet's exit to
the other's entry, with a central bin for overlapping spans and a last one for times that cannot be compared.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.association.tracklets import Tracklets
from resight.jit import compile_kernel

BIN_SECONDS = 4.0
BINS_PER_LOG_UNIT = 6
_MAX_ANCHORS = 16  # tracklets of the smaller group whose times are scored
_MAX_PARTNERS = 256  # tracklets of the larger group that each is compared with
_MAX_INDEPENDENT_VISITS = 10  # people with fixed schedules repeat their coincidences
_VISIT_GAP_SECONDS = 3600.0
# Box continuity, in box heights: the detector's jitter, the walking speed per second, and the area of a view.
_BOX_JITTER = 0.15
_WALKING_SPEED = 0.5
_VIEW_AREA = 20.0
_BOX_OUTLIER_PROBABILITY = 0.1


class Transitions(NamedTuple):
    """The table and the M tracklets that it applies to, as bare arrays for compiled kernels.

    Attributes:
        cameras: (M,) indices into `row_indices`.
        recordings: (M,) recording ids.
        spans: (M, 2) entry and exit times on corrected clocks; NaN if unknown.
        boxes: (M, 2, 4) entry and exit boxes; NaN if unknown.
        row_indices: (C, C) symmetric row of each camera pair. Row 0 pools the pairs that have none of their own.
        ratios: (rows, 2 * bins per side + 2) likelihood ratios.
        row_ratios: (rows,) the ratio of each camera pair alone, regardless of the gap.
    """

    cameras: NDArray
    recordings: NDArray
    spans: NDArray
    boxes: NDArray
    row_indices: NDArray
    ratios: NDArray
    row_ratios: NDArray


def create_uniform_transitions(tracklets: Tracklets, spans: NDArray, camera_pairs: NDArray) -> Transitions:
    """Return a table of ones, with a row for each of the (R, 2) `camera_pairs`.

    Camera index 0 stands for an unknown camera, so a tracklet's index is its camera code plus 1.
    """
    camera_count = len(tracklets.crops.camera_names) + 1
    row_indices = np.zeros((camera_count, camera_count), np.int32)
    row_indices[camera_pairs[:, 0], camera_pairs[:, 1]] = np.arange(len(camera_pairs)) + 1
    times = spans[~np.isnan(spans)]
    bins_per_side = 1 + int(BINS_PER_LOG_UNIT * np.log1p(np.ptp(times) / BIN_SECONDS if len(times) else 0))
    return Transitions(
        cameras=tracklets.crops.cameras + 1,
        recordings=np.array(tracklets.crops.recordings),
        spans=np.ascontiguousarray(spans),
        boxes=np.ascontiguousarray(tracklets.boxes),
        row_indices=np.maximum(row_indices, row_indices.T),
        ratios=np.ones((len(camera_pairs) + 1, 2 * bins_per_side + 2)),
        row_ratios=np.ones(len(camera_pairs) + 1),
    )


@compile_kernel(inline="always")
def _find_column(transitions: Transitions, source: int, target: int) -> int:
    if transitions.cameras[source] > transitions.cameras[target]:
        source, target = target, source
    center = transitions.ratios.shape[1] // 2 - 1
    forward_gap = transitions.spans[target, 0] - transitions.spans[source, 1]
    backward_gap = transitions.spans[source, 0] - transitions.spans[target, 1]
    if math.isnan(forward_gap) or transitions.recordings[source] != transitions.recordings[target]:
        return 2 * center + 1
    if forward_gap < 0 and backward_gap <= 0:
        return center
    offset = 1 + int(BINS_PER_LOG_UNIT * math.log1p(max(forward_gap, backward_gap) / BIN_SECONDS))
    return center + offset if forward_gap >= 0 else center - offset


@compile_kernel(inline="always")
def _compute_box_ratio(transitions: Transitions, source: int, target: int) -> float:
    """Return the likelihood ratio of the later entry box, given the earlier exit box. It tends to 1 with the gap."""
    boxes = transitions.boxes
    if transitions.spans[source, 0] > transitions.spans[target, 0]:
        source, target = target, source
    height = (boxes[source, 1, 3] - boxes[source, 1, 1] + boxes[target, 0, 3] - boxes[target, 0, 1]) / 2
    gap = transitions.spans[target, 0] - transitions.spans[source, 1]
    if not (height > 0 and gap >= 0) or transitions.recordings[source] != transitions.recordings[target]:
        return 1.0
    x_shift = (boxes[target, 0, 0] + boxes[target, 0, 2] - boxes[source, 1, 0] - boxes[source, 1, 2]) / (2 * height)
    y_shift = (boxes[target, 0, 1] + boxes[target, 0, 3] - boxes[source, 1, 1] - boxes[source, 1, 3]) / (2 * height)
    variance = _BOX_JITTER**2 + (_WALKING_SPEED * gap) ** 2
    ratio = (1 + _VIEW_AREA / (2 * math.pi * variance)) * math.exp(-(x_shift**2 + y_shift**2) / (2 * variance))
    return _BOX_OUTLIER_PROBABILITY + (1 - _BOX_OUTLIER_PROBABILITY) * ratio


@compile_kernel(inline="always")
def _starts_new_visit(transitions: Transitions, earlier: int, later: int) -> bool:
    is_new_recording = transitions.recordings[earlier] != transitions.recordings[later]
    return is_new_recording or transitions.spans[later, 0] - transitions.spans[earlier, 1] > _VISIT_GAP_SECONDS


@compile_kernel(nogil=True)
def find_cells(transitions: Transitions, sources: NDArray, targets: NDArray) -> NDArray:
    """Return the (P,) flat indices into `transitions.ratios` of P pairs of tracklets."""
    cells = np.empty(len(sources), np.int64)
    for index in range(len(sources)):
        row = transitions.row_indices[transitions.cameras[sources[index]], transitions.cameras[targets[index]]]
        cells[index] = row * transitions.ratios.shape[1] + _find_column(transitions, sources[index], targets[index])
    return cells


# Reference counting of the tuple's arrays would dominate the inner loop, so Numba's runtime is disabled.
@compile_kernel(nogil=True, _nrt=False)
def score_transitions(
    transitions: Transitions,
    members: NDArray,
    source_ranges: NDArray,
    target_ranges: NDArray,
    log_ratios: NDArray,
    same_camera_fractions: NDArray,
) -> None:
    """Write the log likelihood ratio and the fraction of same-camera tracklet pairs for P pairs of groups.

    Each visit to the site in the smaller group contributes the log of its mean ratio to the other group's tracklets.
    So one well-timed transition is enough, and a transition that recurs on other days counts again. The cameras
    themselves count only once.

    Args:
        transitions: The table.
        members: Tracklet indices, sorted by group and time.
        source_ranges: (P, 2) start and end in `members` of each pair's first group.
        target_ranges: The same for the second group. A tracklet that is in both is not paired with itself.
        log_ratios: (P,) output.
        same_camera_fractions: (P,) output.
    """
    for pair in range(len(log_ratios)):
        anchor_start = source_ranges[pair, 0]
        anchor_end = source_ranges[pair, 1]
        partner_start = target_ranges[pair, 0]
        partner_end = target_ranges[pair, 1]
        if anchor_end - anchor_start > partner_end - partner_start:
            anchor_start, anchor_end, partner_start, partner_end = partner_start, partner_end, anchor_start, anchor_end
        log_ratio = visit_ratio_sum = visit_row_sum = row_sum = 0.0
        visit_count = visit_pair_count = pair_count = same_camera_count = 0
        anchor_step = 1 + (anchor_end - anchor_start - 1) // _MAX_ANCHORS
        for anchor_offset in range(anchor_start, anchor_end, anchor_step):
            anchor = members[anchor_offset]
            for offset in range(partner_start, partner_end, 1 + (partner_end - partner_start - 1) // _MAX_PARTNERS):
                partner = members[offset]
                if partner == anchor:
                    continue
                row = transitions.row_indices[transitions.cameras[anchor], transitions.cameras[partner]]
                ratio = transitions.ratios[row, _find_column(transitions, anchor, partner)]
                if transitions.cameras[anchor] == transitions.cameras[partner]:
                    ratio *= _compute_box_ratio(transitions, anchor, partner)
                    same_camera_count += 1
                visit_ratio_sum += ratio
                visit_row_sum += transitions.row_ratios[row]
                visit_pair_count += 1
            next_offset = anchor_offset + anchor_step
            if next_offset >= anchor_end or _starts_new_visit(transitions, anchor, members[next_offset]):
                log_ratio += math.log(visit_ratio_sum / visit_row_sum)
                visit_count += 1
                pair_count += visit_pair_count
                row_sum += visit_row_sum
                visit_ratio_sum = visit_row_sum = 0.0
                visit_pair_count = 0
        log_ratios[pair] = log_ratio * min(1.0, _MAX_INDEPENDENT_VISITS / visit_count)
        log_ratios[pair] += math.log(row_sum / pair_count)
        same_camera_fractions[pair] = same_camera_count / pair_count
