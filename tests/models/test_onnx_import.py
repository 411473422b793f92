"""ONNX files from other tools as MODEL."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from cli_runner import invoke_cli, invoke_cli_json
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from PIL import Image

import resight
from resight.embedding.parity import generate_synthetic_images

IMAGES = generate_synthetic_images(19, 40, 20)
WEIGHTS = np.random.default_rng(0).normal(size=(24, 3, 1, 1))
MEAN = np.array([0.485, 0.456, 0.406])
STD = np.array([0.229, 0.224, 0.225])


def write_graph(path, input_shape=("n", 3, 64, 32), dtype=np.float32, output_shapes=None, opset_version=12):
    """Write a pointwise convolution, a ReLU and average pooling. An output named `logits` is negated."""
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    output_shapes = output_shapes or {"output": (24,)}
    batch_size = input_shape[0] if isinstance(input_shape[0], int) else -1
    initializers = [numpy_helper.from_array(WEIGHTS.astype(dtype), "weights")]
    nodes = [
        helper.make_node("Conv", ["input.1", "weights"], ["convolved"]),
        helper.make_node("Relu", ["convolved"], ["rectified"]),
        helper.make_node("GlobalAveragePool", ["rectified"], ["pooled"]),
        helper.make_node("Neg", ["pooled"], ["negated"]),
    ]
    for name, shape in output_shapes.items():
        initializers.append(numpy_helper.from_array(np.array([batch_size, *shape], np.int64), f"{name}_shape"))
        nodes.append(
            helper.make_node("Reshape", ["negated" if name == "logits" else "pooled", f"{name}_shape"], [name])
        )
    inputs = [helper.make_tensor_value_info("input.1", element_type, input_shape)]
    outputs = [
        helper.make_tensor_value_info(name, element_type, (input_shape[0], *shape))
        for name, shape in output_shapes.items()
    ]
    graph = helper.make_graph(nodes, "encoder", inputs, outputs, initializers)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset_version)]), path)
    return path


def resize_images(height=64, width=32):
    return np.stack([Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR) for image in IMAGES])


def compute_expected(inputs):
    embeddings = np.maximum(inputs @ WEIGHTS[:, :, 0, 0].T, 0).mean(axis=(1, 2))
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, (64, 32)),
        ({"input_shape": (1, 3, 64, 32), "opset_version": 18}, (64, 32)),
        ({"input_shape": (16, 3, 64, 32), "dtype": np.float16}, (64, 32)),
        ({"input_shape": ("n", 3, "h", "w"), "output_shapes": {"1234": (24, 1, 1)}}, (256, 128)),
        ({"output_shapes": {"map": (2, 3, 4), "logits": (24,), "output": (24,)}}, (64, 32)),
    ],
)
def test_imported_graph_and_its_exports_match_reference(tmp_path, options, size):
    path = write_graph(tmp_path / "encoder.onnx", **options)
    tolerance = 2e-3 if "dtype" in options else 1e-5
    images = resize_images(*size)
    normalized_images = (images / 255 - MEAN) / STD
    expected = compute_expected(normalized_images)
    assert_allclose(resight.Embedder(path)(IMAGES), expected, atol=tolerance)
    for target, inputs in {"boxmot": normalized_images, "deepstream": images}.items():
        resight.export(path, tmp_path / "export.onnx", target=target)
        onnx.checker.check_model(tmp_path / "export.onnx", full_check=True)
        session = onnxruntime.InferenceSession(tmp_path / "export.onnx", providers=["CPUExecutionProvider"])
        assert session.get_inputs()[0].shape == ["batch", 3, *size]
        (actual,) = session.run(["output0"], {"images": inputs.transpose(0, 3, 1, 2).astype(np.float32)})
        assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize(
    ("query", "preprocess"),
    [
        ("scale=1", lambda images: images),
        ("channels=BGR&mean=0.2,0.4,0.6&std=0.5", lambda images: (images[..., ::-1] / 255 - (0.2, 0.4, 0.6)) / 0.5),
    ],
)
def test_preprocessing_options_apply_and_survive_export(tmp_path, query, preprocess):
    path = write_graph(tmp_path / "encoder.onnx")
    expected = compute_expected(preprocess(resize_images()))
    embedder = resight.Embedder(f"{path}?{query}")
    assert_allclose(embedder(IMAGES), expected, atol=1e-5)
    assert embedder.model_id != resight.Embedder(path).model_id
    resight.export(f"{path}?{query}", tmp_path / "first.onnx")
    resight.export(tmp_path / "first.onnx", tmp_path / "second.onnx", target="boxmot")
    exported_embedder = resight.Embedder(tmp_path / "second.onnx")
    assert exported_embedder.model_id == embedder.model_id
    assert_allclose(exported_embedder(IMAGES), expected, atol=1e-4)


def test_model_id_ignores_options_at_their_defaults(tmp_path):
    path = write_graph(tmp_path / "encoder.onnx")
    assert resight.Embedder(f"{path}?scale=255&height=64").model_id == resight.Embedder(path).model_id


def test_imported_graph_can_be_quantized(first_site_table, tmp_path):
    resight.export(write_graph(tmp_path / "encoder.onnx"), tmp_path / "int8.onnx", int8=True, data=first_site_table)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}


@pytest.mark.parametrize(
    ("output_shapes", "query", "message"),
    [
        ({"output0": (3, 8)}, "", "not a re-identification model"),
        ({"0": (6, 4), "1": (24,)}, "", "not a re-identification model"),
        (None, "?height=128", "static input height of 64"),
        (None, "?colour=BGR", "'colour' is invalid"),
        (None, "?mean=1,2", "'mean' is invalid"),
        (None, "?std=0", "'std' is invalid"),
    ],
)
def test_invalid_model_exits_with_message(first_site_table, tmp_path, output_shapes, query, message):
    path = write_graph(tmp_path / "encoder.onnx", output_shapes=output_shapes)
    result = invoke_cli("embed", first_site_table, "--model", f"{path}{query}", "--out", tmp_path / "vectors.npy")
    assert result.exit_code == 2
    assert message in result.stderr


def test_onnx_file_is_neither_trained_nor_overwritten(first_site_table, tmp_path):
    path = write_graph(tmp_path / "encoder.onnx")
    with pytest.raises(resight.InputError, match="is an ONNX file"):
        resight.learn(first_site_table, tmp_path / "model", parent=path)
    with pytest.raises(resight.InputError, match="also an input"):
        resight.export(f"{path}?scale=1", path)


def test_model_directory_rejects_preprocessing_options(model_directory):
    with pytest.raises(resight.InputError, match="takes preprocessing options"):
        resight.Embedder(f"{model_directory}?scale=1")


def test_gallery_stores_graph_and_preprocessing(first_site_table, second_site_table, image_paths, tmp_path):
    path = write_graph(tmp_path / "encoder.onnx", input_shape=(16, 3, 64, 32))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="encoder.data", size_threshold=100)
    gallery = tmp_path / "gallery"
    invoke_cli_json("index", first_site_table, "--model", f"{path}?scale=1", "--gallery", gallery)
    with pytest.raises(resight.InputError, match="not comparable"):
        resight.index(second_site_table, model=path, gallery=gallery)
    expected = resight.Embedder(f"{path}?scale=1")(IMAGES)
    path.unlink()
    (tmp_path / "encoder.data").unlink()
    assert json.loads((gallery / "gallery.json").read_text())["format_version"] >= 2
    assert resight.index(second_site_table, gallery=gallery).added
    assert_allclose(resight.open_gallery(gallery).load_embedder(10_000)(IMAGES), expected, atol=1e-6)
    assert str(image_paths[0]) in invoke_cli("search", image_paths[0], "--gallery", gallery, "--json").stdout
