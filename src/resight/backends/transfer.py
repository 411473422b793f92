"""Copies from host memory to a device."""

import torch
from numpy.typing import NDArray
from torch import Tensor


def copy_to_device(array: NDArray, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`. On the CPU it shares the array's memory.

    The copy to a CUDA device is asynchronous. An ordinary copy, which indexing a tensor with an array also makes,
    blocks until all queued kernels have finished.
    """
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
