"""A module's parameters and buffers under their stored names.

Stored names are part of the model format, and attribute names are not. A module whose attribute differs from its
stored name declares `STORED_NAMES = {attribute_name: stored_name}`.
"""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn


def map_stored_names(module: nn.Module) -> dict[str, str]:
    """Return the stored name of each key of `module.state_dict()`."""
    stored_names = {}
    for key in module.state_dict():
        owner = module
        stored_parts = []
        for attribute_name in key.split("."):
            stored_parts.append(getattr(owner, "STORED_NAMES", {}).get(attribute_name, attribute_name))
            owner = getattr(owner, attribute_name)
        stored_names[key] = ".".join(stored_parts)
    return stored_names


def export_state(module: nn.Module) -> dict[str, NDArray]:
    """Return C-contiguous copies of the parameters and buffers, by stored name."""
    stored_names = map_stored_names(module)
    return {stored_names[key]: np.array(tensor.cpu().numpy(), order="C") for key, tensor in module.state_dict().items()}


def import_state(module: nn.Module, arrays: Mapping[str, NDArray]) -> None:
    """Load the output of `export_state`. Missing and unexpected names raise RuntimeError."""
    keys = {stored_name: key for key, stored_name in map_stored_names(module).items()}
    module.load_state_dict({keys.get(name, name): torch.tensor(array) for name, array in arrays.items()})
