"""Running an ONNX encoder with ONNX Runtime, without torch."""

import json
import math
import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from resight.errors import StorageError, summarize_error
from resight.models.reference import ModelReference
from resight.parallel import get_thread_count

METADATA_KEY = "resight"
INPUT_NAME = "images"
OUTPUT_NAME = "output0"
BACKBONE_PREFIX = "/backbone/"  # starts the names of the nodes that an int8 export quantizes
INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
MIN_NORM = 1e-12  # an all-zero output stays zero
_BATCH_SIZE = 8
_LOG_LEVEL_FATAL = 4  # every error is also raised

onnxruntime.disable_telemetry_events()  # for builds that ignore ORT_DISABLE_TELEMETRY


def preprocess_images(images: NDArray, preprocessing: dict[str, Any]) -> NDArray:
    """Convert (B, H, W, 3) uint8 RGB to a graph's (B, 3, H, W) float32 input: `(pixel / scale - mean) / std`."""
    if preprocessing["channels"] == "BGR":
        images = images[..., ::-1]
    inputs = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    mean = np.array(preprocessing["mean"], np.float32)[:, None, None]
    std = np.array(preprocessing["std"], np.float32)[:, None, None]
    inputs -= mean * preprocessing["scale"]
    inputs /= std * preprocessing["scale"]
    return inputs


def create_session(graph: Path | bytes, *, optimize: bool = True) -> onnxruntime.InferenceSession:
    """Return a CPU session for `graph` with `get_thread_count()` threads, and graph optimizations if `optimize`."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _LOG_LEVEL_FATAL
    # By default ONNX Runtime pins one thread to each physical core, regardless of the affinity mask.
    options.intra_op_num_threads = get_thread_count()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # release the cores after each run
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def get_fixed_batch_size(session: onnxruntime.InferenceSession) -> int | None:
    """Return the batch size that the graph requires, or None if it is dynamic."""
    shape = session.get_inputs()[0].shape
    return shape[0] if shape and isinstance(shape[0], int) and shape[0] > 0 else None


def run_session(
    session: onnxruntime.InferenceSession, output_names: list[str], images: NDArray, preprocessing: dict[str, Any]
) -> list[NDArray]:
    """Return the named outputs for (B, H, W, 3) uint8 `images`, split and padded if the batch size is fixed."""
    (graph_input,) = session.get_inputs()
    inputs = preprocess_images(images, preprocessing).astype(INPUT_DTYPES[graph_input.type], copy=False)
    batch_size = get_fixed_batch_size(session)
    if batch_size is None:
        return session.run(output_names, {graph_input.name: inputs})
    batches = np.resize(inputs, (math.ceil(len(inputs) / batch_size), batch_size, *inputs.shape[1:]))
    batch_outputs = [session.run(output_names, {graph_input.name: batch}) for batch in batches]
    return [
        np.concatenate([np.atleast_2d(output) for output in outputs])[: len(inputs)]
        for outputs in zip(*batch_outputs, strict=True)
    ]


class MissingMetadataError(StorageError):
    """A valid graph was written neither by `export` nor by `import_graph`."""


class OnnxEncoder:
    """An ONNX encoder. It is thread-safe, and usable in a forked child.

    Args:
        graph: A file from `export` or `import_graph`, or its content.

    Attributes:
        metadata: The `model_id`, `dimensions` and `preprocessing` that the graph records; also `int8` for an export,
            and the name of the embedding `output` for an imported graph.
        is_float16: Whether the graph's input or embedding output is float16.

    Raises:
        StorageError: `graph` is unreadable, or has no metadata.
    """

    def __init__(self, graph: Path | bytes) -> None:
        self._graph = graph
        name = graph if isinstance(graph, Path) else "the graph"
        try:
            session = create_session(graph)
            self.metadata = json.loads(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
        except Exception as error:  # ONNX Runtime's exceptions share no base class
            raise StorageError(
                f"{name} cannot be loaded ({summarize_error(error)}); give a complete ONNX file"
            ) from error
        if not self.metadata:
            raise MissingMetadataError(f"{name} has no metadata key '{METADATA_KEY}'")
        self.is_float16 = any("float16" in value.type for value in (*session.get_inputs(), *session.get_outputs()))
        self._batch_size = get_fixed_batch_size(session) or _BATCH_SIZE
        self._session: onnxruntime.InferenceSession | None = session
        _live_encoders.add(self)

    def serialize_graph(self) -> bytes:
        """Return the graph with its metadata, as the content of a self-contained file."""
        if isinstance(self._graph, bytes):
            return self._graph
        from resight.embedding.onnx_import import read_graph

        return read_graph(self._graph).SerializeToString()

    def embed_batch(self, images: NDArray) -> NDArray:
        """Embed (B, H, W, 3) uint8 `images`, in one run of the graph unless its batch size is fixed."""
        if self._session is None:
            self._session = create_session(self._graph)
        output_name = self.metadata.get("output", OUTPUT_NAME)
        (output,) = run_session(self._session, [output_name], images, self.metadata["preprocessing"])
        if "output" not in self.metadata:  # an export normalizes its output
            return output
        embeddings = output.reshape(len(images), self.metadata["dimensions"]).astype(np.float32)
        return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=MIN_NORM)

    def __call__(self, images: NDArray, batch_size: int | None = None) -> NDArray:
        """Embed (N, H, W, 3) uint8 `images`, `batch_size` at a time; by default the graph's, if it is fixed."""
        batch_size = batch_size or self._batch_size
        starts = range(0, len(images), batch_size)
        return np.concatenate([self.embed_batch(images[start : start + batch_size]) for start in starts])


def load_onnx_encoder(reference: ModelReference) -> OnnxEncoder:
    """Load an ONNX file from `export` or from another tool.

    Raises:
        InputError: The file is unreadable, is not a re-identification model, or contradicts the preprocessing options.
    """
    if not reference.preprocessing:
        with suppress(MissingMetadataError):
            return OnnxEncoder(reference.path)
    from resight.embedding.onnx_import import import_graph  # imports onnx, which a search does not need

    return OnnxEncoder(import_graph(reference.path, reference.preprocessing))


_live_encoders: weakref.WeakSet[OnnxEncoder] = weakref.WeakSet()
# Never released, because a session's destructor joins its threads.
_inherited_sessions: list[onnxruntime.InferenceSession | None] = []


def _abandon_inherited_sessions() -> None:
    """Detach the parent's sessions in a forked child, which has none of their threads."""
    for encoder in _live_encoders:
        _inherited_sessions.append(encoder._session)
        encoder._session = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited_sessions)
