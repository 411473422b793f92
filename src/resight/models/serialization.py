"""Reading and writing a model directory."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import timm
from numpy.typing import NDArray
from safetensors.numpy import load, save

from resight.config.network import NetworkConfig
from resight.errors import InputError, StorageError
from resight.files import write_bytes
from resight.models.encoder import Encoder
from resight.models.format import (
    CARD_FILE_NAME,
    TIME_MODEL_ARRAYS,
    compute_checksum,
    compute_model_id,
    compute_routed_model_id,
    read_arrays,
    read_card,
    read_time_models,
    read_verified_file,
    wrap_load_errors,
)
from resight.models.model import Model, Prototypes, Routing, Site
from resight.models.reference import ModelReference, resolve_model_reference
from resight.models.router import Router, SiteDistribution
from resight.models.torchreid import load_osnet_checkpoint
from resight.models.weights import IncompatibleWeightsError, deserialize_encoder, serialize_weights


def _serialize_arrays(arrays: dict[str, NDArray]) -> bytes:
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def write_model(model: Model, directory: Path) -> None:
    """Write `model` to `directory`. The card comes last, so an interrupted write is never mistaken for a model.

    Raises:
        StorageError: A file cannot be written.
    """
    prototype_arrays = {}
    time_model_arrays = {}
    for site_index, site in enumerate(model.sites):
        prototype_arrays[f"{site_index}.means"] = site.prototypes.means
        prototype_arrays[f"{site_index}.stds"] = site.prototypes.stds
        if site.distribution:
            for field, array in site.distribution._asdict().items():
                prototype_arrays[f"{site_index}.distribution.{field}"] = array
        if site.travel:
            for field, name in TIME_MODEL_ARRAYS.items():
                time_model_arrays[f"{site_index}.{name}"] = getattr(site.travel, field)
    contents = {
        "weights": serialize_weights(model.encoder),
        "head": _serialize_arrays(model.head),
        "upgrades": _serialize_arrays(model.upgrades),
        "prototypes": _serialize_arrays(prototype_arrays),
        "travel": _serialize_arrays(time_model_arrays),
        **(model.routing.serialize_files() if model.routing else {}),
    }
    for name, content in contents.items():
        write_bytes(directory / f"{name}.safetensors", content)
    card = model.card() | {"checksums": {name: compute_checksum(content) for name, content in contents.items()}}
    write_bytes(directory / CARD_FILE_NAME, json.dumps(card, indent=1, ensure_ascii=False).encode())


def _read_networks(directory: Path, card: dict[str, Any]) -> tuple[Encoder, Routing | None]:
    network_settings = card["recipe"]["network"]
    content = read_verified_file(directory, "weights")
    model_id = compute_model_id(network_settings, content)
    if routing_entry := card.get("routing"):
        branch_names = [f"branch-{index}" for index in range(routing_entry["branches"])]
        routing_contents = {name: read_verified_file(directory, name) for name in (*branch_names, "router")}
        model_id = compute_routed_model_id(model_id, routing_contents, routing_entry["probe"])
    if model_id != card["model_id"]:
        raise ValueError(f"the weights and the network settings do not match the model_id in {CARD_FILE_NAME}")
    config = NetworkConfig(**network_settings)
    try:
        encoder = deserialize_encoder(config, content)
        if not routing_entry:
            return encoder, None
        branches = tuple(deserialize_encoder(config, routing_contents[name]) for name in branch_names)
        return encoder, Routing(branches, Router(**load(routing_contents["router"])), routing_entry["probe"])
    except IncompatibleWeightsError as error:
        raise StorageError(
            f"{directory} is intact, but incompatible with {config.backbone} in timm {timm.__version__} ({error}); "
            "install the timm version that the model was trained with, or train it again"
        ) from error


def _read_distribution(arrays: dict[str, NDArray], site_index: int) -> SiteDistribution | None:
    keys = [f"{site_index}.distribution.{field}" for field in SiteDistribution._fields]
    return SiteDistribution(*(arrays[key] for key in keys)) if keys[0] in arrays else None


def _read_sites(directory: Path, card: dict[str, Any]) -> tuple[Site, ...]:
    arrays = read_arrays(directory, "prototypes")
    time_models = read_time_models(directory)
    return tuple(
        Site(
            name=entry["name"],
            prototypes=Prototypes(means=arrays[f"{site_index}.means"], stds=arrays[f"{site_index}.stds"]),
            travel=time_models[entry["name"]],
            record={key: value for key, value in entry.items() if key not in ("name", "travel", "branch")},
            branch=entry.get("branch"),
            distribution=_read_distribution(arrays, site_index),
        )
        for site_index, entry in enumerate(card["sites"])
    )


def load_model(model: str | Path | ModelReference | Model) -> Model:
    """Load a model directory, after verifying every file against the card, or a Torchreid OSNet checkpoint.

    Args:
        model: A directory that `learn` wrote, a .pth or .pt file, or `hf://OWNER/REPO/FILE`. A file may be followed by
            preprocessing options, as in `FILE?height=384`, and a directory by `?site=NAME` for that site's weights
            alone. A `Model` is returned as it is.

    Returns:
        The model, with its encoder on the CPU and in evaluation mode. A checkpoint gives a model with no sites.

    Raises:
        StorageError: The directory is not a model, is damaged, has a newer format, or holds a backbone that the
            installed timm builds differently; or the file is not a complete OSNet checkpoint.
        InputError: `model` is an ONNX file, or has invalid preprocessing options.
    """
    if isinstance(model, Model):
        return model
    reference = resolve_model_reference(model)
    if reference.is_onnx:
        raise InputError(
            f"{reference.path} is an ONNX file, which can only compute embeddings; "
            "give a model directory or an OSNet checkpoint"
        )
    if reference.is_checkpoint:
        return load_osnet_checkpoint(reference.path, reference.preprocessing)
    directory = reference.path
    with wrap_load_errors(directory):
        card = read_card(directory)
        encoder, routing = _read_networks(directory, card)
        model = Model(
            encoder=encoder,
            routing=routing,
            sites=_read_sites(directory, card),
            recipe=card["recipe"],
            run=card["run"],
            parent=card["parent"],
            head=read_arrays(directory, "head"),
            upgrades=read_arrays(directory, "upgrades"),
        )
    return model if reference.site is None else model.select_site(reference.site)
