"""Forward passes of the encoder over a site's images, on one or several devices."""

import time
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from resight.backends.distributed import DistributedContext
from resight.backends.module import prepare_module
from resight.backends.transfer import copy_to_device
from resight.config.training import Recipe
from resight.models.encoder import Encoder, EncoderOutput
from resight.models.inference import embed_images
from resight.training.augment import augment_images
from resight.training.methods.base import Batch

_CALIBRATION_BATCH_COUNT = 10
_CALIBRATION_BATCH_SIZE = 32


class EncoderRunner:
    """An encoder on the training device, with the images of one site.

    Attributes:
        encoder: Prepared for the device in place, until `release_encoder` is called.
        images: (N, H, W, 3) uint8, in host memory.
        recipe: All settings.
        distributed: The device and the processes.
        bfloat16: Whether the backbone runs in bfloat16.
        embedding_seconds: The duration of the latest `embed_all`.
    """

    def __init__(self, encoder: Encoder, images: NDArray, recipe: Recipe, distributed: DistributedContext) -> None:
        self.encoder = prepare_module(encoder, distributed.device)
        self.images = images
        self.recipe = recipe
        self.distributed = distributed
        self.bfloat16 = recipe.optimizer.precision == "auto" and distributed.device.supports_bfloat16
        self.embedding_seconds = 0.0

    def embed_all(self, select_output: Callable[[EncoderOutput], Tensor] = lambda output: output.embeddings) -> NDArray:
        """Return `select_output` of all N images in evaluation mode. Each process computes one shard."""
        start_time = time.monotonic()
        shard = self.images[self.distributed.get_shard_slice(len(self.images))]
        shard_outputs = embed_images(self.encoder, shard, bfloat16=self.bfloat16, output=select_output)
        outputs = self.distributed.all_gather_arrays(shard_outputs)
        self.embedding_seconds = time.monotonic() - start_time
        return outputs

    def forward_batch(self, batch: Batch) -> EncoderOutput:
        """Return the output for the whole augmented batch. Each process runs the backbone on one shard."""
        images = copy_to_device(np.asarray(self.images[batch.indices]), self.encoder.device)
        inputs = augment_images(images, self.encoder, self.recipe.augment, batch.rng)
        shard = inputs[self.distributed.get_shard_slice(len(inputs))]
        with self.distributed.sync_batchnorm(self.encoder.backbone):
            feature_maps = self.encoder.forward_features(shard, bfloat16=self.bfloat16)
        pooled_features = self.distributed.all_gather_tensors(self.encoder.pool_features(feature_maps))
        return EncoderOutput(self.encoder.forward_head(pooled_features), feature_maps)

    @torch.no_grad()
    def calibrate_batchnorm(self) -> None:
        """Replace the pretrained running statistics with their mean over random batches of the site."""
        rng = np.random.default_rng(self.recipe.seed)
        layers = [layer for layer in self.encoder.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
        original_momenta = [layer.momentum for layer in layers]
        self.encoder.train()
        for batch_index in range(_CALIBRATION_BATCH_COUNT):
            for layer in layers:
                layer.momentum = 1 / (batch_index + 1)
            indices = rng.integers(len(self.images), size=_CALIBRATION_BATCH_SIZE)
            images = torch.tensor(self.images[indices], device=self.distributed.device.name)
            self.encoder(self.encoder.normalize(images), bfloat16=self.bfloat16)
        for layer, momentum in zip(layers, original_momenta, strict=True):
            layer.momentum = momentum

    def release_encoder(self) -> Encoder:
        """Return the encoder as `load_model` would: on the CPU, in evaluation mode, with torch's standard layers."""
        if self.distributed.device.is_cpu:
            # Imported late, so that other devices do not load the Numba kernels.
            from resight.backends.cpu.winograd import disable_winograd

            disable_winograd(self.encoder)
        return self.encoder.cpu().eval()
