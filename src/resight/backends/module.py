"""Preparation of a torch module for a device."""

from torch import nn

from resight.backends.device import Device


def prepare_module[Module: nn.Module](module: Module, device: Device) -> Module:
    """Move `module` to `device` in place and, on the CPU, switch its eligible convolutions to Winograd's algorithm.

    Returns:
        `module`. The keys of its `state_dict` are unchanged.
    """
    module.to(device.name)
    if device.is_cpu:
        # Imported late, so that other devices do not load the Numba kernels.
        from resight.backends.cpu.winograd import enable_winograd

        enable_winograd(module)
    return module
