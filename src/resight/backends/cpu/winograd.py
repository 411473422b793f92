"""3 x 3 convolution by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016), forward and backward.

It needs a quarter of the multiplications of direct convolution, which is all that PyTorch has on a CPU. In float32,
results agree to about 1e-6 of their scale. In bfloat16 they agree to 1e-2, five times the error of direct
convolution, which moves an embedding by a cosine distance of about 1e-4.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from resight.backends.cpu.simd import LANE_COUNT
from resight.backends.cpu.tile_transform import ScratchBuffer, TileTransform

# With fewer channels, the tile transforms of a bfloat16 forward pass cost more than they save.
_MIN_BFLOAT16_CHANNELS = 128
# These have less than half the rounding error of the usual points 0, +-1 and +-2.
_INTERPOLATION_POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)


def _build_vandermonde_matrix(coefficient_count: int) -> NDArray:
    """Return the matrix that evaluates a polynomial at the interpolation points and at infinity."""
    finite_rows = np.vander(_INTERPOLATION_POINTS, coefficient_count, increasing=True)
    return np.vstack([finite_rows, np.eye(coefficient_count)[-1]])


_INTERPOLATION_MATRIX = np.linalg.inv(_build_vandermonde_matrix(6)).T
_INPUT_TRANSFORM = TileTransform(_INTERPOLATION_MATRIX)
_FILTER_TRANSFORM = TileTransform(_build_vandermonde_matrix(3))
_OUTPUT_TRANSFORM = TileTransform(_build_vandermonde_matrix(4))
# The backward pass is the same convolution with both spatial axes flipped, so it reuses the filter transform.
_OUTPUT_GRADIENT_TRANSFORM = TileTransform(_INTERPOLATION_MATRIX[:, ::-1])
_INPUT_GRADIENT_TRANSFORM = TileTransform(_build_vandermonde_matrix(4)[:, ::-1])


@cache
def _get_scratch_buffers(dtype: torch.dtype) -> list[ScratchBuffer]:
    return [ScratchBuffer(dtype) for _ in range(3)]


def _multiply_tiles(left: Tensor, right: Tensor, buffer: ScratchBuffer) -> Tensor:
    return torch.bmm(left, right, out=buffer.get_view(36, left.shape[1], right.shape[2]))


class _WinogradFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, filter_tiles: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        if inputs.dtype == torch.bfloat16 and inputs.shape[1] < _MIN_BFLOAT16_CHANNELS:
            return functional.conv2d(inputs, weight, padding=1)
        input_buffer, filter_buffer, output_buffer = _get_scratch_buffers(inputs.dtype)
        if filter_tiles is None:
            filter_tiles = _FILTER_TRANSFORM.to_tiles(weight, filter_buffer)
        input_tiles = _INPUT_TRANSFORM.to_tiles(inputs, input_buffer)
        output_tiles = _multiply_tiles(input_tiles, filter_tiles.mT, output_buffer)
        return _OUTPUT_TRANSFORM.from_tiles(output_tiles, len(inputs), inputs.shape[2:], inputs.dtype)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        inputs, weight = context.saved_tensors
        gradient_buffer, filter_buffer, input_buffer = _get_scratch_buffers(inputs.dtype)
        gradient_tiles = _OUTPUT_GRADIENT_TRANSFORM.to_tiles(output_gradient, gradient_buffer)
        input_gradient = None
        weight_gradient = None
        if context.needs_input_grad[0]:
            filter_tiles = _FILTER_TRANSFORM.to_tiles(weight, filter_buffer)
            products = _multiply_tiles(gradient_tiles, filter_tiles, input_buffer)
            input_gradient = _INPUT_GRADIENT_TRANSFORM.from_tiles(products, len(inputs), inputs.shape[2:], inputs.dtype)
        if context.needs_input_grad[1]:
            input_tiles = _INPUT_GRADIENT_TRANSFORM.to_tiles(inputs, input_buffer)
            products = _multiply_tiles(gradient_tiles.mT, input_tiles, filter_buffer)
            weight_gradient = _FILTER_TRANSFORM.from_tiles(products, len(weight), (3, 3), torch.float32)
        return input_gradient, weight_gradient, None


class WinogradConv2d(nn.Conv2d):
    """A Conv2d that uses Winograd's algorithm for CPU inputs of at least 4 x 4, in float32 or under autocast.

    Attributes:
        filter_tiles: The transformed weight inside `cache_transformed_filters`, otherwise None.
    """

    filter_tiles: Tensor | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        """Convolve (B, C, H, W) `inputs`."""
        use_bfloat16 = torch.is_autocast_enabled("cpu")
        if inputs.is_cpu and min(inputs.shape[2:]) >= 4 and (use_bfloat16 or inputs.dtype == torch.float32):
            inputs = inputs.bfloat16() if use_bfloat16 else inputs
            return _WinogradFunction.apply(inputs, self.weight, self.filter_tiles)
        return super().forward(inputs)


def _is_eligible(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == (3, 3)
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and layer.groups == 1
        and layer.bias is None
        and layer.padding_mode == "zeros"
        and layer.in_channels % LANE_COUNT == 0
        and layer.out_channels % LANE_COUNT == 0
    )


def enable_winograd(module: nn.Module) -> None:
    """Convert, in place, each dense 3 x 3 convolution with stride 1, no bias and multiples of `LANE_COUNT` channels."""
    for layer in module.modules():
        if _is_eligible(layer):
            layer.__class__ = WinogradConv2d


def disable_winograd(module: nn.Module) -> None:
    """Undo `enable_winograd`, for tools that support only torch's built-in layers."""
    for layer in module.modules():
        if isinstance(layer, WinogradConv2d):
            layer.__class__ = nn.Conv2d  # type: ignore[assignment]


@contextmanager
def cache_transformed_filters(module: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Transform the filters of `module` once, to `dtype`. No weight may change inside the block."""
    layers = [layer for layer in module.modules() if isinstance(layer, WinogradConv2d) and layer.weight.is_cpu]
    for layer in layers:
        layer.filter_tiles = _FILTER_TRANSFORM.to_tiles(layer.weight, ScratchBuffer(dtype))
    try:
        yield
    finally:
        for layer in layers:
            layer.filter_tiles = None
