"""The matrix operations of label propagation, and their implementation with SciPy."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


class PropagationBackend[Matrix](Protocol):
    """Operations on column blocks of (N, C) scores. A `Matrix` also supports `+`, `-` and multiplication by a scalar.

    Columns propagate independently, so only one block has to be decompressed at a time.
    """

    def split_columns(self, matrix: csr_array) -> list[Matrix]:
        """Return `matrix` as compressed blocks of columns."""

    def join_columns(self, blocks: list[Matrix]) -> csr_array:
        """Return the matrix whose compressed blocks are `blocks`."""

    def compress(self, block: Matrix) -> Matrix:
        """Return `block` without its zeros. It may be modified."""

    def decompress(self, block: Matrix) -> Matrix:
        """Return a compressed `block` in the form that the arithmetic requires."""

    def get_values(self, block: Matrix) -> Any:
        """Return a writable NumPy array or torch tensor that includes every nonzero entry of `block`."""

    def scale_rows(self, factors: NDArray, block: Matrix) -> Matrix:
        """Return diag(`factors`) @ `block`."""

    def apply_adjacency(self, block: Matrix) -> Matrix:
        """Return H H^T @ `block`, where H is the incidence matrix."""


def scale_rows(factors: NDArray, matrix: csr_array, prune_threshold: float = 0.0) -> csr_array:
    """Return diag(`factors`) @ `matrix`, without the entries whose magnitude is at most `prune_threshold`."""
    scaled = csr_array(matrix, copy=True)
    scaled.data *= np.repeat(factors.astype(np.float32), np.diff(scaled.indptr))
    scaled.data[np.abs(scaled.data) <= prune_threshold] = 0
    scaled.eliminate_zeros()
    return scaled


class SparseBackend(PropagationBackend[csr_array]):
    """One sparse block. The cost grows with the number of nonzero scores, not with N x C.

    Args:
        edges: H^T, the (E, N) hyperedge incidences.
        incidence: H.
    """

    def __init__(self, edges: csr_array, incidence: csr_array) -> None:
        self._edges = edges
        self._incidence = incidence

    def split_columns(self, matrix: csr_array) -> list[csr_array]:
        return [matrix]

    def join_columns(self, blocks: list[csr_array]) -> csr_array:
        return blocks[0]

    def compress(self, block: csr_array) -> csr_array:
        block.eliminate_zeros()
        return block

    def decompress(self, block: csr_array) -> csr_array:
        return block

    def get_values(self, block: csr_array) -> NDArray:
        return block.data

    def scale_rows(self, factors: NDArray, block: csr_array) -> csr_array:
        return scale_rows(factors, block)

    def apply_adjacency(self, block: csr_array) -> csr_array:
        return self._incidence @ (self._edges @ block)
