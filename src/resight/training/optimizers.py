"""The Muon optimizer, and the assignment of parameters to optimizers."""

from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor, nn

from resight.backends.device import set_matmul_precision
from resight.config.training import OptimizerConfig

_MOMENTUM = 0.9
_NEWTON_SCHULZ_STEPS = 5
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of x, x^3 and x^5


def compute_preconditioner(matrix: Tensor) -> Tensor:
    """Return the matrix that approximately orthogonalizes `matrix`, by Newton-Schulz iteration on its Gram matrix.

    Args:
        matrix: (M, N) with M <= N.

    Returns:
        An (M, M) matrix P such that the singular values of `P @ matrix` are near the Frobenius norm of `matrix`.
    """
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    gram = matrix @ matrix.T
    gram /= gram.trace().clamp(min=1e-30)
    factors = []
    with set_matmul_precision(False):  # rounding could make an eigenvalue negative, and the iteration would diverge
        for step in range(_NEWTON_SCHULZ_STEPS):
            factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
            factor.diagonal().add_(linear)
            factors.append(factor)
            if step < _NEWTON_SCHULZ_STEPS - 1:
                gram = factor @ gram @ factor
        return reduce(lambda product, factor: factor @ product, factors)


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum (Jordan et al., 2024), with a step size relative to each weight's norm.

    `torch.optim.Muon` rejects convolutions and computes in bfloat16, which many CPUs only emulate.

    Args:
        weights: Linear or convolution weights.
        learning_rate: The norm of an update, as a fraction of the norm of its weight.
        preconditioner_interval: The number of steps between recomputations of a preconditioner. The momentum
            changes direction slowly, so a preconditioner stays valid for several steps.
        bfloat16: Apply the preconditioner in bfloat16.
    """

    def __init__(
        self, weights: Iterable[Tensor], learning_rate: float, preconditioner_interval: int, *, bfloat16: bool = False
    ) -> None:
        super().__init__(weights, {"lr": learning_rate})
        self.preconditioner_interval = preconditioner_interval
        self.bfloat16 = bfloat16

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update each weight that has a gradient. The gradient is overwritten."""
        for group in self.param_groups:
            for weight_index, weight in enumerate(group["params"]):
                if weight.grad is not None:
                    self._update_weight(weight, weight.grad, weight_index, group["lr"])

    def _update_weight(self, weight: Tensor, gradient: Tensor, weight_index: int, learning_rate: float) -> None:
        state = self.state[weight]
        if not state:
            state["momentum"] = torch.zeros_like(weight)
            state["step"] = torch.tensor(weight_index)  # staggers the recomputations across weights
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        # The channels-last order matches the memory layout, so flattening does not copy.
        nesterov_update = gradient.lerp_(momentum, _MOMENTUM).movedim(1, -1)
        matrix = nesterov_update.flatten(1)
        is_tall = matrix.shape[0] > matrix.shape[1]
        if "preconditioner" not in state or state["step"] % self.preconditioner_interval == 0:
            state["preconditioner"] = compute_preconditioner(matrix.T if is_tall else matrix)
        state["step"] += 1
        preconditioner = state["preconditioner"]
        with torch.autocast(matrix.device.type, torch.bfloat16, enabled=self.bfloat16):
            update = (matrix @ preconditioner.T if is_tall else preconditioner @ matrix).float()
        scale = weight.norm() / update.norm().clamp(min=1e-20)
        weight.addcmul_(update.view(nesterov_update.shape).movedim(-1, 1), scale, value=-learning_rate)


def create_optimizers(
    encoder: nn.Module, head: nn.Module, config: OptimizerConfig, *, bfloat16: bool = False
) -> list[torch.optim.Optimizer]:
    """Return optimizers that cover each trainable parameter exactly once.

    With `config.name == "muon"`, Muon updates the encoder's linear and convolution weights, and Adam the rest. Each
    parameter group stores its unscheduled learning rate as `initial_lr`. Checkpoints identify optimizers and
    parameters by index, so their order is part of the stored format.
    """
    muon_weights = [
        layer.weight
        for layer in encoder.modules()
        if config.name == "muon" and isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.requires_grad
    ]
    muon_weight_ids = {id(weight) for weight in muon_weights}
    weights: list[Tensor] = []
    biases: list[Tensor] = []
    for name, parameter in [*encoder.named_parameters(), *head.named_parameters()]:
        if parameter.requires_grad and id(parameter) not in muon_weight_ids:
            (biases if name.endswith("bias") else weights).append(parameter)
    groups = [
        {"params": weights, "lr": config.learning_rate},
        {"params": biases, "lr": config.learning_rate * config.bias_factor},
    ]
    optimizers: list[torch.optim.Optimizer] = []
    if config.name == "sgd":
        optimizers.append(torch.optim.SGD(groups, momentum=_MOMENTUM, weight_decay=config.weight_decay))
    else:
        optimizers.append(torch.optim.Adam(groups, weight_decay=config.weight_decay, fused=True))
    if muon_weights:
        muon = Muon(muon_weights, config.muon_learning_rate, config.preconditioner_interval, bfloat16=bfloat16)
        optimizers.append(muon)
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["initial_lr"] = group["lr"]
    return optimizers
