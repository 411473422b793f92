"""Seeding of torch's global generators, which weight initialization and dropout use, without a lasting effect."""

from contextlib import AbstractContextManager

import torch

from resight.backends.device import Device


def preserve_rng_state(device: Device) -> AbstractContextManager[None]:
    """Return a context manager that restores the generators of the CPU and of `device` on exit."""
    if device.is_cpu:
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[torch.device(device.name).index or 0], device_type=device.type)


def seed_generators(seed: int, device: Device) -> None:
    """Seed the generators of the CPU and of `device`. Call it inside `preserve_rng_state(device)`.

    `torch.manual_seed` would also seed every other accelerator, whose state is not restored.
    """
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device.name):
            torch.cuda.manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
