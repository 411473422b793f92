"""Running a model in torch, without modifying it."""

import copy
import os
import threading
from collections.abc import Callable

from numpy.typing import NDArray

from resight.backends.device import Device
from resight.backends.module import prepare_module
from resight.models.inference import embed_images, embed_routed_images
from resight.models.model import Model

# One pass at a time: a pass uses every core, and caches transformed filters in the layers.
_inference_lock = threading.Lock()


def _reset_inference_lock() -> None:
    """Replace the lock in a forked child, where the thread that held it does not exist."""
    global _inference_lock
    _inference_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_inference_lock)


def create_torch_runtime(model: Model, device: Device, *, bfloat16: bool = False) -> Callable[[NDArray], NDArray]:
    """Return a thread-safe function from (N, H, W, 3) uint8 images to (N, D) embeddings.

    It runs copies of the encoders, so the originals keep their device, layer classes and training mode.
    """
    encoders = [prepare_module(copy.deepcopy(encoder), device) for encoder in model.encoders]
    routing = model.routing

    def run_model(images: NDArray) -> NDArray:
        with _inference_lock:
            if routing:
                return embed_routed_images(encoders, routing.router, routing.probe_index, images, bfloat16=bfloat16)
            return embed_images(encoders[0], images, bfloat16=bfloat16)

    return run_model
