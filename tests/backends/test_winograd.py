"""The Winograd convolution against direct convolution in float64."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional

from resight.backends.cpu.tile_transform import ScratchBuffer
from resight.backends.cpu.winograd import WinogradConv2d, cache_transformed_filters, enable_winograd
from resight.backends.device import CPU, Device
from resight.backends.module import prepare_module


def assert_close(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=1e-5 * expected.abs().max().item())


def compute_result_pairs(shape, out_channels, memory_format=torch.channels_last, bfloat16=False):
    """Return (actual, expected) pairs of the output, the input gradient and the weight gradient."""
    torch.manual_seed(0)
    layer = WinogradConv2d(shape[1], out_channels, 3, padding=1, bias=False).to(memory_format=memory_format)
    inputs = torch.randn(shape).relu().contiguous(memory_format=memory_format).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        actual = layer(inputs)
    assert (type(actual.grad_fn).__name__ == "_WinogradFunctionBackward") == (min(shape[2:]) >= 4)
    expected = functional.conv2d(inputs.double(), layer.weight.double(), padding=1)
    output_gradient = torch.randn(actual.shape)
    results = [
        (output, *torch.autograd.grad((output * output_gradient).sum(), [inputs, layer.weight]))
        for output in (actual, expected)
    ]
    return zip(*results, strict=True)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("shape", "out_channels"),
    [((1, 32, 4, 4), 32), ((3, 32, 8, 4), 64), ((2, 96, 16, 12), 32), ((2, 32, 7, 5), 32), ((2, 32, 6, 3), 32)],
)
def test_output_and_gradients_match_direct_convolution(shape, out_channels, memory_format):
    for actual, expected in compute_result_pairs(shape, out_channels, memory_format):
        assert_close(actual, expected)


@pytest.mark.parametrize("in_channels", [32, 128])
def test_bfloat16_error_is_below_two_percent_and_unbiased(in_channels):
    for actual, expected in compute_result_pairs((4, in_channels, 12, 6), 64, bfloat16=True):
        assert (actual - expected).norm() < 0.02 * expected.norm()
        assert ((actual * expected).sum() / expected.square().sum()).item() == pytest.approx(1, abs=2e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_filter_cache_preserves_output_and_is_cleared(dtype):
    layer = WinogradConv2d(128, 32, 3, padding=1, bias=False)
    inputs = torch.randn(2, 128, 8, 4)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16), torch.no_grad():
        with cache_transformed_filters(layer, dtype):
            actual = layer(inputs)
        assert torch.equal(actual, layer(inputs))
        layer.weight.zero_()
        assert not layer(inputs).any()


@pytest.mark.parametrize("is_weight_trainable", [False, True])
def test_backward_computes_either_gradient_alone(is_weight_trainable):
    torch.manual_seed(0)
    layer = WinogradConv2d(32, 32, 3, padding=1, bias=False).requires_grad_(is_weight_trainable)
    inputs = torch.randn(2, 32, 8, 8, requires_grad=not is_weight_trainable)
    variable = layer.weight if is_weight_trainable else inputs
    (actual,) = torch.autograd.grad(layer(inputs).sum(), variable)
    direct_output = functional.conv2d(inputs.double(), layer.weight.double(), padding=1)
    (expected,) = torch.autograd.grad(direct_output.sum(), variable)
    assert_close(actual, expected)


def test_scratch_buffer_is_reused_within_thread_only():
    buffer = ScratchBuffer(torch.float32)
    with torch.inference_mode():
        buffer.get_view(3, 4)
    view = buffer.get_view(2, 2).zero_()
    assert buffer.get_view(5).data_ptr() == view.data_ptr()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(buffer.get_view, 2, 2).result().data_ptr() != view.data_ptr()


def test_kernel_rejects_channel_count_that_is_not_multiple_of_lane_count():
    with pytest.raises(AssertionError):
        WinogradConv2d(37, 32, 3, padding=1, bias=False)(torch.zeros(1, 37, 4, 4))


def test_enable_winograd_converts_only_eligible_convolutions():
    eligible_options = {"in_channels": 32, "out_channels": 32, "kernel_size": 3, "padding": 1, "bias": False}
    overrides = [
        {},
        {"bias": True},
        {"stride": 2},
        {"padding": 0},
        {"dilation": 2},
        {"groups": 2},
        {"kernel_size": 1},
        {"padding_mode": "reflect"},
        {"in_channels": 3},
        {"out_channels": 48},
    ]
    layers = nn.ModuleList(nn.Conv2d(**eligible_options | override) for override in overrides)
    state_keys = list(layers.state_dict())
    enable_winograd(layers)
    assert [type(layer) for layer in layers] == [WinogradConv2d] + [nn.Conv2d] * 9
    assert list(layers.state_dict()) == state_keys


@pytest.mark.parametrize(("device", "expected_class"), [(CPU, WinogradConv2d), (Device("meta"), nn.Conv2d)])
def test_prepare_module_enables_winograd_on_cpu_only(device, expected_class):
    layer = prepare_module(nn.Conv2d(32, 32, 3, padding=1, bias=False), device)
    assert type(layer) is expected_class
    assert layer.weight.device.type == device.type
