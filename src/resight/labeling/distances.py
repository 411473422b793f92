"""The working distance D of MGH (Wu et al., 2021), stored sparsely."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.graph.jaccard import compute_jaccard_similarity, compute_reciprocal_features
from resight.graph.neighbors import Neighbors, build_knn_matrix
from resight.graph.pairs import compute_pair_cosines, get_entry_row_indices
from resight.spatiotemporal.model import TimeScoreTable, TransitionTimeModel, compute_time_scores

_MAX_SAMPLED_COLUMNS = 512
_ROW_CHUNK_SIZE = 8192
_SECOND_PASS_K1 = 21
_SECOND_PASS_K2 = 6
_MIN_JACCARD_SIMILARITY = 1e-3


class Distances(NamedTuple):
    """An (N, N) distance matrix D = `default_distance` - `affinity`, which may be asymmetric.

    Attributes:
        affinity: The sparse part of D.
        default_distance: The distance of every pair that `affinity` does not store.
    """

    affinity: csr_array
    default_distance: float = 1.0

    def compute_mean(self) -> float:
        """Return the mean of all N x N distances."""
        return self.default_distance - float(self.affinity.sum(dtype=np.float64)) / self.affinity.shape[0] ** 2

    def compute_group_affinity(self, one_hot: csr_array) -> csr_array:
        """Return, for each row i and each group of the (N, C) `one_hot`, the mean affinity[m, i] of its members m."""
        return (self.affinity.T @ one_hot.multiply(1 / np.maximum(one_hot.sum(axis=0), 1))).tocsr()


def _sample_joint_similarities(
    embeddings: NDArray, time_model: TransitionTimeModel, time_table: TimeScoreTable
) -> NDArray:
    """Return the joint similarity J between every row and evenly spaced columns."""
    row_count = len(embeddings)
    column_indices = np.arange(0, row_count, 1 + (row_count - 1) // _MAX_SAMPLED_COLUMNS)
    chunks = []
    for row_indices in np.array_split(np.arange(row_count), 1 + row_count // _ROW_CHUNK_SIZE):
        appearance_terms = time_model.compute_appearance_term(embeddings[row_indices] @ embeddings[column_indices].T)
        time_scores = compute_time_scores(time_table, row_indices, np.tile(column_indices, (len(row_indices), 1)))
        chunks.append(np.exp(appearance_terms + time_scores))
    return np.concatenate(chunks)


def compute_joint_distances(
    embeddings: NDArray, neighbors: Neighbors, time_model: TransitionTimeModel, time_table: TimeScoreTable
) -> Distances:
    """Return D = (Jaccard(dn) + dn) / 2, where dn is 1 - J rescaled to [0, 1] in each row.

    J is the joint similarity of MGH's eq. 4. The paper uses J directly; D follows the authors' implementation. To
    avoid an N x N array, each row's minimum of J and the default distance are estimated from at most 512 columns.

    Args:
        embeddings: (N, D) float32 unit embeddings.
        neighbors: The k-NN lists under log J.
        time_model: The paper's histogram model.
        time_table: `time_model` applied to the N rows.
    """
    row_count = len(embeddings)
    all_indices = np.arange(row_count)
    sampled_similarities = _sample_joint_similarities(embeddings, time_model, time_table)

    def compute_joint_similarities(source_indices: NDArray, target_indices: NDArray) -> NDArray:
        cosines = compute_pair_cosines(embeddings, source_indices, target_indices)
        time_scores = compute_time_scores(time_table, source_indices, target_indices[:, None])[:, 0]
        return np.exp(time_model.compute_appearance_term(cosines) + time_scores)

    nearest_similarities = np.exp(neighbors.scores[:, min(1, row_count - 1)])
    row_maxima = np.maximum(compute_joint_similarities(all_indices, all_indices), nearest_similarities)
    row_ranges = np.maximum(row_maxima - sampled_similarities.min(axis=1), 1e-9)

    def compute_rescaled_distances(source_indices: NDArray, target_indices: NDArray) -> NDArray:
        similarities = compute_joint_similarities(source_indices, target_indices)
        return ((row_maxima[source_indices] - similarities) / row_ranges[source_indices]).clip(0, 1)

    mean_rescaled_distance = float(((row_maxima - sampled_similarities.mean(axis=1)) / row_ranges).mean())
    features = compute_reciprocal_features(
        neighbors.indices[:, :_SECOND_PASS_K1], compute_rescaled_distances, _SECOND_PASS_K2
    )
    jaccard_similarity = compute_jaccard_similarity(features, features, _MIN_JACCARD_SIMILARITY)
    # The sum only provides the union of the two sparsity patterns.
    joint_affinity = (jaccard_similarity + build_knn_matrix(neighbors.indices)).tocsr()
    distances = compute_rescaled_distances(
        get_entry_row_indices(joint_affinity), joint_affinity.indices.astype(np.int64)
    )
    joint_affinity.data = (mean_rescaled_distance - distances).astype(np.float32)
    return Distances(((jaccard_similarity + joint_affinity) / 2).tocsr(), (1 + mean_rescaled_distance) / 2)
