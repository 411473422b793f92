"""A partition of tracklets into groups that can be merged incrementally."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.association.appearance import GroupStatistics
from resight.association.constraints import Constraints
from resight.association.model import AssociationModel, GroupPairs
from resight.graph.pairs import compute_pair_cosines
from resight.graph.transforms import build_one_hot


class Memberships(NamedTuple):
    """Leave-one-out posteriors of P pairs of a tracklet and a group.

    Attributes:
        tracklet_indices: (P,) tracklets.
        group_ids: (P,) groups.
        probabilities: (P,) the probability that the tracklet belongs with the group's other tracklets. What a
            tracklet's probabilities leave of 1 is the probability that it is its person's only tracklet.
    """

    tracklet_indices: NDArray
    group_ids: NDArray
    probabilities: NDArray


def _sort_distinct(keys: NDArray) -> NDArray:
    """Return `np.unique(keys)` for non-negative integers. Its hash table is several times slower than this sort."""
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) != 0]


def _remove_keys(sorted_keys: NDArray, removed_keys: NDArray) -> NDArray:
    offsets = np.searchsorted(sorted_keys, removed_keys)
    return np.delete(sorted_keys, offsets[np.append(sorted_keys, -1)[offsets] == removed_keys])


def _encode_pairs(pairs: NDArray, count: int) -> NDArray:
    """Return one integer for each unordered pair of different indices below `count`."""
    lower = np.minimum(pairs[:, 0], pairs[:, 1])
    upper = np.maximum(pairs[:, 0], pairs[:, 1])
    return (lower * count + upper)[lower != upper]


def _summarize_groups(sizes: NDArray, embedding_sums: NDArray, density_sums: NDArray) -> GroupStatistics:
    norms = np.sqrt(np.einsum("ij,ij->i", embedding_sums, embedding_sums)).clip(min=1e-6)
    return GroupStatistics(sizes, norms, density_sums / np.maximum(sizes, 1))


class Partition:
    """Groups of M tracklets. A group's id is the lowest index among its tracklets.

    Args:
        embeddings: (M, D) centered unit embeddings.
        densities: (M,) from `Cohort.compute_densities`.
        constraints: The initial groups, and the tracklets that no group may hold together.

    Attributes:
        group_ids: (M,) the group of each tracklet.
        sums: (M, D) the sum of each group's embeddings, in the row of its id.
        statistics: Likewise indexed by group id.
    """

    def __init__(self, embeddings: NDArray, densities: NDArray, constraints: Constraints) -> None:
        count = len(embeddings)
        self._embeddings = embeddings
        self._tracklet_statistics = _summarize_groups(np.ones(count, int), embeddings, densities)
        self._cannot_link = constraints.cannot_link
        _, first_indices, label_indices = np.unique(constraints.labels, return_index=True, return_inverse=True)
        self.group_ids = first_indices[label_indices]
        one_hot = build_one_hot(self.group_ids)
        one_hot.resize(count, count)
        self.sums = one_hot.T @ embeddings
        self._density_sums = np.bincount(self.group_ids, densities, count)
        self.statistics = _summarize_groups(np.bincount(self.group_ids, minlength=count), self.sums, self._density_sums)

    def __len__(self) -> int:
        return int(np.count_nonzero(self.statistics.sizes))

    def merge(self, pairs: NDArray) -> None:
        """Merge (P, 2) disjoint pairs of groups, each with its lower id first."""
        survivors, absorbed = pairs.T
        sizes = self.statistics.sizes
        for values in (self.sums, self._density_sums, sizes):
            values[survivors] += values[absorbed]
        sizes[absorbed] = 0
        updated = _summarize_groups(sizes[survivors], self.sums[survivors], self._density_sums[survivors])
        self.statistics.norms[survivors] = updated.norms
        self.statistics.densities[survivors] = updated.densities
        new_ids = np.arange(len(self.group_ids))
        new_ids[absorbed] = survivors
        self.group_ids = new_ids[self.group_ids]

    def list_members(self) -> tuple[NDArray, NDArray]:
        """Return the (M,) tracklets sorted by group and time, and each group id's (M, 2) start and end among them."""
        ends = np.cumsum(self.statistics.sizes)
        return np.argsort(self.group_ids, kind="stable"), np.column_stack([ends - self.statistics.sizes, ends])

    def find_mergeable_pairs(self, tracklet_pairs: NDArray) -> NDArray:
        """Return the distinct (P, 2) pairs of groups that `tracklet_pairs` connect and no constraint separates."""
        count = len(self.group_ids)
        keys = _sort_distinct(_encode_pairs(self.group_ids[tracklet_pairs], count))
        keys = _remove_keys(keys, _encode_pairs(self.group_ids[self._cannot_link], count))
        return np.column_stack(np.divmod(keys, count))

    def score_merges(self, model: AssociationModel, pairs: NDArray) -> NDArray:
        """Return the (P,) log odds that each pair of groups is one person."""
        source_ids, target_ids = np.ascontiguousarray(pairs.T)
        sources = self.statistics.take(source_ids)
        targets = self.statistics.take(target_ids)
        cosines = compute_pair_cosines(self.sums, source_ids, target_ids) / (sources.norms * targets.norms)
        members, ranges = self.list_members()
        return model.compute_merge_log_odds(
            GroupPairs(cosines, sources, targets, members, ranges[source_ids], ranges[target_ids])
        )

    def compute_memberships(self, model: AssociationModel, tracklet_pairs: NDArray) -> Memberships:
        """Score each tracklet against its own group and the groups of its partners in `tracklet_pairs`."""
        count = len(self.group_ids)
        grouped_indices = np.flatnonzero(self.statistics.sizes[self.group_ids] > 1)

        def encode_both_directions(pairs: NDArray) -> NDArray:
            return (pairs * count + self.group_ids[pairs[:, ::-1]]).ravel()

        keys = np.append(
            encode_both_directions(tracklet_pairs), grouped_indices * count + self.group_ids[grouped_indices]
        )
        indices, group_ids = np.divmod(
            _remove_keys(_sort_distinct(keys), encode_both_directions(self._cannot_link)), count
        )
        sources = self._tracklet_statistics.take(indices)
        targets = self.statistics.take(group_ids)
        products = compute_pair_cosines(np.concatenate([self._embeddings, self.sums]), indices, count + group_ids)

        is_member = self.group_ids[indices] == group_ids
        remainders = _summarize_groups(
            targets.sizes[is_member] - 1,
            self.sums[group_ids[is_member]] - self._embeddings[indices[is_member]],
            self._density_sums[group_ids[is_member]] - sources.densities[is_member],
        )
        for values, remainder_values in zip(targets, remainders, strict=True):
            values[is_member] = remainder_values
        products[is_member] -= sources.norms[is_member] ** 2

        members, ranges = self.list_members()
        source_ranges = np.argsort(members)[indices, None] + [0, 1]
        pairs = GroupPairs(products / targets.norms, sources, targets, members, source_ranges, ranges[group_ids])
        odds = np.exp(model.compute_membership_log_odds(pairs).clip(-50, 50))
        return Memberships(indices, group_ids, odds / (1 + np.bincount(indices, odds)[indices]))
