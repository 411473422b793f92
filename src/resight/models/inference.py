"""Batched inference in torch: with one encoder, and with a model's routed encoders."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from resight.backends.cpu.winograd import cache_transformed_filters
from resight.backends.device import limit_torch_threads
from resight.graph.transforms import l2_normalize_inplace
from resight.models.encoder import Encoder, EncoderOutput
from resight.models.router import ImageStatistics, Router
from resight.progress import track_progress

_CPU_BATCH_SIZE = 32  # a CPU is fastest while a batch fits in its cache
_ACCELERATOR_BATCH_SIZE = 256


@torch.no_grad()
def embed_images(
    encoder: Encoder,
    images: NDArray,
    *,
    bfloat16: bool = False,
    output: Callable[[EncoderOutput], Tensor] = lambda encoder_output: encoder_output.embeddings,
) -> NDArray:
    """Run `encoder` over `images` on the encoder's device.

    Args:
        encoder: Is switched to evaluation mode, so its weights and running statistics do not change.
        images: (N, H, W, 3) uint8 RGB.
        bfloat16: Whether the backbone runs in bfloat16.
        output: Computes the rows to return from each batch's output.

    Returns:
        (N, D) float32.
    """
    encoder.eval()
    batch_size = _CPU_BATCH_SIZE if encoder.device.type == "cpu" else _ACCELERATOR_BATCH_SIZE
    embeddings = np.empty((0, encoder.embedding_dim), np.float32)
    with (
        limit_torch_threads(),
        cache_transformed_filters(encoder, torch.bfloat16 if bfloat16 else torch.float32),
        track_progress("Embedding", len(images)) as advance,
    ):
        for start in range(0, len(images), batch_size):
            batch = encoder.normalize(torch.tensor(images[start : start + batch_size], device=encoder.device))
            batch_embeddings = output(encoder(batch, bfloat16=bfloat16)).cpu().numpy()
            if start == 0:  # `output` determines the width
                embeddings = np.empty((len(images), batch_embeddings.shape[1]), np.float32)
            embeddings[start : start + batch_size] = batch_embeddings
            advance(len(batch_embeddings))
    return embeddings


@torch.no_grad()
def compute_image_statistics(images: NDArray) -> NDArray:
    """Return the (N, F) `ImageStatistics` of (N, H, W, 3) uint8 `images`, computed on the CPU."""
    statistics = ImageStatistics(images.shape[1])
    batches = (images[start : start + _CPU_BATCH_SIZE] for start in range(0, len(images), _CPU_BATCH_SIZE))
    with limit_torch_threads():
        return np.concatenate([statistics(torch.tensor(batch).permute(0, 3, 1, 2) / 255).numpy() for batch in batches])


def route_images(
    encoders: Sequence[Encoder], router: Router, probe_index: int | None, images: NDArray, *, bfloat16: bool = False
) -> tuple[NDArray, NDArray]:
    """Return the (N, E) weight of each encoder for each image, and the (N, F) routing features.

    Args:
        encoders: `Model.encoders`, on one device.
        router: On the CPU.
        probe_index: See `Routing`.
        images: (N, H, W, 3) uint8 RGB, with N > 0.
        bfloat16: Whether the backbones run in bfloat16.
    """
    if probe_index is None:
        features = compute_image_statistics(images)
    else:
        features = embed_images(encoders[probe_index], images, bfloat16=bfloat16)
    with limit_torch_threads():
        return router(torch.from_numpy(features)).numpy(), features


def embed_routed_images(
    encoders: Sequence[Encoder], router: Router, probe_index: int | None, images: NDArray, *, bfloat16: bool = False
) -> NDArray:
    """Return the (N, D) mean of the encoders' embeddings under the weights of `route_images`, at unit length.

    Each encoder runs only on the images for which its weight is not 0, which is all or none of a typical site's.
    """
    weights, features = route_images(encoders, router, probe_index, images, bfloat16=bfloat16)
    embeddings = np.zeros((len(images), encoders[0].embedding_dim), np.float32)
    for encoder_index, encoder in enumerate(encoders):
        indices = np.flatnonzero(weights[:, encoder_index])
        if not len(indices):
            continue
        if encoder_index == probe_index:
            encoder_embeddings = features[indices]
        else:
            encoder_embeddings = embed_images(encoder, images[indices], bfloat16=bfloat16)
        embeddings[indices] += weights[indices, encoder_index, None] * encoder_embeddings
    return l2_normalize_inplace(embeddings)
