"""The model directory's format, and the parts of it that can be read without torch.

A model directory holds card.json and safetensors files. It contains no pickle and no images.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load

from resight.config.network import NetworkConfig
from resight.errors import InputError, StorageError, summarize_error

if TYPE_CHECKING:
    from resight.spatiotemporal.model import TransitionTimeModel

# Format 2 adds OSNet backbones and `network.resize`, and format 3 adds per-site encoders and their router.
# A model is written in the oldest format that can store it.
FORMAT_VERSION = 3
CARD_FILE_NAME = "card.json"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# The stored name of each field of TransitionTimeModel: in travel.safetensors, and in the card.
TIME_MODEL_ARRAYS = {"clock_offsets": "offsets", "clock_steps": "jumps", "pair_indices": "slots", "table": "table"}
TIME_MODEL_VALUES = {
    "camera_names": "camera_names",
    "recording": "recording",
    "bin_seconds": "scale",
    "log_bins": "widening",
    "weight": "weight",
    "cross_recording_score": "apart",
    "missing_time_score": "unknown",
}
# Every existing model_id depends on these keys and on their order.
_FORMAT_1_NETWORK_KEYS = ("backbone", "last_stage", "height", "width", "stripes", "power", "projection", "neck")
MODEL_ID_LENGTH = 16
_NEGLIGIBLE_WEIGHT = 1e-12


def compute_checksum(content: bytes) -> str:
    """Return the SHA-256 digest of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def flush_negligible_weights(weights: NDArray) -> NDArray:
    """Return float32 `weights` with zeros for the values that are too small to affect an embedding.

    Weight decay leaves many such values in published checkpoints. They and their products are denormal numbers, on
    which CPU arithmetic is many times slower.
    """
    return np.where(np.abs(weights) < _NEGLIGIBLE_WEIGHT, np.float32(0), weights)


def compute_model_id(network_settings: Mapping[str, Any], weights_content: bytes) -> str:
    """Return the hash that identifies an embedding function.

    It covers the format-1 network keys, any later key whose value differs from its default, and the weights file. It
    excludes the key `weights`, which names only the initialization.

    Args:
        network_settings: The `network` settings by public key, as the card stores them.
        weights_content: The bytes of weights.safetensors.
    """
    hashed_settings = {key: network_settings[key] for key in _FORMAT_1_NETWORK_KEYS}
    defaults = NetworkConfig().model_dump(mode="json")
    for key in sorted(network_settings.keys() - {"weights", *_FORMAT_1_NETWORK_KEYS}):
        if key not in defaults or network_settings[key] != defaults[key]:
            hashed_settings[key] = network_settings[key]
    hashed_settings["power"] = float(hashed_settings["power"])
    digest = hashlib.sha256(json.dumps(hashed_settings, separators=(",", ":"), ensure_ascii=False).encode())
    digest.update(weights_content)
    return digest.hexdigest()[:MODEL_ID_LENGTH]


def compute_routed_model_id(shared_id: str, routing_contents: Mapping[str, bytes], probe_index: int | None) -> str:
    """Return the id of a model with per-site encoders, from the `compute_model_id` of its shared encoder."""
    checksums = {name: compute_checksum(content) for name, content in routing_contents.items()}
    return compute_checksum(json.dumps([shared_id, checksums, probe_index], sort_keys=True).encode())[:MODEL_ID_LENGTH]


@contextmanager
def wrap_load_errors(directory: Path) -> Iterator[None]:
    """Report a failure to read or parse inside the block as a damaged model.

    Raises:
        StorageError: `directory` has no card, or the block failed.
    """
    if not (directory / CARD_FILE_NAME).is_file():
        raise StorageError(
            f"{directory} is no model directory: it has no {CARD_FILE_NAME}; "
            "give the output of a finished `learn`, or a .pth, .pt or .onnx file"
        )
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise StorageError(
            f"{directory} is damaged ({summarize_error(error)}); restore the directory from a backup"
        ) from error


def read_card(directory: Path) -> dict[str, Any]:
    """Return the content of card.json.

    Raises:
        StorageError: The card is missing, damaged or of a newer format.
    """
    with wrap_load_errors(directory):
        card = json.loads((directory / CARD_FILE_NAME).read_bytes())
        if card["format_version"] > FORMAT_VERSION:
            raise StorageError(f"{directory} has model format {card['format_version']}; upgrade resight to open it")
        return card


def read_verified_file(directory: Path, name: str) -> bytes:
    """Return the bytes of `name`.safetensors, or raise StorageError if they do not match the card's checksum."""
    with wrap_load_errors(directory):
        content = (directory / f"{name}.safetensors").read_bytes()
        if compute_checksum(content) != read_card(directory)["checksums"][name]:
            raise ValueError(f"{name}.safetensors does not match its checksum in {CARD_FILE_NAME}")
        return content


def read_arrays(directory: Path, name: str) -> dict[str, NDArray]:
    """Return the arrays of `name`.safetensors, or raise StorageError if the file is damaged."""
    with wrap_load_errors(directory):
        return load(read_verified_file(directory, name))


def read_time_models(directory: Path) -> dict[str, TransitionTimeModel | None]:
    """Return each site's transition time model by site name, with None for a site that has none."""
    from resight.spatiotemporal.model import TransitionTimeModel

    time_models: dict[str, TransitionTimeModel | None] = {}
    with wrap_load_errors(directory):
        arrays = read_arrays(directory, "travel")
        for site_index, site in enumerate(read_card(directory)["sites"]):
            time_models[site["name"]] = None
            if site["travel"]:
                fields = {field: site["travel"][name] for field, name in TIME_MODEL_VALUES.items()}
                fields |= {field: arrays[f"{site_index}.{name}"] for field, name in TIME_MODEL_ARRAYS.items()}
                fields["camera_names"] = tuple(fields["camera_names"])
                time_models[site["name"]] = TransitionTimeModel(**fields)
    return time_models
