"""Torchreid OSNet checkpoints as MODEL. Each checkpoint is random, and is written under Torchreid's tensor names."""

import argparse
import json
from collections import Counter, OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from torch.nn import functional

import resight
from resight.embedding.parity import generate_synthetic_images
from resight.embedding.source import EmbeddingSource
from resight.models.torch_file import read_state_dict

IMAGES = generate_synthetic_images(3, 40, 20)
SMALL_INPUT = "?height=64&width=32"


class ReferenceOSNet:
    """OSNet as a function, which creates each random tensor of `state` when it first uses it."""

    def __init__(self, variant="osnet", stem_channels=16):
        self.variant = variant
        self.stem_channels = stem_channels
        self.state = OrderedDict()
        self.generator = torch.Generator().manual_seed(0)
        self(torch.zeros(1, 3, 32, 32))

    def get_tensor(self, name, shape, mean=0.0, std=0.1):
        if name not in self.state:
            self.state[name] = mean + std * torch.randn(shape, generator=self.generator)
        return self.state[name]

    def convolve(self, name, inputs, channels, size=1, stride=1, groups=1, bias=False):
        shape = (channels, inputs.shape[1] // groups, size, size)
        weight = self.get_tensor(f"{name}.weight", shape, std=np.prod(shape[1:]) ** -0.5)
        offset = self.get_tensor(f"{name}.bias", channels) if bias else None
        return functional.conv2d(inputs, weight, offset, stride, size // 2, groups=groups)

    def normalize(self, name, inputs, per_instance=False):
        channels = inputs.shape[1]
        affine = [self.get_tensor(f"{name}.weight", channels, mean=1), self.get_tensor(f"{name}.bias", channels)]
        if per_instance:
            return functional.instance_norm(inputs, None, None, *affine)
        self.state[f"{name}.num_batches_tracked"] = torch.tensor(7)
        mean = self.get_tensor(f"{name}.running_mean", channels)
        return functional.batch_norm(inputs, mean, self.get_tensor(f"{name}.running_var", channels, mean=1), *affine)

    def apply_pointwise(self, name, inputs, channels):
        return self.normalize(f"{name}.bn", self.convolve(f"{name}.conv", inputs, channels))

    def apply_stream(self, name, features, depth):
        channels = features.shape[1]
        for index in range(depth):
            layer = f"{name}.conv2{'abcd'[depth - 1]}.{index}".replace("conv2a.0", "conv2a")
            if self.variant == "osnet_ain":
                layer = f"{name}.conv2.{depth - 1}.layers.{index}"
            features = self.convolve(f"{layer}.conv1", features, channels)
            features = self.convolve(f"{layer}.conv2", features, channels, size=3, groups=channels)
            features = self.normalize(f"{layer}.bn", features).relu()
        hidden = self.convolve(f"{name}.gate.fc1", features.mean((2, 3), keepdim=True), channels // 16, bias=True)
        return features * self.convolve(f"{name}.gate.fc2", hidden.relu(), channels, bias=True).sigmoid()

    def apply_block(self, name, inputs, channels):
        reduced = self.apply_pointwise(f"{name}.conv1", inputs, channels // 4).relu()
        residual = sum(self.apply_stream(name, reduced, depth) for depth in (1, 2, 3, 4))
        if self.variant == "osnet_ain" and name not in ("conv3.0", "conv4.1"):
            residual = self.normalize(f"{name}.IN", self.convolve(f"{name}.conv3.conv", residual, channels), True)
        else:
            residual = self.apply_pointwise(f"{name}.conv3", residual, channels)
        if inputs.shape[1] != channels:
            inputs = self.apply_pointwise(f"{name}.downsample", inputs, channels)
        if self.variant == "osnet_ibn" and name.startswith("conv2"):
            return self.normalize(f"{name}.IN", inputs + residual, True).relu()
        return (inputs + residual).relu()

    def __call__(self, inputs):
        features = self.convolve("conv1.conv", inputs, self.stem_channels, size=7, stride=2)
        features = functional.max_pool2d(self.normalize("conv1.bn", features, self.variant != "osnet").relu(), 3, 2, 1)
        for stage in (2, 3, 4):
            channels = 2 * stage * self.stem_channels
            for index in (0, 1):
                features = self.apply_block(f"conv{stage}.{index}", features, channels)
            if stage < 4:
                name = f"pool{stage}.0" if self.variant == "osnet_ain" else f"conv{stage}.2.0"
                features = functional.avg_pool2d(self.apply_pointwise(name, features, channels).relu(), 2)
        pooled = self.apply_pointwise("conv5", features, channels).relu().mean((2, 3))
        weight = self.get_tensor("fc.0.weight", (512, channels))
        embeddings = self.normalize("fc.1", functional.linear(pooled, weight, self.get_tensor("fc.0.bias", 512)))
        return functional.normalize(embeddings.relu()).numpy()


def resize_images(height, width, resampling=Image.Resampling.BILINEAR):
    return np.stack([Image.fromarray(image).resize((width, height), resampling) for image in IMAGES])


def to_tensor(images):
    return torch.tensor(images.transpose(0, 3, 1, 2).astype(np.float32, order="C"))


@pytest.fixture(scope="module")
def network():
    return ReferenceOSNet()


@pytest.fixture
def checkpoint_path(network, tmp_path):
    torch.save(network.state, tmp_path / "weights.pth", _use_new_zipfile_serialization=False)
    return tmp_path / "weights.pth"


@pytest.mark.parametrize(
    ("variant", "stem_channels", "width_name"),
    [("osnet", 16, "x0_25"), ("osnet", 48, "x0_75"), ("osnet_ibn", 64, "x1_0"), ("osnet_ain", 32, "x0_5")],
)
def test_checkpoint_matches_reference_network(tmp_path, variant, stem_channels, width_name):
    network = ReferenceOSNet(variant, stem_channels)
    torch.save(network.state, tmp_path / "resnet50.pt")
    rng_state = torch.get_rng_state()
    embedder = resight.Embedder(tmp_path / "resnet50.pt")
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert embedder.model.encoder.config.backbone == f"{variant}_{width_name}"
    inputs = (resize_images(256, 128) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    assert_allclose(embedder(IMAGES), network(to_tensor(inputs)), atol=1e-5)


@pytest.mark.parametrize("is_zip", [False, True])
def test_training_state_does_not_change_model_id(network, checkpoint_path, tmp_path, is_zip):
    state = {f"module.{name}": tensor for name, tensor in network.state.items()}
    checkpoint = {
        "state_dict": state | {"module.classifier.weight": torch.zeros(751, 512)},
        "rank1": np.float32(0.9),
        "cmc": np.arange(3),
        "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}},
        "scheduler": {"milestones": Counter([20, 40])},
        "arguments": argparse.Namespace(seed=1),
    }
    torch.save(checkpoint, tmp_path / "model.pth.tar-60", _use_new_zipfile_serialization=is_zip)
    assert resight.load_model(tmp_path / "model.pth.tar-60").model_id == resight.load_model(checkpoint_path).model_id


@pytest.mark.parametrize("is_zip", [False, True])
def test_reader_supports_views_and_half_precision(tmp_path, is_zip):
    matrix = torch.arange(12.0).reshape(3, 4)
    state = {"view": matrix.T[1:], "half": matrix.half(), "bfloat16": matrix.bfloat16(), "scalar": torch.tensor(3)}
    torch.save(state, tmp_path / "weights.pt", _use_new_zipfile_serialization=is_zip)
    arrays = read_state_dict(tmp_path / "weights.pt")
    for name, tensor in state.items():
        assert_array_equal(arrays[name], tensor.float())


@pytest.mark.parametrize("is_zip", [False, True])
def test_loading_runs_no_code_from_checkpoint(network, tmp_path, is_zip):
    class MarkerPayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "marker",)

    checkpoint = {"state_dict": network.state, "payload": MarkerPayload()}
    torch.save(checkpoint, tmp_path / "weights.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(resight.StorageError, match="code from a file is never run"):
        resight.load_model(tmp_path / "weights.pth")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("conv3.1.gate.fc1.bias", None, "it lacks conv3.1.gate.fc1.bias"),
        ("conv1.conv.weight", None, "no 4-dimensional tensor conv1.conv.weight"),
        ("conv6.weight", torch.ones(1), "has no conv6.weight"),
        ("conv5.bn.bias", torch.ones(1), r"conv5.bn.bias has shape \(1,\)"),
        ("fc.1.bias", torch.full((512,), torch.nan), "fc.1.bias is not finite"),
    ],
)
def test_loading_is_strict(network, tmp_path, name, tensor, message):
    torch.save(network.state | {name: tensor}, tmp_path / "weights.pth")
    with pytest.raises(resight.StorageError, match=message):
        resight.load_model(tmp_path / "weights.pth")


@pytest.mark.parametrize("byte_count", [0, 100, -100])
def test_truncated_checkpoint_error_names_file(checkpoint_path, tmp_path, byte_count):
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:byte_count])
    result = invoke_cli("export", checkpoint_path, "--out", tmp_path / "model.onnx")
    assert result.exit_code == 2
    assert "weights.pth cannot be loaded" in result.stderr


def test_denormal_weights_are_flushed(network, tmp_path):
    torch.save(network.state | {"fc.0.bias": torch.full((512,), 1e-40)}, tmp_path / "weights.pth")
    assert not resight.load_model(tmp_path / "weights.pth").encoder.projection.bias.any()


def test_preprocessing_options_change_input_and_model_id(network, checkpoint_path):
    model = f"{checkpoint_path}{SMALL_INPUT}&channels=bgr&scale=1&mean=100,110,120&std=50"
    embedder = resight.Embedder(f"{model}&resize=bicubic")
    inputs = (resize_images(64, 32, Image.Resampling.BICUBIC)[..., ::-1] - np.array([100, 110, 120])) / 50
    assert_allclose(embedder(IMAGES), network(to_tensor(inputs)), atol=1e-5)
    assert len({embedder.model_id, *(resight.load_model(name).model_id for name in (model, checkpoint_path))}) == 3


def test_gallery_opens_without_checkpoint(checkpoint_path, first_site_table, image_paths, tmp_path):
    gallery = tmp_path / "gallery"
    result = invoke_cli_json(
        "index", first_site_table, "--model", f"{checkpoint_path}{SMALL_INPUT}", "--gallery", gallery
    )
    expected = resight.Embedder(f"{checkpoint_path}{SMALL_INPUT}")(IMAGES)
    checkpoint_path.unlink()
    for name in ("model", "encoder.onnx"):
        embedder = resight.Embedder(next(gallery.glob(f"generation-*/{name}")))
        assert embedder.model_id == result["model_id"]
        assert_allclose(embedder(IMAGES), expected, atol=1e-5)
    assert str(image_paths[0]) in invoke_cli("search", image_paths[0], "--gallery", gallery, "--json").stdout


def test_embedding_source_treats_model_without_sites_like_vectors(checkpoint_path, first_site_table):
    source = EmbeddingSource(resight.read_crops(first_site_table), checkpoint_path, None)
    assert source.model is None


def test_learn_starts_from_checkpoint(checkpoint_path, second_site_table, tmp_path):
    parent = f"{checkpoint_path}{SMALL_INPUT}"
    settings = {"schedule.epochs": 1, "schedule.steps": 1, "batches.groups": 2}
    resight.learn(second_site_table, tmp_path / "model", parent=parent, settings=settings)
    model = resight.load_model(tmp_path / "model")
    assert [site.name for site in model.sites] == ["south"]
    assert list(model.upgrades) == [resight.load_model(parent).model_id]


def test_other_models_keep_format_1(model_directory):
    card = json.loads((model_directory / "card.json").read_text())
    assert card["format_version"] == 1
    assert "resize" not in card["recipe"]["network"]


def test_hub_url_is_downloaded(checkpoint_path, tmp_path, monkeypatch):
    requests = []

    def download_file(**request):
        requests.append(request)
        return str(checkpoint_path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    url = f"hf://owner/repo@v1/weights/osnet.pth{SMALL_INPUT}"
    invoke_cli_json("export", url, "--out", tmp_path / "model.onnx", "--for", "deepstream")
    assert requests == [{"repo_id": "owner/repo", "filename": "weights/osnet.pth", "revision": "v1"}]
    assert resight.Embedder(tmp_path / "model.onnx").model_id == resight.Embedder(Path(url)).model_id


def test_hub_errors_name_url(monkeypatch):
    def download_file(**request):
        raise ConnectionError("offline")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    with pytest.raises(resight.StorageError, match=r"hf://owner/repo/osnet\.pth cannot be downloaded"):
        resight.Embedder("hf://owner/repo/osnet.pth")
    with pytest.raises(resight.InputError, match="write hf://OWNER/REPO/FILE"):
        resight.Embedder("hf://owner/repo")
