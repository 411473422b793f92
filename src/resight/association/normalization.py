"""Normalization of embeddings and scores against the site's own population."""

import numpy as np
from numpy.typing import NDArray

from resight.association.appearance import compute_scores, count_effective_groups
from resight.association.tracklets import Tracklets

_COHORT_SIZE = 2048
_CHUNK_SIZE = 4096
_STORED_NEIGHBOR_COUNT = 96
_IMPOSTOR_NEIGHBOR_COUNT = 15
_SKIPPED_NEIGHBOR_COUNT = 2  # the nearest are often unmerged tracklets of the same person
_DENSITY_OFFSET = 0.05
_PRIOR_GROUP_COUNT = 25
_POPULATION_SAMPLE_SIZE = 512
_DISTANT_QUANTILE = 0.8  # among two or more people, this is a distance between different people
_MAX_RELATIVE_DISTANCE = 0.52
_MAX_FEW_CROPS = 100
_CROPS_PER_TRACK = 3  # what a track counts towards that limit
_STRUCTURE_TOLERANCE = 0.9


class Cohort:
    """A sample of the tracklets, for adaptive score normalization.

    Args:
        embeddings: (M, D) centered unit embeddings.
    """

    def __init__(self, embeddings: NDArray) -> None:
        sample_indices = np.arange(0, len(embeddings), 1 + len(embeddings) // _COHORT_SIZE)
        sample = embeddings[sample_indices]
        neighbor_count = min(_STORED_NEIGHBOR_COUNT, len(sample))
        index_chunks = []
        cosine_chunks = []
        for start in range(0, len(embeddings), _CHUNK_SIZE):
            cosines = embeddings[start : start + _CHUNK_SIZE] @ sample.T
            columns = np.argpartition(cosines, -neighbor_count)[:, -neighbor_count:]
            cosines = np.take_along_axis(cosines, columns, 1)
            order = np.argsort(-cosines)
            index_chunks.append(sample_indices[np.take_along_axis(columns, order, 1)].astype(np.int32))
            cosine_chunks.append(np.take_along_axis(cosines, order, 1))
        self._neighbor_indices = np.concatenate(index_chunks)
        self._neighbor_scores = compute_scores(np.concatenate(cosine_chunks))

    def compute_densities(self, labels: NDArray) -> NDArray:
        """Return each tracklet's mean score to its nearest tracklets with other `labels`, relative to the median.

        The (M,) result is above 1 for a common appearance, whose impostors score high.
        """
        is_other = labels[self._neighbor_indices] != labels[:, None]
        ranks = np.cumsum(is_other, axis=1)
        is_used = is_other & (ranks > _SKIPPED_NEIGHBOR_COUNT) & (ranks <= _IMPOSTOR_NEIGHBOR_COUNT)
        is_used[:, -1] |= ~is_used.any(axis=1)
        levels = np.mean(self._neighbor_scores, axis=1, where=is_used).clip(min=0) + _DENSITY_OFFSET
        # With few identities, a high level more often comes from unmerged groups of the same person.
        group_count = count_effective_groups(labels)
        return (levels / np.median(levels)).clip(0.5, 2) ** (group_count / (group_count + _PRIOR_GROUP_COUNT))


def is_single_identity(tracklets: Tracklets) -> bool:
    """Return whether all `tracklets` plausibly show one person, who is then their mean.

    Centering such data would leave only noise. Some models give all people a high cosine too, so the tracklets must
    also be few, or have no cluster structure.
    """
    sample = tracklets.embeddings[:: 1 + len(tracklets) // _POPULATION_SAMPLE_SIZE]
    distances = 1 - (sample @ sample.T)[~np.eye(len(sample), dtype=bool)].reshape(len(sample), -1)
    # The cosine that remains if each row's dimensions are shuffled; it is positive for non-negative features.
    chance_cosine = sample.mean() ** 2 * sample.shape[1]
    if np.quantile(distances, _DISTANT_QUANTILE) > _MAX_RELATIVE_DISTANCE * (1 - chance_cosine) + 1e-5:
        return False
    # The distance to the nearest of n rows, if they differed only by isotropic noise.
    noise_distance = np.median(distances) * (1 - np.sqrt(2 * np.log(len(sample)) / sample.shape[1]))
    has_structure = np.median(distances.min(axis=1)) < _STRUCTURE_TOLERANCE * noise_distance - 1e-5
    return np.where(tracklets.is_track, _CROPS_PER_TRACK, 1).sum() <= _MAX_FEW_CROPS or not has_structure
