"""Selection of k for the k-NN lists. A good k is close to the number of crops per identity.

The criterion is the overlap between a row's list and its neighbors' lists, which stays high while the lists contain
one identity. `neighbor_indices` is always an (N, k) array as in `Neighbors.indices`.
"""

import numpy as np
from numpy.typing import NDArray

from resight.jit import compile_kernel

MIN_K = 4
MAX_K = 30
_MAX_OVERLAP_DROP = 0.14
_PLATEAU_TOLERANCE = 0.11
_MAX_SAMPLE_SIZE = 8000


@compile_kernel(nogil=True)
def _count_shared_neighbors_by_rank(neighbor_indices: NDArray, stride: int) -> NDArray:
    """Count the triples (row, neighbor, member of both their lists) by the rank at which they first appear."""
    row_count, k = neighbor_indices.shape
    counts = np.zeros(k + 1)
    ranks = np.full(row_count, k)
    for row_index in range(0, row_count, stride):
        for rank in range(k):
            ranks[neighbor_indices[row_index, rank]] = rank
        for rank in range(1, k):
            neighbor_index = neighbor_indices[row_index, rank]
            for second_hop_rank in range(k):
                counts[max(rank, second_hop_rank, ranks[neighbor_indices[neighbor_index, second_hop_rank]])] += 1
        for rank in range(k):
            ranks[neighbor_indices[row_index, rank]] = k
    return counts[:k]


def compute_shared_neighbor_fractions(neighbor_indices: NDArray) -> NDArray:
    """Return, for list lengths 2 to k, the mean fraction of a row's list that is also in a neighbor's list.

    The mean is over at most 8,000 evenly spaced rows.
    """
    stride = 1 + len(neighbor_indices) // _MAX_SAMPLE_SIZE
    k_values = np.arange(2, neighbor_indices.shape[1] + 1)
    shared_counts = np.cumsum(_count_shared_neighbors_by_rank(np.ascontiguousarray(neighbor_indices), stride))[1:]
    return shared_counts / (k_values * (k_values - 1) * len(neighbor_indices[::stride]))


def _compute_adjusted_overlaps(neighbor_indices: NDArray) -> NDArray:
    """Return the shared fractions for list lengths from `MIN_K`, minus those of random lists."""
    row_count, k = neighbor_indices.shape
    random_overlaps = np.arange(2, k + 1) / row_count
    return (compute_shared_neighbor_fractions(neighbor_indices) - random_overlaps)[MIN_K - 2 :]


def select_k(neighbor_indices: NDArray) -> int:
    """Return the last list length before the overlap drops clearly below its peak, or k if k < `MIN_K`."""
    overlaps = _compute_adjusted_overlaps(neighbor_indices)
    if not len(overlaps):
        return neighbor_indices.shape[1]
    peak_index = int(overlaps.argmax())
    has_dropped = np.append(overlaps[peak_index + 1 :] < overlaps[peak_index] - _MAX_OVERLAP_DROP, True)
    return MIN_K + peak_index + int(has_dropped.argmax())


def is_k_too_small(neighbor_indices: NDArray) -> bool:
    """Return whether k has reached `MAX_K` with the overlap still close to its peak."""
    if neighbor_indices.shape[1] < MAX_K:
        return False
    overlaps = _compute_adjusted_overlaps(neighbor_indices)
    return bool(overlaps[-1] > overlaps.max() - _PLATEAU_TOLERANCE)
