"""Validation of an ONNX file from another tool, and its annotation with the metadata that `OnnxEncoder` reads."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper

from resight import limits
from resight.embedding.onnx_runtime import INPUT_DTYPES, METADATA_KEY, create_session, run_session
from resight.embedding.parity import generate_synthetic_images
from resight.errors import InputError, StorageError, summarize_error
from resight.models.format import MODEL_ID_LENGTH, flush_negligible_weights
from resight.models.reference import TORCHREID_PREPROCESSING

_PROBE_IMAGE_COUNT = 3
_MIN_EMBEDDING_DIM = 8  # a narrower row is a box or a score
_BOX_WIDTHS = range(4, 8)  # four coordinates, then optionally a score, a class and a batch index
_DETECTOR_OUTPUT_PATTERN = re.compile(r"box|detection|dets", re.IGNORECASE)
_EMBEDDING_OUTPUT_PATTERN = re.compile(r"feat|emb|reid", re.IGNORECASE)
_CLASSIFIER_OUTPUT_PATTERN = re.compile(r"logit|class|cls|score|prob", re.IGNORECASE)


def _create_error(path: Path, reason: str) -> StorageError:
    return StorageError(
        f"{path} is not a re-identification model: {reason}; "
        "give a model that maps (batch, 3, height, width) images to (batch, D) embeddings"
    )


def read_graph(path: Path) -> onnx.ModelProto:
    """Return the graph in `path`, with its external tensors inlined.

    Raises:
        StorageError: The file or one of its external tensors is unreadable.
    """
    try:
        return onnx.load(path, format="protobuf")
    except Exception as error:  # protobuf and onnx share no exception class
        raise StorageError(f"{path} cannot be loaded ({summarize_error(error)}); give a complete ONNX file") from error


def _flush_initializers(graph: onnx.ModelProto) -> None:
    """Apply `flush_negligible_weights` to the weights of convolutions and linear layers. An epsilon is not one."""
    weight_names = {name for node in graph.graph.node if node.op_type in ("Conv", "Gemm") for name in node.input[1:]}
    for tensor in graph.graph.initializer:
        if tensor.name in weight_names and tensor.data_type == onnx.TensorProto.FLOAT:
            weights = flush_negligible_weights(numpy_helper.to_array(tensor))
            tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))


def _read_static_size(path: Path, session: onnxruntime.InferenceSession) -> dict[str, int]:
    """Validate the graph's input, and return its `height` and `width` where they are static."""
    inputs = session.get_inputs()
    if len(inputs) != 1:
        raise _create_error(path, f"it has {len(inputs)} inputs")
    shape = inputs[0].shape or [None] * 4
    sizes = [size if isinstance(size, int) and size > 0 else None for size in shape]
    if inputs[0].type not in INPUT_DTYPES or len(sizes) != 4 or sizes[1] not in (3, None):
        raise _create_error(path, f"its input is {inputs[0].type} of shape {shape}")
    return {key: size for key, size in zip(("height", "width"), sizes[2:], strict=True) if size}


def _is_embedding(output: NDArray) -> bool:
    if output.dtype.kind != "f" or output.ndim < 2 or len(output) != _PROBE_IMAGE_COUNT:
        return False
    rows = output.reshape(_PROBE_IMAGE_COUNT, -1).astype(np.float32)
    is_vector = rows.shape[1] == max(output.shape[1:])
    is_softmax = rows.min(initial=0) == 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-3)
    return is_vector and not is_softmax and _MIN_EMBEDDING_DIM <= rows.shape[1] <= limits.MAX_EMBEDDING_DIM


def _select_output(path: Path, outputs: Mapping[str, NDArray]) -> str:
    """Return the first output with one vector per image, preferring by name an embedding to a classifier's logits."""
    has_boxes = any(
        _DETECTOR_OUTPUT_PATTERN.search(name) or (output.ndim == 3 and output.shape[2] in _BOX_WIDTHS)
        for name, output in outputs.items()
    )
    names = [name for name, output in outputs.items() if _is_embedding(output)]
    if has_boxes or not names:
        shapes = ", ".join(f"{name} {output.shape}" for name, output in outputs.items())
        raise _create_error(
            path, f"its outputs for {_PROBE_IMAGE_COUNT} images, {shapes}, suggest a detector or a classifier"
        )
    return min(
        names,
        key=lambda name: (not _EMBEDDING_OUTPUT_PATTERN.search(name), bool(_CLASSIFIER_OUTPUT_PATTERN.search(name))),
    )


def _compute_graph_id(content: bytes, preprocessing: Mapping[str, Any]) -> str:
    # Numbers are hashed as floats, so that stating a default does not change the id.
    values = {
        key: value if isinstance(value, str) else np.array(value, float).tolist()
        for key, value in preprocessing.items()
    }
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
    digest.update(content)
    return digest.hexdigest()[:MODEL_ID_LENGTH]


def import_graph(path: Path, preprocessing_overrides: Mapping[str, Any]) -> bytes:
    """Return the self-contained graph of `path`, with its `model_id`, embedding output and preprocessing as metadata.

    Args:
        path: An ONNX file with one image input.
        preprocessing_overrides: The values that differ from those in the file's metadata or, if it has none, from
            `TORCHREID_PREPROCESSING`.

    Raises:
        StorageError: The file is unreadable, or is not a re-identification model.
        InputError: An override contradicts the graph's static input size.
    """
    graph = read_graph(path)
    original_content = graph.SerializeToString(deterministic=True)
    _flush_initializers(graph)
    try:
        session = create_session(graph.SerializeToString(), optimize=False)
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        raise StorageError(f"{path} cannot be loaded ({summarize_error(error)}); give a complete ONNX file") from error
    static_size = _read_static_size(path, session)
    for key, size in static_size.items():
        if preprocessing_overrides.get(key, size) != size:
            raise InputError(f"{path} has a static input {key} of {size}; omit {key}={preprocessing_overrides[key]}")
    properties = {entry.key: entry.value for entry in graph.metadata_props}
    metadata = json.loads(properties.get(METADATA_KEY, "{}"))
    preprocessing = metadata.get("preprocessing", TORCHREID_PREPROCESSING) | static_size | dict(preprocessing_overrides)

    images = generate_synthetic_images(_PROBE_IMAGE_COUNT, preprocessing["height"], preprocessing["width"])
    output_names = [output.name for output in session.get_outputs()]
    try:
        outputs = dict(zip(output_names, run_session(session, output_names, images, preprocessing), strict=True))
    except Exception as error:
        reason = f"it fails on {preprocessing['height']} x {preprocessing['width']} images ({summarize_error(error)})"
        raise _create_error(path, reason) from error
    output_name = _select_output(path, outputs)
    if preprocessing != metadata.get("preprocessing"):
        metadata["model_id"] = _compute_graph_id(original_content, preprocessing)
    metadata |= {"dimensions": outputs[output_name][0].size, "preprocessing": preprocessing, "output": output_name}
    onnx.helper.set_model_props(graph, properties | {METADATA_KEY: json.dumps(metadata)})
    return graph.SerializeToString()
