"""The assembly of a model's router and encoders, each already an ONNX graph, into one graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from resight.embedding.onnx_runtime import INPUT_NAME, OUTPUT_NAME

_ROUTER_PREFIX = "router/"
_WEIGHTS_NAME = _ROUTER_PREFIX + OUTPUT_NAME


def _create_node(op_type: str, inputs: Sequence[str], output: str, **attributes: Any) -> onnx.NodeProto:
    return helper.make_node(op_type, inputs, [output], f"{output}/{op_type}", **attributes)


def _create_constant(name: str, values: Sequence[int]) -> onnx.NodeProto:
    return _create_node("Constant", [], name, value=numpy_helper.from_array(np.array(values, np.int64)))


def _inline_graph(graph: onnx.ModelProto, prefix: str, input_name: str) -> list[onnx.NodeProto]:
    """Return the nodes and weights of `graph` under `prefix`, reading `input_name`."""
    body = compose.add_prefix_graph(graph.graph, prefix)
    constants = [_create_node("Constant", [], tensor.name, value=tensor) for tensor in body.initializer]
    return [*constants, _create_node("Identity", [input_name], prefix + INPUT_NAME), *body.node]


def _create_subgraph(name: str, nodes: Sequence[onnx.NodeProto]) -> onnx.GraphProto:
    output = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [None, None])
    return helper.make_graph(nodes, name, [], [output])


def _create_conditional_nodes(graph: onnx.ModelProto, prefix: str) -> list[onnx.NodeProto]:
    """Return nodes that run `graph` only on the images with a nonzero weight, and give zeros for the others."""
    selected_nodes = [
        _create_node("NonZero", [f"{prefix}weights"], f"{prefix}coordinates"),
        _create_node("Gather", [f"{prefix}coordinates", "zero"], f"{prefix}rows"),
        _create_node("Transpose", [f"{prefix}rows"], f"{prefix}indices"),
        _create_node("GatherND", [INPUT_NAME, f"{prefix}indices"], f"{prefix}selected"),
        *_inline_graph(graph, f"{prefix}selected/", f"{prefix}selected"),
        _create_node("ScatterND", ["zeros", f"{prefix}indices", f"{prefix}selected/{OUTPUT_NAME}"], f"{prefix}used"),
    ]
    branches = {
        "then_branch": _create_subgraph(f"{prefix}then", selected_nodes),
        "else_branch": _create_subgraph(f"{prefix}else", [_create_node("Identity", ["zeros"], f"{prefix}unused")]),
    }
    return [
        _create_node("ReduceMax", [f"{prefix}weights"], f"{prefix}max_weight", keepdims=0),
        _create_node("Cast", [f"{prefix}max_weight"], f"{prefix}is_used", to=TensorProto.BOOL),
        _create_node("If", [f"{prefix}is_used"], prefix + OUTPUT_NAME, **branches),
    ]


def assemble_routed_graph(
    router_graph: onnx.ModelProto, encoder_graphs: Sequence[onnx.ModelProto], probe_index: int | None, *, static: bool
) -> onnx.ModelProto:
    """Return the graph of `embed_routed_images`.

    Args:
        router_graph: Maps the images, or else the probe's embeddings, to the weights of the encoders.
        encoder_graphs: The graph of each of `Model.encoders`.
        probe_index: See `Routing`.
        static: Run every encoder on every image, so that no shape and no branch depends on the data.
    """
    template = encoder_graphs[0]
    prefixes = [f"encoder{index}/" for index in range(len(encoder_graphs))]
    nodes = [
        _create_constant("zero", [0]),
        _create_constant("dimensions", [template.graph.output[0].type.tensor_type.shape.dim[1].dim_value]),
        _create_node("Shape", [INPUT_NAME], "batch_size", end=1),
        _create_node("Concat", ["batch_size", "dimensions"], "output_shape", axis=0),
        _create_node("ConstantOfShape", ["output_shape"], "zeros"),
    ]
    features_name = INPUT_NAME
    if probe_index is not None:
        nodes += _inline_graph(encoder_graphs[probe_index], prefixes[probe_index], INPUT_NAME)
        features_name = prefixes[probe_index] + OUTPUT_NAME
    nodes += _inline_graph(router_graph, _ROUTER_PREFIX, features_name)
    for index, (prefix, graph) in enumerate(zip(prefixes, encoder_graphs, strict=True)):
        nodes.append(_create_constant(f"{prefix}column", [index]))
        nodes.append(_create_node("Gather", [_WEIGHTS_NAME, f"{prefix}column"], f"{prefix}weights", axis=1))
        if index != probe_index:
            nodes += _inline_graph(graph, prefix, INPUT_NAME) if static else _create_conditional_nodes(graph, prefix)
        nodes.append(_create_node("Mul", [prefix + OUTPUT_NAME, f"{prefix}weights"], f"{prefix}term"))
    nodes += [
        _create_node("Sum", [f"{prefix}term" for prefix in prefixes], "mixture"),
        _create_constant("norm_axes", [1]),
        _create_node("ReduceL2", ["mixture", "norm_axes"], "norms"),
        _create_node("Div", ["mixture", "norms"], OUTPUT_NAME),
    ]
    body = helper.make_graph(nodes, "routed", template.graph.input, template.graph.output)
    return helper.make_model(body, opset_imports=template.opset_import, ir_version=template.ir_version)
