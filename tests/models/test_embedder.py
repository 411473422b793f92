"""The Embedder's inputs, devices and runtimes."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from release.artifacts import FIRST_SITE, FIXTURE_DIRECTORY, LABEL_FREE_MODEL
from torch.overrides import TorchFunctionMode

import resight
from resight.backends.cpu.winograd import WinogradConv2d
from resight.backends.device import CPU, Device
from resight.embedding.autotune import select_fastest_runtime
from resight.embedding.parity import generate_synthetic_images
from resight.embedding.torch_runtime import create_torch_runtime
from resight.models.encoder import create_matrix_pooling, pool_stripes

IMAGES = generate_synthetic_images(5, 32, 16)


def test_embedder_returns_same_embeddings_for_paths_arrays_and_boxes(tmp_path):
    arrays = list(generate_synthetic_images(2, 128, 64))
    paths = [tmp_path / "left.png", tmp_path / "right.png"]
    for array, path in zip(arrays, paths, strict=True):
        Image.fromarray(array).save(path)
    embedder = resight.Embedder(LABEL_FREE_MODEL)
    expected = embedder(paths)
    frame = np.hstack(arrays)
    boxes = [[-5, -5, 64, 200, 0.9], [64, 0, 128, 128, 0.8]]
    assert_allclose(embedder(np.stack(arrays)), expected, atol=1e-5)
    assert_allclose(embedder(arrays[0]), expected[:1], atol=1e-5)
    assert_allclose(embedder.boxes(frame, boxes), expected, atol=1e-5)
    assert_allclose(embedder.get_features(boxes, frame[..., ::-1]), expected, atol=1e-5)
    assert embedder.boxes(frame, []).shape == (0, embedder.dimensions)
    with pytest.raises(resight.InputError, match="uint8"):
        embedder(arrays[0] / 255)


def test_embedding_and_export_do_not_modify_model(tmp_path):
    model = resight.load_model(LABEL_FREE_MODEL)
    model.encoder.train()
    resight.embed(FIRST_SITE, model)
    resight.export(model, tmp_path / "model.onnx")
    create_torch_runtime(model, Device("meta"))
    assert model.encoder.device.type == "cpu"
    assert all(layer.training and not isinstance(layer, WinogradConv2d) for layer in model.encoder.modules())


def test_onnx_file_warns_that_it_ignores_accelerator(caplog):
    embedder = resight.Embedder(FIXTURE_DIRECTORY / "gallery/generation-1/encoder.onnx", device=Device("cuda:0"))
    assert embedder.device == CPU
    assert "runs on the CPU" in caplog.text


def test_embed_rejects_unknown_device():
    with pytest.raises(resight.ParameterError, match="device must be"):
        resight.embed(FIRST_SITE, LABEL_FREE_MODEL, device="tpu")


def test_inference_uses_no_dtype_that_mps_lacks():
    dtypes = set()

    class DtypeRecorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                dtypes.add(result.dtype)
            return result

    runtime = create_torch_runtime(resight.load_model(LABEL_FREE_MODEL), CPU)
    with DtypeRecorder():
        runtime(IMAGES)
    assert dtypes == {torch.uint8, torch.float32}
    assert not Device("mps").supports_bfloat16


def test_matrix_pooling_matches_adaptive_pooling_for_uneven_stripes():
    feature_maps = torch.rand(2, 4, 5, 3)
    actual = pool_stripes(feature_maps, 3, 2.0, create_matrix_pooling(5, 3))
    torch.testing.assert_close(actual, pool_stripes(feature_maps, 3, 2.0))


def test_autotuning_rejects_fast_but_inaccurate_runtime(monkeypatch):
    model = resight.load_model(LABEL_FREE_MODEL)
    expected = create_torch_runtime(model, CPU)(IMAGES)
    monkeypatch.setattr("resight.embedding.onnx_runtime.OnnxEncoder", lambda graph: lambda images: -expected)
    assert_allclose(select_fastest_runtime(model, IMAGES, CPU)(IMAGES), expected, atol=0.05)
