"""The trackers that an export can target: their input normalization and their configuration files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from resight.models.format import IMAGENET_MEAN, IMAGENET_STD


class ExportTarget(NamedTuple):
    """What one tracker requires of an exported encoder.

    Attributes:
        input_normalization: The `scale`, `mean` and `std` that the tracker applies to pixel values.
        sidecar_suffix: Appended to the .onnx file's name to name the configuration file, if there is one.
        format_sidecar: Returns that file's text, given the .onnx path, input height, input width and embedding width.
        static: Whether its runtime needs a graph in which no shape and no branch depends on the data.
    """

    input_normalization: dict[str, Any]
    sidecar_suffix: str = ""
    format_sidecar: Callable[[Path, int, int, int], str] | None = None
    static: bool = False


def _format_boxmot_metadata(onnx_path: Path, height: int, width: int, embedding_dim: int) -> str:
    metadata = {
        "schema_version": 1,
        "model_name": "resight",
        "preprocess": "resize",
        "model_kwargs": {"img_size": [height, width]},
        "model_kwargs_schema_version": 1,
    }
    return json.dumps(metadata, indent=1)


def _format_deepstream_config(onnx_path: Path, height: int, width: int, embedding_dim: int) -> str:
    options = {
        "reidType": 2,
        "batchSize": 100,
        "workspaceSize": 1000,
        "reidFeatureSize": embedding_dim,
        "reidHistorySize": 100,
        "inferDims": [3, height, width],
        "networkMode": 1,
        "inputOrder": 0,
        "colorFormat": 0,
        "offsets": [0.0, 0.0, 0.0],
        "netScaleFactor": 1.0,
        "keepAspc": 0,
        "addFeatureNormalization": 1,
        "onnxFile": str(onnx_path.absolute()),
        "modelEngineFile": f"{onnx_path.absolute()}_b100_gpu0_fp16.engine",
    }
    lines = [f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in options.items()]
    return "\n".join(["ReID:", *lines, ""])


EXPORT_TARGETS = {
    "boxmot": ExportTarget(
        input_normalization={"scale": 255, "mean": IMAGENET_MEAN, "std": IMAGENET_STD},
        sidecar_suffix=".metadata.json",
        format_sidecar=_format_boxmot_metadata,
    ),
    # nvtracker has one scale for all channels, so the graph normalizes raw pixel values itself.
    "deepstream": ExportTarget(
        input_normalization={"scale": 1, "mean": [0, 0, 0], "std": [1, 1, 1]},
        sidecar_suffix=".deepstream.yml",
        format_sidecar=_format_deepstream_config,
        static=True,
    ),
    # Ultralytics only divides by 255, and reads the input size from the graph's static height and width.
    "ultralytics": ExportTarget(input_normalization={"scale": 255, "mean": [0, 0, 0], "std": [1, 1, 1]}),
}
