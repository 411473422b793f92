"""Greedy merging of groups by their posterior odds."""

import numpy as np
from numpy.typing import NDArray

from resight.association.model import AssociationModel
from resight.association.partition import Partition
from resight.jit import compile_kernel


@compile_kernel(nogil=True)
def _find_mutual_best(pairs: NDArray, log_odds: NDArray, count: int) -> NDArray:
    """Return the indices of the `pairs` that are the best of both their groups. The earlier pair wins a tie."""
    best_indices = np.full(count, -1)
    for index in range(len(pairs)):
        for group_id in pairs[index]:
            if best_indices[group_id] < 0 or log_odds[index] > log_odds[best_indices[group_id]]:
                best_indices[group_id] = index
    is_mutual = (best_indices[pairs[:, 0]] == np.arange(len(pairs))) & (
        best_indices[pairs[:, 1]] == np.arange(len(pairs))
    )
    return np.flatnonzero(is_mutual)


def merge_groups(
    partition: Partition, model: AssociationModel, candidates: NDArray, threshold: float, min_group_count: int = 1
) -> None:
    """Merge mutually best groups of `partition` in rounds, and rescore only the groups that changed.

    Args:
        partition: The groups, which are merged in place.
        model: The source of the odds.
        candidates: (P, 2) pairs of tracklets. Only groups that they connect are compared.
        threshold: The log odds above which two groups merge.
        min_group_count: Stop at this many groups.
    """
    count = len(partition.group_ids)
    pairs = partition.find_mergeable_pairs(candidates)
    log_odds = partition.score_merges(model, pairs)
    while (is_accepted := log_odds > threshold).any() and len(partition) > min_group_count:
        best_indices = np.flatnonzero(is_accepted)[_find_mutual_best(pairs[is_accepted], log_odds[is_accepted], count)]
        best_indices = best_indices[np.argsort(-log_odds[best_indices], kind="stable")]
        merged_pairs = pairs[best_indices[: len(partition) - min_group_count]]
        partition.merge(merged_pairs)
        is_changed = np.zeros(count, bool)
        is_changed[merged_pairs] = True
        is_stale = is_changed[pairs[:, 0]] | is_changed[pairs[:, 1]]
        new_pairs = partition.find_mergeable_pairs(pairs[is_stale])
        pairs = np.concatenate([pairs[~is_stale], new_pairs])
        log_odds = np.concatenate([log_odds[~is_stale], partition.score_merges(model, new_pairs)])
