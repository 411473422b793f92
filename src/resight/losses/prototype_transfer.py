"""DKP's prototype-based knowledge transfer (Xu et al., 2024), which retains earlier sites without their images."""

from torch import Tensor
from torch.nn import functional


def _compute_log_affinities(features: Tensor, temperature: float) -> Tensor:
    normalized = functional.normalize(features)
    return (normalized @ normalized.T / temperature).log_softmax(dim=1)


def transfer_loss(
    embeddings: Tensor, prototype_samples: Tensor, prototype_temperature: float, affinity_temperature: float
) -> Tensor:
    """Return the KL divergence between the batch's affinities in prototype coordinates and in embedding space.

    As published, the gradient passes through both affinity matrices.

    Args:
        embeddings: (B, D) unit rows.
        prototype_samples: (P, D) unit rows, one drawn from each earlier identity's Gaussian.
        prototype_temperature: Of the softmax over prototypes.
        affinity_temperature: Of the softmax over the batch.
    """
    coordinates = (embeddings @ prototype_samples.T / prototype_temperature).softmax(dim=1)
    log_targets = _compute_log_affinities(coordinates, affinity_temperature)
    log_affinities = _compute_log_affinities(embeddings, affinity_temperature)
    return (log_targets.exp() * (log_targets - log_affinities)).sum(dim=1).mean()
