"""Winograd's tile transforms: `matrix @ patch @ matrix.T` at stride 4 over a feature map, in all channels at once."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from resight.backends.cpu.simd import (
    LANE_COUNT,
    compute_weighted_sum,
    create_zero_vector,
    load_vector,
    prefetch_vector,
    store_vector,
)
from resight.jit import compile_kernel
from resight.parallel import is_numba_pool_inherited

_OUT_OF_BOUNDS = -1
_PREFETCH_DISTANCE = 256  # elements; the kernel has too many streams for the hardware prefetcher


@numba.njit(inline="always")
def _load_or_zero(array: NDArray, offset: int, channel: int) -> object:
    return create_zero_vector() if offset == _OUT_OF_BOUNDS else load_vector(array, offset + channel)


@numba.njit(inline="always")
def _load_patch_row(array: NDArray, offsets: NDArray, row: int, channel: int) -> tuple:
    return (
        _load_or_zero(array, offsets[row, 0], channel),
        _load_or_zero(array, offsets[row, 1], channel),
        _load_or_zero(array, offsets[row, 2], channel),
        _load_or_zero(array, offsets[row, 3], channel),
        _load_or_zero(array, offsets[row, 4], channel),
        _load_or_zero(array, offsets[row, 5], channel),
    )


@numba.njit
def _transform_tile_row(
    source: NDArray, target: NDArray, matrix: NDArray, shape: tuple, patch_size: int, to_tiles: bool, index: int
) -> None:
    """Transform one row of tiles, first along its rows and then along its columns.

    `shape` is that of the feature maps, (B, H, W, C), and `index` counts tile rows across the batch. Patches of size 6
    overlap their neighbors by a border of 1.
    """
    batch_size, height, width, channel_count = shape
    row_count = (height + 3) // 4
    column_count = (width + 3) // 4
    image, row = divmod(index, row_count)
    border = patch_size // 6
    intermediate = np.empty(36 * LANE_COUNT, np.float32)
    offsets = np.empty((3, 6, 6), np.int64)
    map_offsets = offsets[0]
    tile_offsets = offsets[1]
    intermediate_offsets = offsets[2]
    source_offsets = map_offsets if to_tiles else tile_offsets
    target_offsets = tile_offsets if to_tiles else map_offsets
    for column in range(column_count):
        for i in range(6):
            for j in range(6):
                y = 4 * row + i - border
                x = 4 * column + j - border
                is_inside = max(i, j) < patch_size and 0 <= y < height and 0 <= x < width
                pixel_index = (image * height + y) * width + x
                tile_index = (((6 * i + j) * batch_size + image) * row_count + row) * column_count + column
                is_computed = j < patch_size or not to_tiles
                map_offsets[i, j] = pixel_index * channel_count if is_inside else _OUT_OF_BOUNDS
                tile_offsets[i, j] = tile_index * channel_count
                intermediate_offsets[i, j] = (6 * i + j) * LANE_COUNT if is_computed else _OUT_OF_BOUNDS
        for channel in range(0, channel_count, LANE_COUNT):
            for i in range(patch_size if to_tiles else 6):
                vectors = _load_patch_row(source, source_offsets, i, channel)
                for j in range(6):
                    prefetch_vector(source, source_offsets[i, j] + channel + _PREFETCH_DISTANCE)
                    store_vector(intermediate, (6 * j + i) * LANE_COUNT, compute_weighted_sum(matrix, 6 * j, vectors))
            for j in range(6 if to_tiles else patch_size):
                vectors = _load_patch_row(intermediate, intermediate_offsets, j, 0)
                for i in range(6):
                    if target_offsets[i, j] != _OUT_OF_BOUNDS:
                        offset = target_offsets[i, j] + channel
                        prefetch_vector(target, offset + _PREFETCH_DISTANCE)
                        store_vector(target, offset, compute_weighted_sum(matrix, 6 * i, vectors))


@compile_kernel(parallel=True)
def _transform_in_parallel(
    source: NDArray, target: NDArray, matrix: NDArray, shape: tuple, patch_size: int, to_tiles: bool
) -> None:
    for index in numba.prange(shape[0] * ((shape[1] + 3) // 4)):
        _transform_tile_row(source, target, matrix, shape, patch_size, to_tiles, np.int64(index))  # type: ignore[arg-type]


# A separate function, because Numba's cache does not distinguish two compilations of one function by their options.
@compile_kernel(nogil=True)
def _transform_serially(
    source: NDArray, target: NDArray, matrix: NDArray, shape: tuple, patch_size: int, to_tiles: bool
) -> None:
    for index in range(shape[0] * ((shape[1] + 3) // 4)):
        _transform_tile_row(source, target, matrix, shape, patch_size, to_tiles, index)


@contextmanager
def _match_torch_thread_count() -> Iterator[None]:
    """Give Numba as many threads as torch has, and restore both counts."""
    torch_thread_count = torch.get_num_threads()
    previous_thread_count = numba.get_num_threads()
    # Numba shares torch's OpenMP pool, and its first call widens the pool to every CPU regardless of the user's limit.
    if torch.get_num_threads() != torch_thread_count:
        torch.set_num_threads(torch_thread_count)
    numba.set_num_threads(min(torch_thread_count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    try:
        yield
    finally:
        numba.set_num_threads(previous_thread_count)


def _to_flat_array(tensor: Tensor) -> NDArray:
    flat_tensor = tensor.detach().contiguous().view(-1)
    if flat_tensor.dtype == torch.bfloat16:
        flat_tensor = flat_tensor.view(torch.uint16)
    return flat_tensor.numpy()


class ScratchBuffer(threading.local):
    """Per-thread memory that is reused between calls, and therefore stays in the processor's cache."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._storage = torch.empty(0, dtype=dtype)

    def get_view(self, *shape: int) -> Tensor:
        """Return an uninitialized tensor of `shape`, which aliases the views returned earlier."""
        element_count = math.prod(shape)
        if len(self._storage) < element_count:
            with torch.inference_mode(False):  # training cannot write to a tensor created in inference mode
                self._storage = self._storage.new_empty(element_count)
        return self._storage[:element_count].view(shape)


class TileTransform:
    """A linear map between patches of float32 or bfloat16 feature maps and 6 x 6 tiles.

    The channel count must be a multiple of `LANE_COUNT`.

    Args:
        matrix: (6, patch_size), applied along both axes of a patch.
    """

    def __init__(self, matrix: NDArray) -> None:
        self._patch_size = matrix.shape[1]
        square_matrix = np.pad(matrix, [(0, 0), (0, 6 - self._patch_size)]).astype(np.float32)
        self._matrix = square_matrix.flatten()
        self._transposed_matrix = square_matrix.T.flatten()

    def to_tiles(self, feature_maps: Tensor, buffer: ScratchBuffer) -> Tensor:
        """Transform (B, C, H, W) `feature_maps` to (36, tile_count, C) tiles, which are a view of `buffer`."""
        nhwc_maps = feature_maps.permute(0, 2, 3, 1)
        batch_size, height, width, channel_count = nhwc_maps.shape
        tiles = buffer.get_view(36, batch_size * math.ceil(height / 4) * math.ceil(width / 4), channel_count)
        self._run_kernel(nhwc_maps, tiles, tuple(nhwc_maps.shape), to_tiles=True)
        return tiles

    def from_tiles(self, tiles: Tensor, batch_size: int, size: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Apply the adjoint of `to_tiles`, for patches that do not overlap.

        Returns:
            (batch_size, C, *size) feature maps in channels-last memory format.
        """
        feature_maps = torch.empty(batch_size, tiles.shape[2], *size, dtype=dtype, memory_format=torch.channels_last)
        nhwc_maps = feature_maps.permute(0, 2, 3, 1)
        self._run_kernel(tiles, nhwc_maps, tuple(nhwc_maps.shape), to_tiles=False)
        return feature_maps

    def _run_kernel(self, source: Tensor, target: Tensor, shape: tuple[int, ...], *, to_tiles: bool) -> None:
        assert shape[3] % LANE_COUNT == 0, f"the channel count {shape[3]} is not a multiple of {LANE_COUNT}"
        matrix = self._matrix if to_tiles else self._transposed_matrix
        arguments = (_to_flat_array(source), _to_flat_array(target), matrix, shape, self._patch_size, to_tiles)
        if is_numba_pool_inherited():
            _transform_serially(*arguments)
        else:
            with _match_torch_thread_count():
                _transform_in_parallel(*arguments)
