"""Selection of the fastest runtime for a model on this machine."""

import logging
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from numpy.typing import NDArray

from resight.backends.device import Device
from resight.embedding.parity import BFLOAT16_TOLERANCE, compare_embeddings
from resight.embedding.torch_runtime import create_torch_runtime
from resight.errors import InputError
from resight.extras import find_missing_modules
from resight.models.model import Model

logger = logging.getLogger(__name__)
type Runtime = Callable[[NDArray], NDArray]  # (N, H, W, 3) uint8 images to (N, D) embeddings
_REFERENCE_NAME = "torch"


def _create_runtimes(model: Model, device: Device, include_onnx: bool) -> dict[str, Runtime]:
    runtimes = {_REFERENCE_NAME: create_torch_runtime(model, device)}
    if device.supports_bfloat16:
        runtimes["torch in bfloat16"] = create_torch_runtime(model, device, bfloat16=True)
    if include_onnx and device.is_cpu and not find_missing_modules("export"):
        from resight.embedding.onnx_export import export_graph
        from resight.embedding.onnx_runtime import OnnxEncoder

        with suppress(InputError):  # not every backbone can be exported
            runtimes["ONNX Runtime"] = OnnxEncoder(export_graph(model))
    return runtimes


def select_fastest_runtime(
    model: Model, sample_batch: NDArray, device: Device, *, include_onnx: bool = True
) -> Runtime:
    """Return the fastest runtime whose embeddings are within `BFLOAT16_TOLERANCE` of float32 torch.

    Args:
        model: The model to run.
        sample_batch: (B, H, W, 3) uint8 images, which each candidate embeds three times.
        device: The device to run on.
        include_onnx: Whether ONNX Runtime is a candidate on the CPU, which costs an export.
    """
    runtimes = _create_runtimes(model, device, include_onnx)
    if len(runtimes) == 1:
        return runtimes[_REFERENCE_NAME]
    embeddings = {name: runtime(sample_batch) for name, runtime in runtimes.items()}
    seconds = {
        name: min(timeit.repeat(partial(runtime, sample_batch), number=1, repeat=2))
        for name, runtime in runtimes.items()
    }
    # Compared last, because NumPy's threads spin after a matrix product and would slow the timed runs.
    accurate_names = [
        name
        for name in runtimes
        if compare_embeddings(embeddings[name], embeddings[_REFERENCE_NAME]).is_within(BFLOAT16_TOLERANCE)
    ]
    fastest_name = min(accurate_names, key=seconds.__getitem__, default=_REFERENCE_NAME)
    logger.debug("Embedding with %s; seconds per sample batch: %s", fastest_name, seconds)
    return runtimes[fastest_name]
