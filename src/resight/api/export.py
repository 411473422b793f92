"""`export`: an ONNX file that is verified against the model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from resight.backends.device import DeviceLike, select_device
from resight.data.loader import DataLike, read_crops
from resight.embedding.embedder import Embedder, ModelLike
from resight.embedding.parity import (
    BFLOAT16_TOLERANCE,
    FLOAT32_TOLERANCE,
    INT8_TOLERANCE,
    ParityMetrics,
    compare_batch_sizes,
    generate_synthetic_images,
)
from resight.embedding.targets import EXPORT_TARGETS, ExportTarget
from resight.errors import InputError, Parameter, ParameterError, format_suggestion, summarize_error
from resight.extras import require_extra
from resight.files import check_output_file, write_bytes
from resight.models.reference import get_local_path
from resight.results import Result

_MAX_PARITY_IMAGES = 48
_MAX_CALIBRATION_IMAGES = 256
_MIN_INT8_IMAGES = 16


@dataclass(frozen=True, kw_only=True, repr=False)
class ExportResult(Result):
    """The files that `export` wrote, and their parity with the model.

    Attributes:
        files: The .onnx file and, if the `target` has one, the tracker's configuration file.
        dimensions: The embedding width.
        checked: The number of images that the graph was compared on.
        vector_error: The largest cosine distance between the graph's and the model's embedding of an image.
        ranking_error: The mean cosine similarity that each image's five nearest neighbors lose under the graph.
    """

    files: list[str]
    dimensions: int
    checked: int
    vector_error: float
    ranking_error: float


def _resolve_target(target: str | None, int8: bool) -> ExportTarget:
    if not target:
        return ExportTarget(input_normalization={})
    name = target.lower()
    if name not in EXPORT_TARGETS:
        hint = format_suggestion(name, EXPORT_TARGETS).removeprefix("; ")
        raise ParameterError("target", target, expected=" or ".join(EXPORT_TARGETS), hint=hint)
    if int8 and name == "deepstream":
        raise InputError(
            t"TensorRT cannot load this int8 format; omit {Parameter('int8')}, and DeepStream will use float16"
        )
    return EXPORT_TARGETS[name]


def _sample_images(data: DataLike | None, embedder: Embedder, int8: bool) -> tuple[NDArray, NDArray | None]:
    """Return the images for the parity check and, if `int8`, different images for calibration."""
    if data is None:
        images = generate_synthetic_images(_MAX_PARITY_IMAGES, *embedder.size)
    else:
        crops = read_crops(data)
        max_image_count = _MAX_PARITY_IMAGES + _MAX_CALIBRATION_IMAGES if int8 else _MAX_PARITY_IMAGES
        indices = np.random.default_rng(0).permutation(len(crops))[:max_image_count]
        images = embedder.decode_crops(crops.take(indices))
    if not int8:
        return images, None
    if data is None or len(images) < _MIN_INT8_IMAGES:
        raise InputError(
            t"{Parameter('int8')} needs crops for calibration; give {Parameter('data')} with at least "
            t"{_MIN_INT8_IMAGES} of them"
        )
    parity_count = min(_MAX_PARITY_IMAGES, len(images) // 2)
    return images[:parity_count], images[parity_count:]


def _build_graph(
    embedder: Embedder,
    target: ExportTarget,
    parity_images: NDArray,
    calibration_images: NDArray | None,
) -> tuple[bytes, ParityMetrics]:
    """Return the exported graph, and its errors against the model of `embedder`."""
    if embedder.model:
        from resight.embedding.onnx_export import export_graph, measure_graph_parity

        graph = export_graph(embedder.model, target.input_normalization, calibration_images, static=target.static)
        return graph, measure_graph_parity(graph, embedder.model, parity_images, embedder.device)
    from resight.embedding.onnx_adapter import adapt_graph
    from resight.embedding.onnx_runtime import OnnxEncoder

    assert embedder.onnx_encoder
    graph = adapt_graph(embedder.onnx_encoder, target.input_normalization, calibration_images)
    expected = embedder.onnx_encoder(parity_images)
    try:
        return graph, compare_batch_sizes(OnnxEncoder(graph), parity_images, expected)
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise InputError(
            f"the graph cannot be given a dynamic batch size ({summarize_error(error)}); "
            "export the original network again with a dynamic batch axis"
        ) from error


def _select_tolerance(embedder: Embedder, int8: bool) -> ParityMetrics:
    onnx_encoder = embedder.onnx_encoder
    if int8 or (onnx_encoder and onnx_encoder.metadata.get("int8")):
        return INT8_TOLERANCE
    return BFLOAT16_TOLERANCE if onnx_encoder and onnx_encoder.is_float16 else FLOAT32_TOLERANCE


def export(
    model: ModelLike,
    out: str | Path,
    *,
    target: str | None = None,
    int8: bool = False,
    data: DataLike | None = None,
    device: DeviceLike = "auto",
) -> ExportResult:
    """Write the model's encoder as an ONNX graph with a dynamic batch size, if its embeddings match the model's.

    Args:
        model: A `Model`, a model directory, an OSNet checkpoint, an .onnx file or `hf://OWNER/REPO/FILE`; see
            `Embedder` for preprocessing options.
        out: The .onnx file to write.
        target: "boxmot", "deepstream" or "ultralytics", to match that tracker's input normalization. BoxMOT and
            DeepStream also get a configuration file.
        int8: Quantize the backbone, for speed on a CPU. Requires `data`.
        data: Crops for the parity check and for int8 calibration. By default the check uses synthetic images.
        device: Where torch computes the reference embeddings; "auto" is the CPU. The graph itself is traced and
            run on the CPU, and does not depend on `device`.

    Returns:
        The written files and the measured errors.

    Raises:
        InputError: An argument is invalid, the backbone cannot be exported, or the graph differs from the model.
            Nothing is written.
    """
    require_extra("export")
    export_target = _resolve_target(target, int8)
    output_path = Path(out)
    if output_path.suffix.lower() != ".onnx":
        hint = "trackers detect the format by the suffix"
        raise ParameterError("out", str(out), expected="a file name that ends in .onnx", hint=hint)
    model_paths = [get_local_path(model)] if isinstance(model, str | Path) else []
    check_output_file(output_path, *model_paths)
    embedder = Embedder(model, device=select_device(device, prefer_cpu=True))
    parity_images, calibration_images = _sample_images(data, embedder, int8)

    graph, parity = _build_graph(embedder, export_target, parity_images, calibration_images)
    if not parity.is_within(_select_tolerance(embedder, int8)):
        remedy = t"omit {Parameter('int8')}" if int8 else t"use another backbone"
        raise InputError(
            t"{output_path} was not written, because it differs from the model: vector_error is "
            t"{parity.vector_error:.2g} and ranking_error is {parity.ranking_error:.2g}; {remedy}"
        )

    contents = {}
    if export_target.format_sidecar:
        sidecar_path = output_path.with_name(output_path.name + export_target.sidecar_suffix)
        sidecar_text = export_target.format_sidecar(output_path, *embedder.size, embedder.dimensions)
        contents[sidecar_path] = sidecar_text.encode()
    contents[output_path] = graph
    for path, content in contents.items():
        write_bytes(path, content)
    return ExportResult(
        files=sorted(map(str, contents)),
        dimensions=embedder.dimensions,
        checked=len(parity_images),
        vector_error=parity.vector_error,
        ranking_error=parity.ranking_error,
    )
