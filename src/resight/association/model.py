"""The posterior odds that two groups of tracklets are one person: prior times appearance times transitions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.association.appearance import AppearanceModel, GroupStatistics
from resight.association.transitions import Transitions, score_transitions

_COEXISTENCE_WEIGHT = 4.0
_OUTLIER_WEIGHT = 0.5
_SIZE_PENALTY = 2.0
_SIZE_PENALTY_POPULATION = 150


class GroupPairs(NamedTuple):
    """P pairs of groups.

    Attributes:
        cosines: (P,) cosines between the centroids.
        sources: The first group of each pair.
        targets: The second group of each pair.
        members: Tracklet indices, sorted by group.
        source_ranges: (P, 2) start and end of each first group in `members`.
        target_ranges: (P, 2) the same for each second group.
    """

    cosines: NDArray
    sources: GroupStatistics
    targets: GroupStatistics
    members: NDArray
    source_ranges: NDArray
    target_ranges: NDArray


@dataclass(frozen=True, kw_only=True)
class AssociationModel:
    """All parameters, each estimated from the site's own unlabeled tracklets.

    Attributes:
        appearance: The score distributions.
        transitions: The table of camera pairs and time gaps.
        match_rate: The fraction of all tracklet pairs that are one person.
        new_identity_weight: The concentration of a Chinese restaurant process. A tracklet joins a group of n with
            prior odds n / `new_identity_weight` against being its person's only tracklet.
        third_match_factor: The rate at which a matched tracklet has another match, relative to any tracklet's rate
            of a match. It is near 0 where nobody is seen more than twice, and at most 1.
        overlap_rate: The fraction of same-camera pairs that are simultaneous.
    """

    appearance: AppearanceModel
    transitions: Transitions
    match_rate: float
    new_identity_weight: float
    third_match_factor: float
    overlap_rate: float

    def compute_merge_log_odds(self, pairs: GroupPairs) -> NDArray:
        """Return the (P,) log odds that two groups are one person rather than two."""
        larger_sizes = np.maximum(pairs.sources.sizes, pairs.targets.sizes)
        smaller_sizes = np.minimum(pairs.sources.sizes, pairs.targets.sizes)
        # Where few people are seen only once, a small group is probably part of a large one.
        join_ratios = np.maximum(larger_sizes / self.new_identity_weight / self.match_rate, 1)
        log_priors = np.log(self.match_rate) + _OUTLIER_WEIGHT * np.log(join_ratios) / smaller_sizes
        # Two groups that each have a typical person's size are probably two people, and the more people there are, the
        # more near-identical impostors there are among them.
        typical_size = 1 + self.match_rate * len(self.transitions.cameras)
        size_penalty = _SIZE_PENALTY * np.log1p(1 / (self.match_rate * _SIZE_PENALTY_POPULATION))
        log_priors -= size_penalty * np.minimum((smaller_sizes - 1) / typical_size, 1)
        return log_priors + self._compute_log_ratios(pairs)

    def compute_membership_log_odds(self, pairs: GroupPairs) -> NDArray:
        """Return the (P,) log odds that a single tracklet belongs to a group rather than to no other tracklet."""
        return np.log(pairs.targets.sizes / self.new_identity_weight) + self._compute_log_ratios(pairs)

    def _compute_log_ratios(self, pairs: GroupPairs) -> NDArray:
        log_ratios = np.empty(len(pairs.cosines))
        same_camera_fractions = np.empty(len(pairs.cosines))
        score_transitions(
            self.transitions, pairs.members, pairs.source_ranges, pairs.target_ranges, log_ratios, same_camera_fractions
        )
        log_ratios += self.appearance.compute_log_ratios(
            pairs.cosines, pairs.sources, pairs.targets, same_camera_fractions
        )
        pair_counts = pairs.sources.sizes * pairs.targets.sizes
        log_ratios += np.log(self.third_match_factor) * np.minimum(pair_counts - 1, 2)
        # Only groups that never overlap in time are scored, which is evidence if two people probably would have.
        return log_ratios + _COEXISTENCE_WEIGHT * np.log1p(self.overlap_rate * same_camera_fractions * pair_counts)
