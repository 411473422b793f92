"""DKP's instance distributions (Xu et al., 2024): sampling, and the triplet loss on the samples."""

import torch
from torch import Tensor
from torch.nn import functional


def l2_normalize(features: Tensor) -> Tensor:
    """Divide by the L2 norm of the last axis plus 1e-4, as DKP does."""
    return features / (features.norm(dim=-1, keepdim=True) + 1e-4)


def draw_samples(means: Tensor, stds: Tensor, noise: Tensor) -> Tensor:
    """Return (B, n, D) normalized samples from (B, D) `means` and `stds`, given standard normal (B, n, D) `noise`."""
    return l2_normalize(means[:, None] + stds[:, None] * noise)


def sampled_triplet_loss(samples: Tensor, means: Tensor, labels: Tensor) -> Tensor:
    """Return the soft-margin batch-hard triplet loss.

    Args:
        samples: (B, n, D) anchors.
        means: (B, D) candidates. An anchor uses the farthest of its label and the nearest of any other.
        labels: (B,) identity labels.
    """
    squared_distances = samples.square().sum(dim=2, keepdim=True) + means.square().sum(dim=1) - 2 * samples @ means.T
    distances = squared_distances.clamp(min=1e-12).sqrt()
    positive_mask = (labels[:, None] == labels)[:, None]
    positive_distances = distances.masked_fill(~positive_mask, 0).amax(dim=2)
    negative_distances = distances.masked_fill(positive_mask, torch.inf).amin(dim=2)
    return functional.softplus(positive_distances - negative_distances).mean()
