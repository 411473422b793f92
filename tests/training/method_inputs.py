"""Builders of the inputs of training methods and their losses."""

import numpy as np
import torch

from resight.backends.device import CPU
from resight.backends.distributed import DistributedContext
from resight.training.methods.base import Batch, MethodInputs

_BATCH_SEED = 7


def create_method_inputs(crops, recipe, *, encoder=None, embeddings=None, parent_head=None):
    return MethodInputs(
        crops=crops,
        recipe=recipe,
        encoder=encoder,
        initial_embeddings=embeddings,
        parent_head=parent_head or {},
        distributed=DistributedContext(CPU),
    )


def create_batch(indices):
    return Batch(np.array(indices), np.random.default_rng(_BATCH_SEED))


def sample_expected_noise(*shape):
    """Return, in float64, the first noise that a batch from `create_batch` samples."""
    return torch.tensor(np.random.default_rng(_BATCH_SEED).standard_normal(shape, np.float32)).double()
