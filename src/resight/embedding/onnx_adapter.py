"""Export of a model that is already an ONNX graph, by adding nodes before its input and after its output."""

import json
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, compose, helper, numpy_helper, version_converter

from resight.embedding.onnx_runtime import (
    BACKBONE_PREFIX,
    INPUT_NAME,
    METADATA_KEY,
    MIN_NORM,
    OUTPUT_NAME,
    OnnxEncoder,
    preprocess_images,
)
from resight.errors import InputError, Parameter, summarize_error

_PER_CHANNEL_QUANTIZATION_OPSET = 13
_AXES_AS_INPUT_OPSET = 18


def _get_opset_version(graph: onnx.ModelProto) -> int:
    return next(opset.version for opset in graph.opset_import if opset.domain in ("", "ai.onnx"))


def _release_batch_size(graph: onnx.GraphProto, batch_size: int) -> None:
    """Make each Reshape whose constant shape starts with `batch_size` copy that dimension from its input."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in constants and constants[node.input[1]].dims:
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            if shape[0] in (batch_size, 0):
                shape[0] = 0
                constants[node.input[1]].CopyFrom(numpy_helper.from_array(shape, node.input[1]))
                del node.attribute[:]  # `allowzero` would make the 0 a size


def _create_constant(name: str, array: NDArray) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def _create_input_nodes(
    graph_input: onnx.ValueInfoProto, source: dict[str, Any], target: dict[str, Any]
) -> list[onnx.NodeProto]:
    """Return nodes that convert RGB images under the `target` preprocessing to the `source` preprocessing."""
    channel_order = np.array([2, 1, 0] if source["channels"] == "BGR" else [0, 1, 2], np.int64)
    source_std = np.array(source["std"]) * source["scale"]
    target_std = np.array(target["std"])[channel_order] * target["scale"]
    mean_difference = np.array(target["mean"])[channel_order] * target["scale"]
    mean_difference = mean_difference - np.array(source["mean"]) * source["scale"]
    nodes = []
    name = INPUT_NAME
    if source["channels"] == "BGR":
        nodes.append(_create_constant("channel_order", channel_order))
        nodes.append(helper.make_node("Gather", [name, "channel_order"], ["reordered"], axis=1))
        name = "reordered"
    return [
        *nodes,
        _create_constant("input_scale", (target_std / source_std).astype(np.float32)[:, None, None]),
        _create_constant("input_offset", (mean_difference / source_std).astype(np.float32)[:, None, None]),
        helper.make_node("Mul", [name, "input_scale"], ["scaled"]),
        helper.make_node("Add", ["scaled", "input_offset"], ["shifted"]),
        helper.make_node("Cast", ["shifted"], [graph_input.name], to=graph_input.type.tensor_type.elem_type),
    ]


def _create_output_nodes(output_name: str, opset_version: int) -> list[onnx.NodeProto]:
    """Return nodes that convert the output to (batch, D) float32 rows of unit length."""
    if opset_version >= _AXES_AS_INPUT_OPSET:
        norm_nodes = [
            _create_constant("norm_axes", np.array([1], np.int64)),
            helper.make_node("ReduceL2", ["embeddings", "norm_axes"], ["norms"]),
        ]
    else:
        norm_nodes = [helper.make_node("ReduceL2", ["embeddings"], ["norms"], axes=[1])]
    return [
        helper.make_node("Cast", [output_name], ["float32_output"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["float32_output"], ["embeddings"], axis=1),
        *norm_nodes,
        _create_constant("min_norm", np.array(MIN_NORM, np.float32)),
        helper.make_node("Max", ["norms", "min_norm"], ["clamped_norms"]),
        helper.make_node("Div", ["embeddings", "clamped_norms"], [OUTPUT_NAME]),
    ]


def _wrap_graph(graph: onnx.ModelProto, encoder: OnnxEncoder, preprocessing: dict[str, Any]) -> None:
    body = graph.graph
    output_name = BACKBONE_PREFIX + encoder.metadata.get("output", OUTPUT_NAME)
    for node_index, node in enumerate(body.node):
        node.name = f"{node.op_type}_{node_index}"  # an unnamed node would get no prefix
    compose.add_prefix_graph(body, BACKBONE_PREFIX, inplace=True)
    initializer_names = {tensor.name for tensor in body.initializer}
    (graph_input,) = (value for value in body.input if value.name not in initializer_names)
    dimensions = graph_input.type.tensor_type.shape.dim
    if dimensions and dimensions[0].dim_value > 0:
        _release_batch_size(body, dimensions[0].dim_value)
    nodes = [
        *_create_input_nodes(graph_input, encoder.metadata["preprocessing"], preprocessing),
        *body.node,
        *_create_output_nodes(output_name, _get_opset_version(graph)),
    ]
    input_shape: list[str | int] = ["batch", 3, preprocessing["height"], preprocessing["width"]]
    wrapped_body = helper.make_graph(
        nodes,
        body.name,
        [helper.make_tensor_value_info(INPUT_NAME, TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.FLOAT, ["batch", encoder.metadata["dimensions"]])],
        body.initializer,
    )
    body.CopyFrom(wrapped_body)
    graph.ir_version = max(graph.ir_version, onnx.IR_VERSION_2019_1_22)  # from which initializers are not inputs


def adapt_graph(
    encoder: OnnxEncoder, input_normalization: dict[str, Any] | None = None, calibration_images: NDArray | None = None
) -> bytes:
    """Return the graph of `encoder` with the interface of `export_graph`'s. The caller must check its parity.

    Args:
        encoder: The model to export.
        input_normalization: The `scale`, `mean` and `std` that the graph's caller applies; by default the encoder's.
        calibration_images: (N, H, W, 3) uint8. If given, the original nodes are quantized to int8.

    Raises:
        InputError: The graph cannot be quantized.
    """
    preprocessing = encoder.metadata["preprocessing"]
    if preprocessing["channels"] == "BGR":
        preprocessing = preprocessing | {key: preprocessing[key][::-1] for key in ("mean", "std")}
    preprocessing = preprocessing | {"channels": "RGB"} | (input_normalization or {})
    graph = onnx.load_from_string(encoder.serialize_graph())
    _wrap_graph(graph, encoder, preprocessing)
    if calibration_images is not None:
        from resight.embedding.quantization import quantize_graph

        try:
            if _get_opset_version(graph) < _PER_CHANNEL_QUANTIZATION_OPSET:
                graph = version_converter.convert_version(graph, _PER_CHANNEL_QUANTIZATION_OPSET)
            graph = quantize_graph(graph, preprocess_images(calibration_images, preprocessing))
        except Exception as error:  # the converter, the quantizer and ONNX Runtime share no exception class
            raise InputError(
                t"the graph cannot be quantized ({summarize_error(error)}); omit {Parameter('int8')}"
            ) from error
    metadata = {
        "model_id": encoder.metadata["model_id"],
        "dimensions": encoder.metadata["dimensions"],
        "preprocessing": preprocessing,
        "int8": calibration_images is not None or encoder.metadata.get("int8", False),
    }
    helper.set_model_props(graph, {METADATA_KEY: json.dumps(metadata)})
    return graph.SerializeToString()
