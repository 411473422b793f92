"""Blockwise k-NN search by appearance and time, in O(N k) memory."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.backends.device import CPU, Device
from resight.graph.blocks import Block, build_appearance_blocks, iterate_temporal_blocks
from resight.graph.transforms import l2_normalize_inplace
from resight.jit import compile_kernel
from resight.progress import track_progress
from resight.spatiotemporal.model import (
    TimeScoreTable,
    compute_time_score,
    create_empty_time_table,
    create_time_score_bound,
)

MAX_EXACT_SEARCH_SIZE = 25_000


class Neighbors(NamedTuple):
    """k-NN lists in descending order of score, with each row itself in column 0.

    Attributes:
        indices: (N, k) int32 row indices, distinct within each list.
        scores: (N, k) float32 scores.
    """

    indices: NDArray
    scores: NDArray


def build_knn_matrix(neighbor_indices: NDArray, values: NDArray | float = 1.0) -> csr_array:
    """Return (N, k) lists as a sparse (N, N) float32 matrix. `values` is broadcast to (N, k)."""
    row_count, k = neighbor_indices.shape
    data = np.array(np.broadcast_to(values, neighbor_indices.shape), np.float32).ravel()
    index_dtype = np.int32 if neighbor_indices.size < 2**31 else np.int64
    indptr = np.arange(row_count + 1, dtype=index_dtype) * k
    return csr_array((data, neighbor_indices.flatten(), indptr), shape=(row_count, row_count))


# Reference counting of the arrays would double the run time, so Numba's runtime is disabled.
@compile_kernel(nogil=True, _nrt=False)
def _update_top_k(
    appearance_scores: NDArray,
    row_indices: NDArray,
    column_indices: NDArray,
    time_table: TimeScoreTable,
    max_time_score: float,
    indices: NDArray,
    scores: NDArray,
    kth_scores: NDArray,
) -> None:
    """Insert each pair of a block into the k-NN lists (`indices`, `scores`) of both its members, in place.

    The time score is looked up only if `max_time_score` would lift the pair into a list. `kth_scores` is a contiguous
    copy of the last score in each column's list.
    """
    use_time = len(time_table.corrected_times) > 0
    last_rank = indices.shape[1] - 1
    for i, row_index in enumerate(row_indices):
        row_threshold = scores[row_index, last_rank]
        for j in range(len(column_indices)):
            if appearance_scores[i, j] + max_time_score <= min(row_threshold, kth_scores[j]):
                continue
            column_index = column_indices[j]
            time_score = compute_time_score(time_table, row_index, column_index) if use_time else 0.0
            score = np.float32(appearance_scores[i, j] + time_score)
            for source_index, target_index, threshold in (
                (row_index, column_index, row_threshold),
                (column_index, row_index, kth_scores[j]),
            ):
                if score <= threshold or score <= scores[source_index, last_rank]:
                    continue
                is_duplicate = False
                for rank in range(last_rank + 1):
                    is_duplicate |= indices[source_index, rank] == target_index
                if is_duplicate:
                    continue
                rank = last_rank
                while rank > 1 and scores[source_index, rank - 1] < score:
                    indices[source_index, rank] = indices[source_index, rank - 1]
                    scores[source_index, rank] = scores[source_index, rank - 1]
                    rank -= 1
                indices[source_index, rank] = target_index
                scores[source_index, rank] = score
                row_threshold = scores[row_index, last_rank]
                kth_scores[j] = scores[column_index, last_rank]


def _create_cosine_function(embeddings: NDArray, device: Device) -> Callable[[Block], NDArray]:
    """Return a function that computes a block's cosines: with NumPy on the CPU, otherwise with torch."""
    if device.is_cpu:
        return lambda block: embeddings[block.row_indices] @ embeddings[block.column_indices].T
    import torch

    tensor = torch.from_numpy(embeddings).to(device.name)
    return lambda block: (tensor[block.row_indices] @ tensor[block.column_indices].T).cpu().numpy()


class NeighborSearch:
    """A k-NN search among a set of embeddings, which can be repeated with different time models.

    Args:
        embeddings: (N, D) float32 unit embeddings.
        max_exact_size: The largest N that is searched exhaustively. Above it, a row is compared only with its
            nearest cells of an inverted file and with the rows that are adjacent in time.
        device: The device for the matrix products.

    Attributes:
        embeddings: The embeddings that are searched.
        is_exact: Whether all pairs are scored.
    """

    def __init__(
        self, embeddings: NDArray, *, max_exact_size: int = MAX_EXACT_SEARCH_SIZE, device: Device = CPU
    ) -> None:
        self.embeddings = embeddings
        self.is_exact = len(embeddings) <= max_exact_size
        self._device = device
        self._compute_cosines = _create_cosine_function(embeddings, device)

    def apply_projection(self, embeddings: NDArray, projection: NDArray) -> None:
        """Search the normalized rows of `embeddings @ projection` from now on. The inverted file is not rebuilt."""
        del self.embeddings, self._compute_cosines  # with a million rows, another copy would not fit in memory
        self.embeddings = l2_normalize_inplace(embeddings @ projection)
        self._compute_cosines = _create_cosine_function(self.embeddings, self._device)

    @cached_property
    def _appearance_blocks(self) -> list[Block]:
        return build_appearance_blocks(self.embeddings)

    def _list_blocks(self, time_table: TimeScoreTable | None) -> list[Block]:
        row_count = len(self.embeddings)
        if self.is_exact:
            return list(iterate_temporal_blocks(row_count, time_table, max_tile_offset=row_count))
        if time_table is None:
            return self._appearance_blocks
        return [*iterate_temporal_blocks(row_count, time_table, max_tile_offset=1), *self._appearance_blocks]

    def find_nearest(
        self,
        k: int,
        time_table: TimeScoreTable | None = None,
        compute_appearance_term: Callable[[NDArray], NDArray] = np.asarray,
    ) -> Neighbors:
        """Return the min(k, N) neighbors of each row with the highest sum of appearance term and time score.

        Args:
            k: The list length, including the row itself.
            time_table: The time scores, or None to search by appearance only.
            compute_appearance_term: Maps cosines to appearance terms. The default is the identity.
        """
        row_count = len(self.embeddings)
        k = min(k, row_count)
        blocks = self._list_blocks(time_table)
        time_table = time_table or create_empty_time_table()
        compute_max_time_score = create_time_score_bound(time_table)
        indices = np.full((row_count, k), -1, np.int32)
        scores = np.full((row_count, k), -np.inf, np.float32)
        indices[:, 0] = np.arange(row_count)
        scores[:, 0] = compute_appearance_term(np.ones(1, np.float32)) + time_table.table.max()

        def process_block(block: Block) -> None:
            appearance_scores = compute_appearance_term(self._compute_cosines(block))
            max_time_score = compute_max_time_score(*block)
            kth_scores = scores[block.column_indices, -1]
            _update_top_k(appearance_scores, *block, time_table, max_time_score, indices, scores, kth_scores)

        if k > 1:
            with track_progress("Finding neighbors", len(blocks)) as advance:
                for block in blocks:
                    process_block(block)
                    advance(1)
        # A list is incomplete if the probed cells have fewer than k members.
        incomplete_indices = np.flatnonzero(indices[:, -1] < 0)
        if len(incomplete_indices):
            process_block(Block(incomplete_indices, np.arange(k)))
        return Neighbors(indices, scores)
