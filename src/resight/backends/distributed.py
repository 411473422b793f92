"""Data-parallel training on several devices or machines, under torchrun.

Every process samples the same batch and runs the backbone on one shard of it. Batch normalization computes its
statistics over the whole batch, and the pooled features are gathered in every process. The losses and memory banks
therefore do not depend on the number of processes.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

from resight.backends.device import Device
from resight.errors import InputError, ParameterError

_PROCESS_GROUP_TIMEOUT = timedelta(minutes=30)  # the other processes wait while the main process clusters


class _AllReduceSum(torch.autograd.Function):
    """The sum over processes. Its gradient is the sum of their gradients."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _AllReduceSum.forward(context, gradient)


def _forward_sync_batchnorm(layer: _BatchNorm, inputs: Tensor) -> Tensor:
    """Apply `layer` in training mode with statistics over all processes. `nn.SyncBatchNorm` runs only on GPUs."""
    values = inputs.float()
    world_size = distributed.get_world_size()
    variance, mean = torch.var_mean(values, (0, *range(2, values.ndim)), correction=0)
    moments = _AllReduceSum.apply(torch.stack([mean.double(), variance + mean.double().square()])) / world_size
    mean = moments[0].float()
    variance = (moments[1] - moments[0].square()).float()
    if layer.running_mean is not None and layer.running_var is not None and layer.num_batches_tracked is not None:
        layer.num_batches_tracked.add_(1)
        momentum = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
        value_count = world_size * inputs[:, 0].numel()
        layer.running_mean.lerp_(mean.detach(), momentum)
        layer.running_var.lerp_(variance.detach() * value_count / (value_count - 1), momentum)
    scale = (variance + layer.eps).rsqrt()
    if layer.weight is not None:
        scale = scale * layer.weight
    shift = -mean * scale if layer.bias is None else layer.bias - mean * scale
    channel_shape = (-1,) + (1,) * (values.ndim - 2)
    outputs = (values * scale.view(channel_shape) + shift.view(channel_shape)).to(inputs.dtype)
    return getattr(layer, "act", nn.Identity())(outputs)  # some timm layers include the activation


class DistributedContext:
    """The processes of a run. Outside torchrun there is one, and no method communicates.

    Under torchrun, the first instance initializes the default process group, which lasts until the process exits.
    Every process must then call the communicating methods in the same order.

    Attributes:
        device: The device of this process.
        world_size: The number of processes.
        rank: The index of this process. The main process has rank 0.

    Raises:
        ParameterError: `device` is MPS and there are several processes.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))
        if self.world_size > 1 and device.type == "mps":  # it has neither collective operations nor float64
            raise ParameterError("device", device.name, expected="cpu or cuda under torchrun")
        if self.world_size > 1 and not distributed.is_initialized():
            if device.type == "cuda":
                torch.cuda.set_device(device.name)
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PROCESS_GROUP_TIMEOUT)
        self.rank = distributed.get_rank() if self.world_size > 1 else 0

    def run_on_main_and_broadcast[T](self, function: Callable[[], T]) -> T:
        """Call `function` in the main process. Return its result, or raise its InputError, in every process."""
        if self.world_size == 1:
            return function()
        payload: list[Any] = [None]
        if self.rank == 0:
            try:
                payload = [function()]
            except InputError as error:
                payload = [error]
        distributed.broadcast_object_list(payload)
        if isinstance(payload[0], InputError):
            raise payload[0]
        return payload[0]

    def get_shard_slice(self, row_count: int) -> slice:
        """Return this process's contiguous part of `row_count` rows."""
        return slice(row_count * self.rank // self.world_size, row_count * (self.rank + 1) // self.world_size)

    def all_gather_arrays(self, shard: NDArray) -> NDArray:
        """Return the shards of all processes, concatenated in rank order."""
        if self.world_size == 1:
            return shard
        shards: list[Any] = [None] * self.world_size
        distributed.all_gather_object(shards, shard)
        return np.concatenate(shards)

    def all_gather_tensors(self, shard: Tensor) -> Tensor:
        """Return the equally sized shards of all processes, concatenated in rank order. It is differentiable."""
        if self.world_size == 1:
            return shard
        shard = shard.float()
        parts = [shard if rank == self.rank else torch.zeros_like(shard) for rank in range(self.world_size)]
        return _AllReduceSum.apply(torch.cat(parts))

    @contextmanager
    def sync_batchnorm(self, module: nn.Module) -> Iterator[None]:
        """Make the training-mode batch normalization layers of `module` use statistics over all processes.

        The layers are restored on exit. A replaced `forward` must not outlive the block: it is hidden state that the
        saved model lacks, and it would make a later copy of the module differ from the saved model.
        """
        layers = []
        if self.world_size > 1:
            layers = [layer for layer in module.modules() if isinstance(layer, _BatchNorm) and layer.training]
        for layer in layers:
            layer.forward = partial(_forward_sync_batchnorm, layer)  # type: ignore[method-assign]
        try:
            yield
        finally:
            for layer in layers:
                del layer.forward

    def broadcast_state(self, module: nn.Module) -> None:
        """Overwrite the parameters and buffers of `module` with those of the main process."""
        if self.world_size == 1:
            return
        for tensor in module.state_dict().values():
            contiguous_tensor = tensor.contiguous()
            distributed.broadcast(contiguous_tensor, src=0)
            tensor.copy_(contiguous_tensor)

    def average_gradients(self, parameters: Iterable[Tensor]) -> None:
        """Replace each gradient with its mean over the processes, in one collective operation."""
        if self.world_size == 1:
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        flat_means = _AllReduceSum.apply(torch.cat([gradient.reshape(-1) for gradient in gradients])) / self.world_size
        means = flat_means.split([gradient.numel() for gradient in gradients])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view(gradient.shape))
