"""The matrix operations of label propagation on dense column blocks, with torch."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack
from torch import Tensor
from torch.nn import functional

from resight.backends.device import Device
from resight.labeling.sparse_backend import PropagationBackend

_CPU_BLOCK_WIDTH = 32  # a CPU is fastest while a block fits in its cache
_ACCELERATOR_BLOCK_WIDTH = 256


def _create_product_function(matrix: csr_array, device: Device) -> Callable[[Tensor], Tensor]:
    """Return a function that computes `matrix @ block`.

    A row of the product is a weighted sum of rows of the block, which `embedding_bag` computes in a fixed order, and
    on the CPU about three times as fast as torch's sparse product.
    """
    indices = torch.tensor(matrix.indices, device=device.name)
    offsets = torch.tensor(matrix.indptr, device=device.name)
    weights = torch.tensor(matrix.data, dtype=torch.float32, device=device.name)
    return lambda block: functional.embedding_bag(
        indices, block, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class DenseBackend(PropagationBackend[Tensor]):
    """Float32 blocks that are dense during a step and sparse between steps, so that no (N, C) array is allocated.

    Args:
        edges: H^T, the (E, N) hyperedge incidences.
        incidence: H.
        device: The device that stores and multiplies the blocks.
    """

    def __init__(self, edges: csr_array, incidence: csr_array, device: Device) -> None:
        self._device = device
        self._block_width = _CPU_BLOCK_WIDTH if device.is_cpu else _ACCELERATOR_BLOCK_WIDTH
        self._multiply_edges = _create_product_function(edges, device)
        self._multiply_incidence = _create_product_function(incidence, device)

    def split_columns(self, matrix: csr_array) -> list[Tensor]:
        columns = matrix.astype(np.float32).tocsc()
        blocks = []
        for start in range(0, matrix.shape[1], self._block_width):
            block = columns[:, start : start + self._block_width].toarray(order="C")
            blocks.append(self.compress(torch.from_numpy(block).to(self._device.name)))
        return blocks

    def join_columns(self, blocks: list[Tensor]) -> csr_array:
        host_blocks = (block.cpu() for block in blocks)
        return hstack(
            [csr_array((block.values().numpy(), tuple(block.indices().numpy())), block.shape) for block in host_blocks],
            format="csr",
        )

    def compress(self, block: Tensor) -> Tensor:
        return block.to_sparse()

    def decompress(self, block: Tensor) -> Tensor:
        return block.to_dense()

    def get_values(self, block: Tensor) -> Tensor:
        return block

    def scale_rows(self, factors: NDArray, block: Tensor) -> Tensor:
        return block.new_tensor(factors)[:, None] * block

    def apply_adjacency(self, block: Tensor) -> Tensor:
        return self._multiply_incidence(self._multiply_edges(block))
