"""A sparse matrix on the training device."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from resight.backends.device import Device


class SparseRows:
    """An (N, P) CSR matrix whose rows are read without synchronizing with `device`, as torch's sparse indexing does."""

    def __init__(self, matrix: csr_array, device: Device) -> None:
        self._column_count = matrix.shape[1]
        self._row_bounds = torch.tensor(matrix.indptr, dtype=torch.int64, device=device.name)
        # The appended zero pads the rows that are shorter than the longest.
        self._columns = torch.tensor(np.append(matrix.indices, 0), dtype=torch.int64, device=device.name)
        self._values = torch.tensor(np.append(matrix.data, 0), dtype=torch.float32, device=device.name)
        self._offsets = torch.arange(np.diff(matrix.indptr).max(), device=device.name)

    def gather_rows(self, row_indices: Tensor) -> Tensor:
        """Return the dense (B, P) float32 rows at the (B,) `row_indices`."""
        indices = self._row_bounds[row_indices, None] + self._offsets
        indices = indices.where(indices < self._row_bounds[row_indices + 1, None], -1)
        rows = self._values.new_zeros(len(row_indices), self._column_count)
        return rows.scatter_add_(1, self._columns[indices], self._values[indices])
