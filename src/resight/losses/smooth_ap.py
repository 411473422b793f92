"""Smooth-AP (Brown et al., 2020) against an instance memory bank."""

import torch
from torch import Tensor

TEMPERATURE = 0.01
_PADDING_SIMILARITY = -3.0  # far below any cosine, so that padding outranks nothing


def smooth_ap_loss(
    similarities: Tensor, positive_mask: Tensor, negative_mask: Tensor, *, max_positives: int, list_length: int
) -> Tensor:
    """Return 1 minus the mean smoothed average precision, in O(B * max_positives * list_length).

    This is MGH's instance loss (Wu et al., 2021, Eq. 10) with Smooth-AP's sigmoid of score differences, which that
    equation omits. Images with no positive are skipped.

    Args:
        similarities: (B, N) cosines.
        positive_mask: (B, N) booleans.
        negative_mask: (B, N) booleans. An entry in neither mask is ignored.
        max_positives: The maximum number of positives in an image's list; the least similar are used.
        list_length: The length of an image's list, which the most similar negatives fill.
    """
    device = similarities.device
    positive_counts = positive_mask.sum(dim=1, keepdim=True).clamp(max=max_positives)
    anchor_count = min(max_positives, similarities.shape[1])
    if similarities.is_cpu:  # on an accelerator, reading the count costs more than the padding does
        anchor_count = max(1, int(positive_counts.max()))
    anchors = similarities.masked_fill(~positive_mask, -_PADDING_SIMILARITY).topk(anchor_count, largest=False).values
    anchor_mask = torch.arange(anchor_count, device=device) < positive_counts

    negative_count = min(list_length, similarities.shape[1])
    negatives = similarities.masked_fill(~negative_mask, _PADDING_SIMILARITY).topk(negative_count).values
    is_past_list_end = torch.arange(negative_count, device=device) >= list_length - positive_counts
    negatives = negatives.masked_fill(is_past_list_end, _PADDING_SIMILARITY)

    def count_higher_scores(scores: Tensor) -> Tensor:
        differences = (scores[:, None] - anchors[:, :, None]) / TEMPERATURE
        return torch.sigmoid(differences.clamp(-50, 50)).sum(dim=2)

    # An anchor's comparison with itself adds the other 0.5.
    positive_ranks = 0.5 + count_higher_scores(anchors.masked_fill(~anchor_mask, _PADDING_SIMILARITY))
    precisions = positive_ranks / (positive_ranks + count_higher_scores(negatives))
    losses = ((1 - precisions) * anchor_mask).sum(dim=1) / positive_counts[:, 0].clamp(min=1)
    return losses.sum() / (positive_counts > 0).sum().clamp(min=1)
