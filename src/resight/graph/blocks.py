"""The blocks of the similarity matrix that a k-NN search scores."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from resight.graph.kmeans import find_nearest_centroids, fit_spherical_kmeans
from resight.spatiotemporal.model import TimeScoreTable

TILE_SIZE = 1024
CELL_SIZE = 256  # mean number of embeddings per cell of the inverted file
PROBE_COUNT = 12


class Block(NamedTuple):
    """A submatrix of the (N, N) similarity matrix.

    Attributes:
        row_indices: The embeddings on its rows.
        column_indices: The embeddings on its columns.
    """

    row_indices: NDArray
    column_indices: NDArray


def _split_into_tiles(indices: NDArray) -> list[NDArray]:
    return [indices[start : start + TILE_SIZE] for start in range(0, len(indices), TILE_SIZE)]


def _invert_assignments(cell_ids: NDArray, cell_count: int) -> list[NDArray]:
    """Return, for each cell, the indices of the rows of the (N, k) array `cell_ids` that contain it."""
    order = np.argsort(cell_ids, axis=None, kind="stable")
    boundaries = np.cumsum(np.bincount(cell_ids.ravel(), minlength=cell_count))[:-1]
    return np.split(order // cell_ids.shape[1], boundaries)


def build_appearance_blocks(embeddings: NDArray) -> list[Block]:
    """Return the blocks of an inverted file (IVF) search over (N, D) unit embeddings.

    Spherical k-means partitions the embeddings into cells. Each embedding is paired with the members of its
    `PROBE_COUNT` nearest cells.
    """
    cell_count = max(1, len(embeddings) // CELL_SIZE)
    centroids = fit_spherical_kmeans(embeddings, cell_count)
    probed_cells = find_nearest_centroids(embeddings, centroids, min(PROBE_COUNT, cell_count))
    queries_by_cell = _invert_assignments(probed_cells, cell_count)
    members_by_cell = _invert_assignments(probed_cells[:, :1], cell_count)
    return [
        Block(row_indices, column_indices)
        for query_indices, member_indices in zip(queries_by_cell, members_by_cell, strict=True)
        for row_indices in _split_into_tiles(query_indices)
        for column_indices in _split_into_tiles(member_indices)
    ]


def iterate_temporal_blocks(row_count: int, time_table: TimeScoreTable | None, max_tile_offset: int) -> Iterator[Block]:
    """Split the rows into tiles in time order, and pair each tile with itself and the next `max_tile_offset` tiles.

    Without a `time_table`, the tiles are in row order.
    """
    if time_table is None:
        order = np.arange(row_count)
    else:
        order = np.lexsort([time_table.corrected_times, time_table.recordings])
    tiles = _split_into_tiles(order)
    # Small offsets come first: their high scores raise the top-k thresholds, which prunes the later blocks.
    for offset in range(min(max_tile_offset + 1, len(tiles))):
        yield from map(Block, tiles, tiles[offset:], strict=False)
