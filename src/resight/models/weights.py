"""Conversion between an encoder and its weights file, across timm versions.

timm decides which tensors a backbone has, and its releases differ in what they prune and in which buffers they
register. A difference is accepted only if it cannot affect the output.
"""

import copy
from collections.abc import Collection, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load, save
from torch import nn

from resight.config.network import NetworkConfig
from resight.errors import InputError, summarize_error
from resight.models.encoder import Encoder, StoredWeights
from resight.models.format import compute_checksum
from resight.models.state import export_state, import_state, map_stored_names

_MAX_LISTED_NAMES = 3


class IncompatibleWeightsError(Exception):
    """An intact weights file does not fit the network that the installed timm builds."""


def serialize_weights(encoder: Encoder) -> bytes:
    """Return the content of the weights file for `encoder`.

    An encoder that is unchanged since it was loaded yields the original file, so `model_id` does not depend on the
    installed versions of timm and safetensors.
    """
    content = save(export_state(encoder))
    if encoder.stored_weights and encoder.stored_weights.state_checksum == compute_checksum(content):
        return encoder.stored_weights.content
    return content


def format_names(names: Collection[str]) -> str:
    """Return the first few tensor `names` in sorted order, and the count of the others."""
    listed_names = ", ".join(sorted(names)[:_MAX_LISTED_NAMES])
    remaining_count = len(names) - _MAX_LISTED_NAMES
    return f"{listed_names} and {remaining_count} more" if remaining_count > 0 else listed_names


@torch.no_grad()
def _affects_output(encoder: Encoder, stored_names: Collection[str]) -> bool:
    """Return whether corrupting the named tensors changes the embedding of a random image."""
    encoder.eval()
    images = torch.randn(1, 3, encoder.config.height, encoder.config.width)
    state = encoder.state_dict()
    corrupted_tensors = {}
    for key, stored_name in map_stored_names(encoder).items():
        if stored_name in stored_names:
            tensor = state[key]
            # NaN propagates even through a branch that is scaled by zero.
            corrupted_tensors[key] = torch.full_like(tensor, torch.nan) if tensor.is_floating_point() else ~tensor
    expected = encoder(images).embeddings
    try:
        actual = torch.func.functional_call(encoder, corrupted_tensors, images, tie_weights=False).embeddings
    except IndexError, RuntimeError:  # a corrupted index table was read
        return True
    return not torch.allclose(actual, expected, rtol=0, atol=1e-6)


def _matches_buffer(module: nn.Module, stored_name: str, array: NDArray) -> bool:
    """Return whether the backbone has a buffer of this name and value, persistent or not."""
    key = stored_name.replace(Encoder.STORED_NAMES["backbone"], "backbone", 1)
    buffer = dict(module.named_buffers(remove_duplicate=False)).get(key)
    return buffer is not None and np.array_equal(buffer.numpy(), array)


def _check_surplus_tensors(encoder: Encoder, surplus_arrays: Mapping[str, NDArray]) -> None:
    """Verify that each stored tensor that `encoder` does not load is recomputed by timm, or pruned and unused."""
    names = {name for name, array in surplus_arrays.items() if not _matches_buffer(encoder, name, array)}
    if not names:
        return
    unpruned_encoder = copy.deepcopy(encoder)
    unpruned_encoder.backbone.restore_pruned_layers(encoder.config)
    if unknown_names := names - set(map_stored_names(unpruned_encoder).values()):
        raise IncompatibleWeightsError(f"the network does not load the stored {format_names(unknown_names)}")
    if _affects_output(unpruned_encoder, names):
        raise IncompatibleWeightsError(f"the output depends on one of the pruned {format_names(names)}")


def _load_arrays(encoder: Encoder, arrays: Mapping[str, NDArray]) -> None:
    camera_subspace = arrays.get(Encoder.STORED_NAMES["camera_subspace"])
    if camera_subspace is not None:
        encoder.camera_subspace = torch.tensor(camera_subspace)
    initial_arrays = export_state(encoder)
    shared_names = initial_arrays.keys() & arrays.keys()
    if reshaped_names := {name for name in shared_names if arrays[name].shape != initial_arrays[name].shape}:
        raise IncompatibleWeightsError(f"the network has another shape for {format_names(reshaped_names)}")
    import_state(encoder, initial_arrays | {name: arrays[name] for name in shared_names})
    missing_names = initial_arrays.keys() - shared_names
    if missing_names and _affects_output(encoder, missing_names):
        raise IncompatibleWeightsError(f"the network needs tensors that are not stored: {format_names(missing_names)}")
    _check_surplus_tensors(encoder, {name: arrays[name] for name in arrays.keys() - shared_names})


def deserialize_encoder(config: NetworkConfig, content: bytes) -> Encoder:
    """Build an encoder in evaluation mode from the `content` of a weights file. torch's RNG state is unchanged.

    Raises:
        IncompatibleWeightsError: The installed timm cannot build a network that computes the stored function.
    """
    with torch.random.fork_rng(devices=[]):
        # Unused tensors that the file lacks stay as initialized, and become part of a child model's id.
        torch.default_generator.manual_seed(0)
        try:
            encoder = Encoder(config, pretrained=False)
        except InputError as error:
            reason = summarize_error(error.__cause__ or error)
            raise IncompatibleWeightsError(f"the network cannot be built: {reason}") from error
        _load_arrays(encoder, load(content))
    encoder.stored_weights = StoredWeights(content, compute_checksum(save(export_state(encoder))))
    return encoder.eval()
