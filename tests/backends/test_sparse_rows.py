import pytest
import torch
from numpy.testing import assert_allclose
from scipy.sparse import random_array

from resight.backends.device import CPU
from resight.backends.sparse_rows import SparseRows


@pytest.mark.parametrize("density", [0, 0.1, 1])
def test_gathered_rows_match_dense_matrix(density):
    matrix = random_array((20, 7), density=density, format="csr", rng=0)
    row_indices = [19, 0, 3, 3, 12]
    actual = SparseRows(matrix, CPU).gather_rows(torch.tensor(row_indices))
    assert_allclose(actual, matrix.toarray()[row_indices], rtol=1e-6)
