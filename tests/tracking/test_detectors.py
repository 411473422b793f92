"""Each kind of detector returns people's boxes in the frame's pixels."""

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper
from PIL import Image

from resight import InputError
from resight.service.detection_routes import create_frame_detector
from resight.tracking.detector import load_detector

FRAME = Image.new("RGB", (200, 100))
EXPECTED_CORNERS = [(80, 20, 120, 80)]
RELATIVE_BOXES = [[(0.5, 0.5, 0.2, 0.6), (0.1, 0.5, 0.2, 0.6)]]  # a person, and a car


def write_constant_graph(path, **outputs):
    tensors = {name: numpy_helper.from_array(np.float32(value)) for name, value in outputs.items()}
    graph = helper.make_graph(
        [helper.make_node("Constant", [], [name], value=tensor) for name, tensor in tensors.items()],
        "detector",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, (1, 3, 100, 100))],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)
    return path


def create_logits(class_count, *labels):
    return [20 * np.eye(class_count)[list(labels)] - 10]


@pytest.mark.parametrize(
    "outputs",
    [
        {"logits": create_logits(92, 1, 3), "pred_boxes": RELATIVE_BOXES},
        {"logits": create_logits(80, 0, 2), "pred_boxes": RELATIVE_BOXES},
        {"output0": [np.hstack([[(50, 25, 20, 30), (10, 25, 20, 30)], np.eye(80)[[0, 2]]]).T]},
        {"output0": [[(40, 10, 60, 40, 0.9, 0), (0, 10, 20, 40, 0.9, 2)]]},
    ],
    ids=["detr", "rt-detr", "yolo", "end-to-end"],
)
def test_onnx_detector_returns_only_people(outputs, tmp_path):
    path = write_constant_graph(tmp_path / "detector.onnx", **outputs)
    assert_allclose(load_detector(path)(FRAME).corners, EXPECTED_CORNERS, atol=1e-3)
    assert_allclose([item["box"] for item in create_frame_detector(path, "cpu")(FRAME)], EXPECTED_CORNERS, atol=1e-3)


def test_invalid_detector_is_refused(tmp_path):
    (tmp_path / "yolo.pt").touch()
    with pytest.raises(InputError, match=r"directory or an \.onnx file"):
        load_detector(tmp_path / "yolo.pt")
    with pytest.raises(InputError, match=r"shape \(1, 512\)"):
        load_detector(write_constant_graph(tmp_path / "embedder.onnx", output=np.zeros((1, 512))))


def test_transformers_directory_is_loaded(tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.YolosConfig(**sizes, num_detection_tokens=3, id2label={0: "car", 1: "Person"})
    model = transformers.YolosForObjectDetection(config)
    biases = {model.class_labels_classifier: torch.tensor([0, 10.0, 0])}
    biases[model.bbox_predictor] = torch.tensor(RELATIVE_BOXES[0][0]).logit()
    for head, bias in biases.items():
        head.layers[-1].weight.data.zero_()
        head.layers[-1].bias.data.copy_(bias)
    model.save_pretrained(tmp_path)
    transformers.YolosImageProcessor().save_pretrained(tmp_path)
    assert_allclose(load_detector(tmp_path)(FRAME).corners, EXPECTED_CORNERS, atol=1e-3)
    transformers.YolosModel(config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no weights for detection"):
        load_detector(tmp_path)
    with pytest.raises(InputError, match="cannot load the detector"):
        load_detector(tmp_path / "absent")
