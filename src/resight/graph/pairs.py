"""Operations on sparse sets of pairs."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.jit import compile_kernel


@compile_kernel(nogil=True, fastmath=True)
def compute_pair_cosines(embeddings: NDArray, source_indices: NDArray, target_indices: NDArray) -> NDArray:
    """Return the (M,) dot products of M pairs of rows of `embeddings`, without gathering (M, D) copies."""
    cosines = np.empty(len(source_indices), np.float32)
    for pair_index in range(len(source_indices)):
        source = embeddings[source_indices[pair_index]]
        target = embeddings[target_indices[pair_index]]
        dot_product = np.float32(0)
        for dimension in range(len(source)):
            dot_product += source[dimension] * target[dimension]
        cosines[pair_index] = dot_product
    return cosines


def get_entry_row_indices(matrix: csr_array) -> NDArray:
    """Return the row index of each stored entry, aligned with `matrix.indices` and `matrix.data`."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def compute_row_maxima(matrix: csr_array) -> tuple[NDArray, NDArray]:
    """Return each row's largest stored value and the lowest column that has it; 0 and -1 for an empty row.

    SciPy's `argmax` is not used because it loops over the rows in Python.
    """
    row_count, column_count = matrix.shape
    entry_counts = np.diff(matrix.indptr)
    is_nonempty = entry_counts > 0
    row_starts = matrix.indptr[:-1][is_nonempty]
    maxima = np.zeros(row_count, matrix.dtype)
    maxima[is_nonempty] = np.maximum.reduceat(matrix.data, row_starts)
    candidate_columns = np.where(matrix.data == np.repeat(maxima, entry_counts), matrix.indices, column_count)
    column_indices = np.full(row_count, -1)
    column_indices[is_nonempty] = np.minimum.reduceat(candidate_columns, row_starts)
    return maxima, column_indices
