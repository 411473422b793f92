"""Association from its definitions: by enumeration, and pair by pair."""

from itertools import combinations, product

import numpy as np


def compute_matching_marginals(odds, slots):
    """Return each pair's probability, summed over all subsets of pairs that share no slot."""
    marginals = np.zeros(len(odds))
    total = 0.0
    for selection in product([False, True], repeat=len(odds)):
        is_selected = np.array(selection)
        used_slots = slots[:, is_selected].ravel()
        if len(set(used_slots)) == len(used_slots):
            weight = odds[is_selected].prod()
            marginals += weight * is_selected
            total += weight
    return marginals / total


def list_simultaneous_pairs(stream_ids, spans):
    return [
        (source, target)
        for source, target in combinations(range(len(spans)), 2)
        if stream_ids[source] == stream_ids[target]
        and spans[source, 0] <= spans[target, 1]
        and spans[target, 0] <= spans[source, 1]
    ]


def find_gap_column(source_span, target_span, is_same_recording, bins_per_side):
    """Return the column of the gap from the source to the target, with 6 bins per factor of e from 4 seconds."""
    if not is_same_recording or np.isnan([source_span, target_span]).any():
        return 2 * bins_per_side + 1
    if target_span[0] >= source_span[1]:
        return bins_per_side + 1 + int(6 * np.log(1 + (target_span[0] - source_span[1]) / 4))
    if source_span[0] > target_span[1]:
        return bins_per_side - 1 - int(6 * np.log(1 + (source_span[0] - target_span[1]) / 4))
    return bins_per_side


def merge_mutual_best(count, score_groups, threshold):
    """In each round, score all pairs of groups anew and merge those that are each other's best."""
    groups = [(index,) for index in range(count)]
    while True:
        scores = {pair: score_groups(*pair) for pair in combinations(groups, 2)}
        scores = {pair: score for pair, score in scores.items() if score > threshold}
        best_pairs = [
            pair
            for pair, score in scores.items()
            if score == max(other_score for other, other_score in scores.items() if set(other) & set(pair))
        ]
        if not best_pairs:
            return sorted(map(list, groups))
        for source, target in best_pairs:
            groups = sorted({*groups, tuple(sorted(source + target))} - {source, target})
