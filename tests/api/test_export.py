"""`export`: tracker contracts, int8 and the parity check."""

import json
import logging
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import yaml
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose
from PIL import Image

import resight
from resight.embedding import onnx_export
from resight.models.encoder import Encoder


@pytest.mark.parametrize("target", [None, "boxmot", "deepstream", "ultralytics"])
def test_export_matches_model_under_target_preprocessing(child_model_directory, first_site_table, tmp_path, target):
    crops = resight.read_crops(first_site_table)
    image_paths = [crops.get_image_path(index) for index in range(5)]
    images = np.stack([Image.open(path).resize((32, 64), Image.Resampling.BICUBIC) for path in image_paths])
    onnx_path = tmp_path / "model.onnx"
    target_flags = ["--for", target] if target else []
    result = invoke_cli_json("export", child_model_directory, "--out", onnx_path, *target_flags)
    session = onnxruntime.InferenceSession(onnx_path, providers=["CPUExecutionProvider"])
    if target == "deepstream":
        config = yaml.safe_load((tmp_path / "model.onnx.deepstream.yml").read_text())["ReID"]
        assert config["inferDims"] == [3, 64, 32]
        assert config["keepAspc"] == 0
        inputs = config["netScaleFactor"] * (images - np.array(config["offsets"]))
    elif target == "ultralytics":
        inputs = images / 255
    elif target == "boxmot":
        sidecar = json.loads((tmp_path / "model.onnx.metadata.json").read_text())
        assert sidecar["model_kwargs"] == {"img_size": [64, 32]}
        inputs = (images / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    else:
        preprocessing = json.loads(session.get_modelmeta().custom_metadata_map["resight"])["preprocessing"]
        inputs = (images / preprocessing["scale"] - preprocessing["mean"]) / preprocessing["std"]
    expected = resight.Embedder(child_model_directory)(image_paths)
    assert len(result["files"]) == (2 if target in ("boxmot", "deepstream") else 1)
    assert session.get_inputs()[0].shape == ["batch", 3, 64, 32]
    assert session.get_outputs()[0].shape == ["batch", expected.shape[1]]
    (actual,) = session.run(["output0"], {"images": inputs.transpose(0, 3, 1, 2).astype(np.float32)})
    assert_allclose(actual, expected, atol=1e-4)
    assert_allclose(resight.Embedder(onnx_path)(image_paths), expected, atol=1e-4)


def test_exported_file_has_documented_versions_and_no_local_paths(model_directory, tmp_path):
    resight.export(model_directory, tmp_path / "model.onnx")
    graph = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(graph)
    assert (graph.ir_version, graph.opset_import[0].version) == (8, 18)
    assert b"onnx_export" not in graph.SerializeToString()


def test_export_supports_uneven_stripes_and_gem_pooling(model_directory, tmp_path):
    torch.manual_seed(0)
    loaded_model = resight.load_model(model_directory)
    config = loaded_model.encoder.config.model_copy(update={"stripes": 3, "gem_p": 3.0, "projection": 16, "height": 80})
    result = resight.export(replace(loaded_model, encoder=Encoder(config).eval()), tmp_path / "model.onnx")
    assert result.vector_error < 1e-6


def test_int8_export_is_smaller_and_preserves_map(first_site_table, model_directory, tmp_path):
    int8_path = tmp_path / "int8.onnx"
    float32_path = tmp_path / "float32.onnx"
    resight.export(model_directory, int8_path, int8=True, data=first_site_table)
    resight.export(model_directory, float32_path)
    assert int8_path.stat().st_size < float32_path.stat().st_size / 2
    expected = resight.evaluate(first_site_table, model=model_directory).mAP
    assert resight.evaluate(first_site_table, model=int8_path).mAP == pytest.approx(expected, abs=3)


def test_int8_export_leaves_logging_configuration_unchanged(first_site_table, model_directory, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        patch.setattr(logging.root.manager, "disable", logging.DEBUG)
        resight.export(model_directory, tmp_path / "int8.onnx", int8=True, data=first_site_table)
        assert not logging.root.handlers
        assert logging.root.manager.disable == logging.DEBUG


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--int8"], "give --data"),
        (
            ["--for", "boxmott"],
            "--for must be boxmot or deepstream or ultralytics, got 'boxmott'; did you mean 'boxmot'?",
        ),
        (["--for", "deepstream", "--int8"], "omit --int8"),
        (["--device", "tpu"], "--device must be"),
    ],
)
def test_export_rejects_invalid_flags(model_directory, tmp_path, flags, message):
    result = invoke_cli("export", model_directory, "--out", tmp_path / "model.onnx", *flags)
    assert result.exit_code == 2
    assert message in result.stderr


def test_export_writes_nothing_if_parity_check_fails(model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "_latest_trace", {})
    forward = onnx_export._ExportableEncoder.forward
    monkeypatch.setattr(onnx_export._ExportableEncoder, "forward", lambda self, images: forward(self, images.flip(1)))
    with pytest.raises(resight.InputError, match="differs from the model"):
        resight.export(model_directory, tmp_path / "model.onnx", target="boxmot")
    assert not list(tmp_path.iterdir())


def test_missing_extra_error_names_install_command(model_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("resight.extras.find_spec", lambda module: None)
    with pytest.raises(resight.InputError, match=r'pip install "\.\[export\]"'):
        resight.export(model_directory, tmp_path / "model.onnx")


def test_importing_onnx_runtime_starts_no_telemetry(tmp_path):
    """With telemetry on, ONNX Runtime writes a device id and an event queue under the home directory."""
    program = "import resight.embedding.onnx_runtime"
    subprocess.run([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())
