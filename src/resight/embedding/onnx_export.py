"""Export of a model to an ONNX graph, and the graph's parity check against torch."""

import copy
import json
import warnings
from typing import Any

import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from resight.backends.cpu.winograd import disable_winograd
from resight.backends.device import CPU, Device
from resight.embedding.onnx_routing import assemble_routed_graph
from resight.embedding.onnx_runtime import (
    BACKBONE_PREFIX,
    INPUT_NAME,
    METADATA_KEY,
    OUTPUT_NAME,
    OnnxEncoder,
    preprocess_images,
)
from resight.embedding.parity import ParityMetrics, compare_batch_sizes
from resight.embedding.torch_runtime import create_torch_runtime
from resight.errors import InputError, summarize_error
from resight.models.encoder import Encoder, create_matrix_pooling
from resight.models.model import Model
from resight.models.router import ImageStatistics

_OPSET_VERSION = 18  # the lowest that the exporter writes
_latest_trace: dict[tuple[str, str], list[bytes]] = {}


class _InputConverter(nn.Module):
    """Converts images that are normalized by `preprocessing` to `(pixel / 255 - mean) / std`."""

    def __init__(self, preprocessing: dict[str, Any], mean: Tensor, std: Tensor) -> None:
        super().__init__()
        input_mean = torch.tensor(preprocessing["mean"]) * preprocessing["scale"] / 255
        input_std = torch.tensor(preprocessing["std"]) * preprocessing["scale"] / 255
        self.scale = (input_std / std)[:, None, None]
        self.offset = ((input_mean - mean) / std)[:, None, None]
        self.is_identity = torch.allclose(self.scale, torch.ones(1)) and bool(self.offset.abs().max() < 1e-5)

    def forward(self, images: Tensor) -> Tensor:
        return images if self.is_identity else images * self.scale + self.offset


class _ExportableEncoder(nn.Module):
    """A copy of `encoder` for inputs normalized by `preprocessing`, in operators that every runtime supports."""

    def __init__(self, encoder: Encoder, preprocessing: dict[str, Any]) -> None:
        super().__init__()
        self.encoder = copy.deepcopy(encoder).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        disable_winograd(self.encoder)
        self.converter = _InputConverter(preprocessing, self.encoder.mean, self.encoder.std)
        self.average_pool = create_matrix_pooling(encoder.backbone.height, encoder.config.stripes)

    def forward(self, images: Tensor) -> Tensor:
        feature_maps = self.encoder.backbone(self.converter(images))
        return self.encoder.forward_head(self.encoder.pool_features(feature_maps, self.average_pool))


def _simplify_annotations(graph: onnx.ModelProto) -> None:
    """Mark the backbone's nodes by name, and remove the exporter's annotations, which contain local file paths."""
    body = graph.graph
    backbone_indices = [
        index
        for index, node in enumerate(body.node)
        if any(entry.key == "namespace" and "/encoder.backbone" in entry.value for entry in node.metadata_props)
    ]
    # A range, because a node that the optimizer created may have no namespace.
    for node in body.node[backbone_indices[0] : backbone_indices[-1] + 1] if backbone_indices else ():
        node.name = BACKBONE_PREFIX + node.name
    for element in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        element.ClearField("metadata_props")
    graph.ir_version = onnx.helper.find_min_ir_version_for(graph.opset_import)  # only the annotations needed more


def _trace_module(module: nn.Module, input_shape: tuple[int, ...]) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval().requires_grad_(False),
            (torch.zeros(2, *input_shape),),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_shapes=({0: "batch"},),
            opset_version=_OPSET_VERSION,
            verbose=False,
        )
    assert program is not None
    graph = program.model_proto
    _simplify_annotations(graph)
    return graph.SerializeToString()


def _trace_model(model: Model, preprocessing: dict[str, Any]) -> list[bytes]:
    """Return the graph of each of `model.encoders`, and then that of the router if there is one."""
    image_shape = (3, preprocessing["height"], preprocessing["width"])
    try:
        graphs = [_trace_module(_ExportableEncoder(encoder, preprocessing), image_shape) for encoder in model.encoders]
    except RuntimeError as error:
        cause = summarize_error(error.__cause__ or error)
        raise InputError(
            f"{model.encoder.config.backbone} cannot be exported ({cause}); train with another backbone"
        ) from error
    if model.routing is None:
        return graphs
    if model.routing.probe_index is not None:
        return [*graphs, _trace_module(model.routing.router, (model.encoder.embedding_dim,))]
    converter = _InputConverter(preprocessing, torch.zeros(3), torch.ones(3))
    image_router = nn.Sequential(converter, ImageStatistics(preprocessing["height"]), model.routing.router)
    return [*graphs, _trace_module(image_router, image_shape)]


def _load_float32_graphs(model: Model, preprocessing: dict[str, Any]) -> list[onnx.ModelProto]:
    """Trace `model`, which takes seconds, unless the latest call did: `index` exports both to embed and to store."""
    key = (model.model_id, json.dumps(preprocessing))
    graphs = _latest_trace.get(key) or _trace_model(model, preprocessing)
    _latest_trace.clear()
    _latest_trace[key] = graphs
    return [onnx.load_from_string(graph) for graph in graphs]


def export_graph(
    model: Model,
    input_normalization: dict[str, Any] | None = None,
    calibration_images: NDArray | None = None,
    *,
    static: bool = False,
) -> bytes:
    """Return the serialized ONNX graph of `model`, with a dynamic batch size.

    Args:
        model: The model to export.
        input_normalization: The `scale`, `mean` and `std` that the graph's caller applies; by default the card's.
        calibration_images: (N, H, W, 3) uint8. If given, the backbone is quantized to int8.
        static: See `assemble_routed_graph`.

    Raises:
        InputError: The backbone uses an operator that cannot be exported.
    """
    card = model.card()
    preprocessing = card["preprocessing"] | (input_normalization or {})
    graphs = _load_float32_graphs(model, preprocessing)
    encoder_graphs = graphs[: len(model.encoders)]
    if calibration_images is not None:
        from resight.embedding.quantization import quantize_graph

        calibration_inputs = preprocess_images(calibration_images, preprocessing)
        encoder_graphs = [quantize_graph(graph, calibration_inputs) for graph in encoder_graphs]
    graph = encoder_graphs[0]
    if model.routing:
        graph = assemble_routed_graph(graphs[-1], encoder_graphs, model.routing.probe_index, static=static)
    metadata = {
        "model_id": card["model_id"],
        "dimensions": card["dimensions"],
        "preprocessing": preprocessing,
        "int8": calibration_images is not None,
    }
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(metadata)})
    return graph.SerializeToString()


def measure_graph_parity(graph: bytes, model: Model, images: NDArray, device: Device = CPU) -> ParityMetrics:
    """Return the largest errors of `graph` over several batch sizes, against `model` in torch on `device`."""
    return compare_batch_sizes(OnnxEncoder(graph), images, create_torch_runtime(model, device)(images))
