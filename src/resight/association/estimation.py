"""The two parameter estimates of EM: from a soft matching at the start, and from a partition afterwards."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from resight.association.appearance import AppearanceModel
from resight.association.constraints import Constraints
from resight.association.matching import Matching
from resight.association.model import AssociationModel
from resight.association.partition import Memberships, Partition
from resight.association.tracklets import expand_ranges
from resight.association.transition_fitting import TransitionEstimator
from resight.association.transitions import find_cells
from resight.graph.pairs import compute_pair_cosines

_MIN_PROBABILITY = 0.01
_MAX_SAMPLED_PARTNERS = 32  # for each tracklet and group, which keeps large groups linear


def _estimate_third_match_factor(partner_counts: NDArray) -> float:
    matched_count = np.sum(partner_counts > 0) + 1
    return min(1.0, float((np.sum(partner_counts > 1) + 1) * len(partner_counts) / matched_count**2))


def initialize_model(
    appearance: AppearanceModel, matching: Matching, candidates: NDArray, constraints: Constraints
) -> AssociationModel:
    """Return the first estimate, given the `matching` of the (P, 2) `candidates`."""
    tracklet_count = len(constraints.labels)
    partner_counts = np.bincount(candidates[matching.probabilities > 0.5].ravel(), minlength=tracklet_count)
    camera_sizes = np.bincount(matching.transitions.cameras)
    return AssociationModel(
        appearance=appearance,
        transitions=matching.transitions,
        match_rate=2 * (matching.probabilities.sum() + 1) / tracklet_count**2,
        new_identity_weight=tracklet_count / 2,
        third_match_factor=_estimate_third_match_factor(partner_counts),
        overlap_rate=2 * len(constraints.simultaneous_pairs) / max(1, int(camera_sizes @ (camera_sizes - 1))),
    )


def _sample_genuine_pairs(partition: Partition, memberships: Memberships) -> tuple[NDArray, NDArray, NDArray]:
    """Return sources, targets and weights of tracklet pairs. A membership's weights sum to its probability."""
    is_likely = memberships.probabilities > _MIN_PROBABILITY
    tracklet_indices, group_ids, probabilities = (values[is_likely] for values in memberships)
    members, ranges = partition.list_members()
    sizes = partition.statistics.sizes[group_ids]
    sample_sizes = np.minimum(sizes, _MAX_SAMPLED_PARTNERS)
    rows, steps = expand_ranges(np.zeros_like(sizes), sample_sizes)
    # Evenly spaced members, from a start that differs between tracklets.
    offsets = (steps * sizes[rows] // sample_sizes[rows] + tracklet_indices[rows]) % sizes[rows]
    targets = members[ranges[group_ids[rows], 0] + offsets]
    is_distinct = targets != tracklet_indices[rows]
    rows = rows[is_distinct]
    return tracklet_indices[rows], targets[is_distinct], probabilities[rows] / np.bincount(rows)[rows]


def update_model(
    model: AssociationModel,
    embeddings: NDArray,
    partition: Partition,
    memberships: Memberships,
    estimators: list[TransitionEstimator],
) -> AssociationModel:
    """Return the estimate from the leave-one-out `memberships` of `partition`.

    A tracklet is scored without its own contribution to its group, which limits self-confirmation. `estimators` are
    alternative clock corrections, of which the one with the highest likelihood is used.
    """
    tracklet_count = len(embeddings)
    sources, targets, weights = _sample_genuine_pairs(partition, memberships)
    cameras = model.transitions.cameras
    cosines = compute_pair_cosines(embeddings, sources, targets)
    transition_fits = []
    for estimator in estimators:
        cells = find_cells(estimator.uniform, sources, targets)
        transitions = estimator.fit(cells, weights / 2)  # each pair is sampled from both ends
        transition_fits.append((transitions, weights @ np.log(transitions.ratios.ravel()[cells])))
    sizes = partition.statistics.sizes
    is_member = partition.group_ids[memberships.tracklet_indices] == memberships.group_ids
    genuine_pair_count = memberships.probabilities @ (sizes[memberships.group_ids] - is_member)
    singleton_count = tracklet_count - memberships.probabilities.sum() + 0.5
    return replace(
        model,
        appearance=model.appearance.fit_genuine(cosines, weights, cameras[sources] == cameras[targets]),
        transitions=max(transition_fits, key=lambda fit: fit[1])[0],
        match_rate=(genuine_pair_count + 1) / tracklet_count**2,
        new_identity_weight=singleton_count * tracklet_count / max(tracklet_count - singleton_count, 1),
        third_match_factor=_estimate_third_match_factor(sizes[partition.group_ids] - 1),
    )
