"""Conversion of a Torchreid OSNet checkpoint to a `Model` with no sites."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from resight import limits
from resight.config.network import NetworkConfig
from resight.errors import StorageError
from resight.models.encoder import Encoder
from resight.models.format import flush_negligible_weights
from resight.models.model import Model
from resight.models.osnet import OSNET_ARCHITECTURES
from resight.models.reference import TORCHREID_PREPROCESSING
from resight.models.torch_file import read_state_dict
from resight.models.weights import format_names

_STEM_WEIGHT_NAME = "conv1.conv.weight"
_PROJECTION_WEIGHT_NAME = "fc.0.weight"
_MAX_PROJECTION_DIM = limits.MAX_EMBEDDING_DIM // 2  # the bound of NetworkConfig.projection
_CHECKPOINT_LAYER_NAMES = {
    "stem": "conv1",
    "convolution": "conv",
    "norm": "bn",
    "reduce": "conv1",
    "pointwise": "conv1",
    "depthwise": "conv2",
    "squeeze": "fc1",
    "excite": "fc2",
    "expand": "conv3",
    "shortcut": "downsample",
    "instance_norm": "IN",
    "projection": "fc.0",
    "neck": "fc.1",
}


def _get_checkpoint_name(key: str, variant: str) -> str:
    """Return Torchreid's name for a key of `Encoder.state_dict`. Its AIN variant nests the layers differently."""
    is_ain = variant == "osnet_ain"

    def format_stage(match: re.Match[str]) -> str:
        stage_number = int(match[1]) + 2
        if match[2] != "2":
            return f"conv{stage_number}.{match[2]}"
        if stage_number == 4:
            return "conv5"
        return f"pool{stage_number}.0" if is_ain else f"conv{stage_number}.2.0"

    def format_stream(match: re.Match[str]) -> str:
        stream_index = int(match[1])
        if is_ain:
            return f"conv2.{stream_index}.layers.{match[2]}"
        return f"conv2{'abcd'[stream_index]}.{match[2]}" if stream_index else "conv2a"

    name = re.sub(r"stages\.(\d)\.(\d)", format_stage, key.removeprefix("backbone.network."))
    name = re.sub(r"streams\.(\d)\.(\d)", format_stream, name)
    return ".".join(_CHECKPOINT_LAYER_NAMES.get(part, part) for part in name.split("."))


def _create_error(path: Path, reason: str) -> StorageError:
    return StorageError(
        f"{path} is not a complete Torchreid OSNet checkpoint: {reason}; for another network, give its ONNX export"
    )


def _infer_architecture(path: Path, arrays: Mapping[str, NDArray]) -> str:
    for name, dimension_count in ((_STEM_WEIGHT_NAME, 4), (_PROJECTION_WEIGHT_NAME, 2)):
        if name not in arrays or arrays[name].ndim != dimension_count:
            raise _create_error(path, f"it has no {dimension_count}-dimensional tensor {name}")
    if not 0 < len(arrays[_PROJECTION_WEIGHT_NAME]) <= _MAX_PROJECTION_DIM:
        raise _create_error(path, f"{_PROJECTION_WEIGHT_NAME} has shape {arrays[_PROJECTION_WEIGHT_NAME].shape}")
    variant = "osnet"
    if "pool2.0.conv.weight" in arrays:
        variant = "osnet_ain"
    elif "conv2.0.IN.weight" in arrays:
        variant = "osnet_ibn"
    stem_channels = len(arrays[_STEM_WEIGHT_NAME])
    for name, architecture in OSNET_ARCHITECTURES.items():
        if architecture.variant == variant and architecture.channels[0] == stem_channels:
            return name
    raise _create_error(path, f"{_STEM_WEIGHT_NAME} has {stem_channels} channels, which matches no OSNet width")


def _load_arrays(path: Path, encoder: Encoder, arrays: Mapping[str, NDArray]) -> None:
    """Copy `arrays` into `encoder`. Only the classifier may be unused, and only batch counters may be missing."""
    variant = OSNET_ARCHITECTURES[encoder.config.backbone].variant
    tensors = {
        _get_checkpoint_name(key, variant): tensor
        for key, tensor in encoder.state_dict().items()
        if key not in ("mean", "std") and tensor.is_floating_point()
    }
    names = {name for name in arrays if not name.startswith("classifier.") and not name.endswith("num_batches_tracked")}
    if missing_names := tensors.keys() - names:
        raise _create_error(path, f"it lacks {format_names(missing_names)}")
    if unexpected_names := names - tensors.keys():
        raise _create_error(path, f"{encoder.config.backbone} has no {format_names(unexpected_names)}")
    for name, tensor in tensors.items():
        if arrays[name].shape != tensor.shape:
            raise _create_error(path, f"{name} has shape {arrays[name].shape} instead of {tuple(tensor.shape)}")
        if not np.isfinite(arrays[name]).all():
            raise _create_error(path, f"{name} is not finite")
        tensor.copy_(torch.from_numpy(flush_negligible_weights(arrays[name].astype(np.float32))))


@torch.no_grad()
def _fold_preprocessing(encoder: Encoder, preprocessing: Mapping[str, Any]) -> None:
    """Express `preprocessing` in the encoder's tensors, so that its input is RGB like that of every other model."""
    channel_order = [2, 1, 0] if preprocessing["channels"] == "BGR" else [0, 1, 2]
    for buffer, key in ((encoder.mean, "mean"), (encoder.std, "std")):
        buffer.copy_(torch.tensor(preprocessing[key])[channel_order] * (preprocessing["scale"] / 255))
    stem_weight = encoder.backbone.network.stem.convolution.weight
    stem_weight.copy_(stem_weight[:, channel_order])


def load_osnet_checkpoint(path: Path, preprocessing_overrides: Mapping[str, Any]) -> Model:
    """Load a checkpoint whose width and variant are inferred from its tensors. torch's RNG state is unchanged.

    Args:
        path: A file from `torch.save`, in either format.
        preprocessing_overrides: The values that differ from `TORCHREID_PREPROCESSING`.

    Raises:
        StorageError: The file is unreadable, or a tensor is missing, unexpected, of another shape or not finite.
    """
    arrays = {name.removeprefix("module."): array for name, array in read_state_dict(path).items()}
    preprocessing: dict[str, Any] = {**TORCHREID_PREPROCESSING, **preprocessing_overrides}
    config = NetworkConfig(
        backbone=_infer_architecture(path, arrays),
        last_stage="keep",
        height=preprocessing["height"],
        width=preprocessing["width"],
        resize=preprocessing["resize"],
        stripes=1,
        projection=len(arrays[_PROJECTION_WEIGHT_NAME]),
    )
    with torch.random.fork_rng(devices=[]):
        encoder = Encoder(config, pretrained=False)
    _load_arrays(path, encoder, arrays)
    _fold_preprocessing(encoder, preprocessing)
    return Model(encoder=encoder.eval(), sites=(), recipe={"network": config.model_dump(mode="json")}, run="")
