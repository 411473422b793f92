import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from resight.backends.device import set_matmul_precision
from resight.config.training import OptimizerConfig
from resight.training.optimizers import Muon, compute_preconditioner, create_optimizers


def orthogonalize_by_preconditioner(matrix):
    return compute_preconditioner(matrix) @ matrix / matrix.norm()


def orthogonalize_by_svd(matrix):
    """Apply the polynomial of five Newton-Schulz steps to each singular value."""
    left_vectors, values, right_vectors = np.linalg.svd(np.array(matrix.tolist()), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left_vectors * values @ right_vectors


@pytest.mark.parametrize("scale", [1e-8, 1, 1e4])
@pytest.mark.parametrize("shape", [(1, 7), (16, 144), (8, 64)])
def test_preconditioner_preserves_singular_vectors_and_equalizes_singular_values(shape, scale):
    matrix = scale * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    actual = orthogonalize_by_preconditioner(matrix)
    assert_allclose(actual, orthogonalize_by_svd(matrix), atol=1e-4)
    assert_allclose(torch.linalg.svdvals(actual), 0.92, atol=0.3)


@pytest.mark.parametrize("rank", [1, 4])
def test_preconditioner_is_accurate_for_low_rank_matrix(rank):
    torch.manual_seed(0)
    matrix = torch.randn(64, rank) @ torch.randn(rank, 576)
    assert_allclose(orthogonalize_by_preconditioner(matrix), orthogonalize_by_svd(matrix), atol=1e-3)


@pytest.mark.parametrize("rank", [1, 4, 64])
def test_preconditioner_is_bounded_under_bfloat16_matmul_and_precision_is_restored(rank):
    torch.manual_seed(0)
    matrix = torch.randn(64, rank) @ torch.randn(rank, 576)
    original_precision = torch.backends.mkldnn.matmul.fp32_precision
    with set_matmul_precision(True):
        preconditioner = compute_preconditioner(matrix)
    assert torch.linalg.svdvals(preconditioner)[0] < 1.02 * 3.4445**5  # the polynomial's slope at 0
    assert torch.backends.mkldnn.matmul.fp32_precision == original_precision


def test_preconditioned_zero_matrix_is_zero():
    assert not (compute_preconditioner(torch.zeros(3, 5)) @ torch.zeros(3, 5)).any()


@pytest.mark.parametrize("shape", [(5, 9), (9, 5), (6, 4, 3, 3)])
def test_muon_step_is_orthogonalized_momentum_scaled_by_weight_norm(shape):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.randn(shape))
    optimizer = Muon([weight], 0.02, preconditioner_interval=1)
    momentum = 0
    expected = weight.detach().double().numpy()
    for _ in range(3):
        weight.grad = torch.randn(shape)
        momentum = 0.9 * momentum + weight.grad
        update = orthogonalize_by_svd((weight.grad + 0.9 * momentum).flatten(1)).reshape(shape)
        expected = expected - 0.02 * np.linalg.norm(expected) * update / np.linalg.norm(update)
        optimizer.step()
        assert_allclose(weight.detach(), expected, atol=1e-5)


def test_muon_recomputes_preconditioner_at_interval():
    torch.manual_seed(0)
    weight = nn.Parameter(torch.randn(4, 9))
    optimizer = Muon([weight], 0.02, preconditioner_interval=3)
    preconditioners = []
    for _ in range(7):
        weight.grad = torch.randn(4, 9)
        optimizer.step()
        preconditioners.append(optimizer.state[weight]["preconditioner"])
    assert [step for step in range(1, 7) if preconditioners[step] is not preconditioners[step - 1]] == [3, 6]


@pytest.mark.parametrize(("name", "convolution_lr"), [("muon", 0.5), ("adam", 0.1), ("sgd", 0.1)])
def test_each_trainable_parameter_has_one_optimizer_and_its_learning_rate(name, convolution_lr):
    encoder = nn.Sequential(nn.Conv2d(3, 4, 3).requires_grad_(False), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4))
    head = nn.Linear(4, 2, bias=False)
    names = {parameter: key for module in (encoder, head) for key, parameter in module.named_parameters()}
    optimizers = create_optimizers(encoder, head, OptimizerConfig(name=name, rate=0.1, matrix_rate=0.5, bias_factor=2))
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    actual = sorted((names[parameter], group["initial_lr"]) for group in groups for parameter in group["params"])
    expected = [("1.bias", 0.2), ("1.weight", convolution_lr), ("2.bias", 0.2), ("2.weight", 0.1), ("weight", 0.1)]
    assert actual == expected
