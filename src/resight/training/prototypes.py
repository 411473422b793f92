"""Gaussian prototypes of a site's identities, and the linear map between the embedding spaces of two models."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from resight.graph.labels import relabel_consecutive
from resight.graph.transforms import compute_centroids
from resight.models.model import Prototypes

_RIDGE_PENALTY = 1.0  # toward the identity map, in units of the Gram matrix's mean eigenvalue
_FIXED_SITE_WEIGHT = 4.0  # a gallery that is upgraded holds mostly the sites that its model was trained on


def drop_small_clusters(labels: NDArray, min_size: int) -> NDArray:
    """Return consecutive (N,) labels, with -1 for the members of clusters smaller than `min_size`."""
    cluster_sizes = np.bincount(labels + 1)[labels + 1]
    return relabel_consecutive(np.where(cluster_sizes >= min_size, labels, -1))


def compute_prototypes(embeddings: NDArray, labels: NDArray, stds: NDArray | float = 0.0) -> Prototypes:
    """Return the mean and standard deviation of each label's mixture of Gaussians (DKP's prototype generation).

    A label with a single crop gets no prototype, because its mean would store the embedding of that image.

    Args:
        embeddings: (N, D) mean of each crop's Gaussian.
        labels: (N,) labels, -1 to exclude a crop.
        stds: (N, D) standard deviation of each crop's Gaussian, or 0 for point embeddings.
    """
    labels = drop_small_clusters(labels, 2)
    if labels.max() < 0:
        return Prototypes(embeddings[:0], embeddings[:0])
    means = compute_centroids(embeddings, labels)
    second_moments = np.square(embeddings - means[labels]) + np.square(stds, dtype=np.float32)
    return Prototypes(means, np.sqrt(compute_centroids(second_moments, labels)))


def compute_prototype_moments(prototypes: Prototypes) -> NDArray:
    """Return the (D, D) second moment of the mixture of `prototypes`, which is 0 if there are none."""
    means, stds = prototypes
    return (means.T @ means + np.diag(np.square(stds).sum(axis=0))) / max(len(means), 1)


def fit_compatibility_map(
    source_embeddings: NDArray, target_embeddings: NDArray, fixed_prototypes: Sequence[Prototypes] = ()
) -> NDArray:
    """Return the (D, D) float32 ridge solution M of `source_embeddings @ M = target_embeddings`, both (N, D).

    The penalty is on the difference from the identity, so M preserves directions that the source does not span.
    The embeddings of each site in `fixed_prototypes` are mapped to themselves, with more weight than the N pairs.
    """
    gram = (source_embeddings.T @ source_embeddings).astype(float)
    penalty = _RIDGE_PENALTY * np.trace(gram) / len(gram) * np.eye(len(gram))
    for prototypes in fixed_prototypes:
        penalty += _FIXED_SITE_WEIGHT * len(source_embeddings) * compute_prototype_moments(prototypes)
    return np.linalg.solve(gram + penalty, source_embeddings.T @ target_embeddings + penalty).astype(np.float32)
