"""Renumbering of integer labels."""

import numpy as np
from numpy.typing import NDArray

from resight.data.crops import UNKNOWN


def relabel_consecutive(labels: NDArray) -> NDArray:
    """Map (N,) labels to 0..C-1, preserving their order. Negative labels become -1."""
    is_labeled = labels >= 0
    new_labels = np.full(len(labels), -1)
    new_labels[is_labeled] = np.unique(labels[is_labeled], return_inverse=True)[1]
    return new_labels


def relabel_by_first_occurrence(labels: NDArray) -> tuple[NDArray, NDArray]:
    """Map (N,) labels to 0..C-1 in order of first occurrence. `UNKNOWN` is preserved.

    Returns:
        The (N,) new labels, and the (C,) original label of each new label.
    """
    valid_labels = labels[labels != UNKNOWN]
    first_indices = np.unique(valid_labels, return_index=True)[1]
    original_labels = valid_labels[np.sort(first_indices)]
    lookup_table = np.full(labels.max() + 2, UNKNOWN)  # UNKNOWN indexes the extra last entry
    lookup_table[original_labels] = np.arange(len(original_labels))
    return lookup_table[labels], original_labels
