"""A bank of unit embeddings that is updated by a moving average, without gradients."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from resight.backends.transfer import copy_to_device


@dataclass(frozen=True)
class MemoryBank:
    """One entry for each camera proxy or each crop.

    Attributes:
        embeddings: (entries, D) unit rows, updated in place.
        entry_indices: (N,) the entry of each crop.
        momentum: The weight of the old value in an update; 1 freezes the bank.
    """

    embeddings: Tensor
    entry_indices: NDArray
    momentum: float

    @torch.no_grad()
    def update(self, crop_indices: NDArray, embeddings: Tensor) -> None:
        """Move the entries of `crop_indices` towards the (B, D) `embeddings`.

        The result equals that of image-by-image updates: an entry that occurs twice in the batch moves twice.
        """
        if self.momentum == 1:
            return
        entry_indices = self.entry_indices[crop_indices]
        occurrence_indices = np.tril(entry_indices[:, None] == entry_indices, -1).sum(axis=1)
        for occurrence_index in range(occurrence_indices.max() + 1):
            batch_indices = np.flatnonzero(occurrence_indices == occurrence_index)
            index_pairs = np.stack([batch_indices, entry_indices[batch_indices]])
            source_indices, target_indices = copy_to_device(index_pairs, embeddings.device)
            updated = torch.lerp(embeddings[source_indices], self.embeddings[target_indices], self.momentum)
            self.embeddings[target_indices] = functional.normalize(updated)
