"""Stored models keep their id and their output when resight or timm changes, and damage is detected."""

import json
import re
import shutil
from dataclasses import replace

import pytest
import timm
import torch
from numpy.testing import assert_array_equal
from pydantic import create_model
from release.artifacts import LABEL_FREE_MODEL, SUPERVISED_MODEL, read_json
from timm.models.resnet import ResNet
from torch import nn

import resight
from resight.config.base import BaseConfig
from resight.config.network import NetworkConfig
from resight.embedding.parity import generate_synthetic_images
from resight.models.encoder import Encoder
from resight.models.format import compute_checksum, compute_model_id
from resight.models.serialization import write_model

IMAGES = generate_synthetic_images(3, 32, 16)


def patch_timm_networks(monkeypatch, modify_network):
    """Apply `modify_network` to each network that timm creates."""
    create_network = timm.create_model

    def create_modified_network(*arguments, **options):
        network = create_network(*arguments, **options)
        modify_network(network)
        return network

    monkeypatch.setattr(timm, "create_model", create_modified_network)


def disable_pruning(monkeypatch):
    monkeypatch.setattr(ResNet, "prune_intermediate_layers", lambda network, indices: [5 + indices[0]])


def write_untrained_model(directory, **network_settings):
    """Write a model with the layout of the currently patched timm, and return its id and embeddings."""
    model = resight.load_model(LABEL_FREE_MODEL)
    network_settings = model.recipe["network"] | network_settings
    encoder = Encoder(NetworkConfig(**network_settings))
    model = replace(model, encoder=encoder, recipe=model.recipe | {"network": network_settings})
    write_model(model, directory)
    return model.model_id, resight.Embedder(model)(IMAGES)


def assert_model_survives_rewrite(directory, expected_id, expected_embeddings, tmp_path):
    """Load the model, write it as a gallery does, and load it again."""
    rewritten_directory = tmp_path / "rewritten"
    write_model(replace(resight.load_model(directory), head={}), rewritten_directory)
    for path in (directory, rewritten_directory):
        embedder = resight.Embedder(path)
        assert embedder.model_id == read_json(path / "card.json")["model_id"] == expected_id
        assert_array_equal(embedder(IMAGES), expected_embeddings)


@pytest.fixture
def extended_config_class(monkeypatch):
    """A NetworkConfig with one more field and the others in reverse order."""
    fields = {name: (field.annotation, field) for name, field in reversed(NetworkConfig.model_fields.items())}
    config_class = create_model("ExtendedConfig", __base__=BaseConfig, dropout=(float, 0.0), **fields)
    monkeypatch.setattr("resight.models.format.NetworkConfig", config_class)
    monkeypatch.setattr("resight.models.serialization.NetworkConfig", config_class)
    return config_class


@pytest.mark.parametrize("directory", [LABEL_FREE_MODEL, SUPERVISED_MODEL], ids=lambda path: path.name)
def test_model_id_survives_added_and_reordered_config_fields(directory, extended_config_class):
    model = resight.load_model(directory)
    assert isinstance(model.encoder.config, extended_config_class)
    assert model.model_id == read_json(directory / "card.json")["model_id"]


def test_model_id_covers_later_field_only_if_not_default(extended_config_class):
    format_1_id = compute_model_id(NetworkConfig().model_dump(), b"weights")
    assert compute_model_id(extended_config_class().model_dump(), b"weights") == format_1_id
    assert compute_model_id(extended_config_class(dropout=0.5).model_dump(), b"weights") != format_1_id


def test_model_id_changes_with_weights_of_loaded_encoder(tmp_path):
    model = resight.load_model(LABEL_FREE_MODEL)
    original_id = model.model_id
    model.encoder.neck.running_mean += 1
    write_model(replace(model), tmp_path)
    reloaded_model = resight.load_model(tmp_path)
    assert reloaded_model.model_id != original_id
    assert torch.equal(reloaded_model.encoder.neck.running_mean, model.encoder.neck.running_mean)


def test_model_survives_removed_pretrained_tag(tmp_path, monkeypatch):
    expected = write_untrained_model(tmp_path / "model", backbone="test_resnet.r160_in1k")
    monkeypatch.delitem(timm.models._registry._model_pretrained_cfgs, "test_resnet.r160_in1k")
    assert_model_survives_rewrite(tmp_path / "model", *expected, tmp_path)


@pytest.mark.parametrize("buffer", [torch.ones(3), torch.tensor(0)], ids=["float", "integer"])
def test_model_survives_new_buffer(buffer, tmp_path, monkeypatch):
    expected = write_untrained_model(tmp_path / "model")
    patch_timm_networks(monkeypatch, lambda network: network.layer1.register_buffer("statistic", buffer))
    assert_model_survives_rewrite(tmp_path / "model", *expected, tmp_path)


def test_model_survives_buffer_that_is_no_longer_persistent(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch_timm_networks(patch, lambda network: network.register_buffer("table", torch.arange(3)))
        expected = write_untrained_model(tmp_path / "model")
    patch_timm_networks(monkeypatch, lambda network: network.register_buffer("table", torch.arange(3), False))
    assert_model_survives_rewrite(tmp_path / "model", *expected, tmp_path)


def test_model_survives_newly_retained_layers(tmp_path, monkeypatch):
    expected = write_untrained_model(tmp_path / "model")
    disable_pruning(monkeypatch)
    assert len(resight.load_model(tmp_path / "model").encoder.backbone.network.layer4)
    assert_model_survives_rewrite(tmp_path / "model", *expected, tmp_path)


def test_model_survives_newly_pruned_layers(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        disable_pruning(patch)
        expected = write_untrained_model(tmp_path / "model")
    assert not list(resight.load_model(tmp_path / "model").encoder.backbone.network.layer4.parameters())
    assert_model_survives_rewrite(tmp_path / "model", *expected, tmp_path)


def assert_incompatible(directory, reason):
    with pytest.raises(resight.StorageError, match=f"timm {re.escape(timm.__version__)}.*{reason}") as error_info:
        resight.load_model(directory)
    assert "damaged" not in str(error_info.value)


@pytest.mark.parametrize(
    ("create_layer", "reason"),
    [
        (lambda: nn.Identity(), "does not load the stored trunk.network.bn1"),
        (lambda: nn.Sequential(nn.BatchNorm2d(32)), "not stored: trunk.network.bn1.0"),
        (lambda: nn.PReLU(), "another shape for trunk.network.bn1.weight"),
    ],
    ids=["removed", "renamed", "reshaped"],
)
def test_changed_layer_is_reported_as_incompatible(create_layer, reason, monkeypatch):
    patch_timm_networks(monkeypatch, lambda network: setattr(network, "bn1", create_layer()))
    assert_incompatible(LABEL_FREE_MODEL, reason)


def test_pruning_of_used_layer_is_reported_as_incompatible(monkeypatch):
    prune_layers = ResNet.prune_intermediate_layers

    def prune_used_layer(network, indices):
        network.bn1 = nn.Identity()
        return prune_layers(network, indices)

    monkeypatch.setattr(ResNet, "prune_intermediate_layers", prune_used_layer)
    assert_incompatible(LABEL_FREE_MODEL, "output depends on one of the pruned trunk.network.bn1")


def test_removed_architecture_is_reported_as_incompatible(monkeypatch):
    monkeypatch.delitem(timm.models._registry._model_entrypoints, "test_resnet")
    assert_incompatible(LABEL_FREE_MODEL, "cannot be built")


@pytest.mark.parametrize("damage", ["weights", "weights_and_checksum", "network_settings"])
def test_damaged_model_is_rejected(damage, tmp_path):
    directory = shutil.copytree(LABEL_FREE_MODEL, tmp_path / "model")
    card = read_json(directory / "card.json")
    content = bytearray((directory / "weights.safetensors").read_bytes())
    if damage == "network_settings":
        card["recipe"]["network"]["power"] = 3.0
    else:
        content[-1] ^= 1
    if damage == "weights_and_checksum":
        card["checksums"]["weights"] = compute_checksum(content)
    (directory / "weights.safetensors").write_bytes(content)
    (directory / "card.json").write_text(json.dumps(card))
    with pytest.raises(resight.StorageError, match="is damaged"):
        resight.load_model(directory)


def test_load_model_preserves_torch_rng_state():
    expected = torch.get_rng_state()
    resight.load_model(LABEL_FREE_MODEL)
    assert torch.equal(torch.get_rng_state(), expected)


def test_model_and_site_have_short_repr():
    model = resight.load_model(SUPERVISED_MODEL)
    assert model.model_id in repr(model)
    assert model.sites[0].name in repr(model.sites[0])
    assert max(len(repr(model)), len(repr(model.sites[0]))) < 120
