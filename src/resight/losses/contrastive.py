"""MGH's contrastive losses against camera proxies, and one within the batch.

B is the batch size and P the number of camera proxies.
"""

import torch
from torch import Tensor
from torch.nn import functional

_MASKED_LOGIT = -1e9  # finite, so that a target of 0 times its log probability stays 0


def intra_camera_loss(logits: Tensor, same_camera_mask: Tensor, target_logits: Tensor) -> Tensor:
    """Return the (B,) cross-entropy over the proxies of each image's camera (Wu et al., 2021, Eq. 12 and 13).

    Args:
        logits: (B, P) cosines to the proxies, divided by the temperature.
        same_camera_mask: (B, P), true for the proxies of the image's camera.
        target_logits: (B, P). Their softmax is the soft target; the paper leaves its targets unnormalized.
    """
    targets = target_logits.masked_fill(~same_camera_mask, _MASKED_LOGIT).softmax(dim=1)
    log_probabilities = logits.masked_fill(~same_camera_mask, _MASKED_LOGIT).log_softmax(dim=1)
    return -(targets * log_probabilities).sum(dim=1)


def inter_camera_loss(logits: Tensor, positive_mask: Tensor, negative_count: int) -> Tensor:
    """Return the (B,) contrastive loss of all proxies of each image's cluster against its hardest negatives.

    Args:
        logits: (B, P) cosines to the proxies, divided by the temperature.
        positive_mask: (B, P), true for the proxies of the image's cluster.
        negative_count: The number of other proxies in the denominator.
    """
    proxy_count = logits.shape[1]
    negative_logits = logits.masked_fill(positive_mask, _MASKED_LOGIT).topk(min(negative_count, proxy_count)).values
    positive_logits = logits.masked_fill(~positive_mask, _MASKED_LOGIT)
    log_probabilities = torch.cat([positive_logits, negative_logits], dim=1).log_softmax(dim=1)
    return -(log_probabilities[:, :proxy_count] * positive_mask).sum(dim=1) / positive_mask.sum(dim=1)


def sum_over_cameras(losses: Tensor, cameras: Tensor) -> Tensor:
    """Return the mean of the (B,) `losses` within each camera, summed over cameras (Wu et al., 2021, Eq. 12)."""
    camera_sizes = (cameras[:, None] == cameras).sum(dim=1)
    return (losses / camera_sizes).sum()


def batch_loss(logits: Tensor, positive_mask: Tensor) -> Tensor:
    """Return a (B,) soft batch-hard triplet loss, which is not part of MGH.

    Unlike a loss against a memory bank, it passes a gradient to both images of a pair.

    Args:
        logits: (B, B) cosines within the batch, divided by the temperature.
        positive_mask: (B, B), true for pairs with the same label.
    """
    hardest_positives = -(-logits).masked_fill(~positive_mask, _MASKED_LOGIT).logsumexp(dim=1)
    hardest_negatives = logits.masked_fill(positive_mask, _MASKED_LOGIT).logsumexp(dim=1)
    return functional.softplus(hardest_negatives - hardest_positives)
