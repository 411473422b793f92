"""Scoring queries against a gallery: cosine similarity, the joint score, database-side augmentation and re-ranking."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.backends.device import CPU, Device
from resight.data.crops import Crops
from resight.graph.jaccard import compute_cosine_reciprocal_features, compute_jaccard_similarity
from resight.graph.k_selection import MAX_K, select_k
from resight.graph.neighbors import NeighborSearch, build_knn_matrix
from resight.graph.transforms import center_by_camera, l2_normalize_inplace
from resight.spatiotemporal.model import TransitionTimeModel
from resight.spatiotemporal.scoring import JointScorer

# Maps a slice of the queries to a new (queries, gallery) array of scores. Higher scores are better.
type Scorer = Callable[[slice], NDArray]

JACCARD_WEIGHT = 0.7  # 1 - lambda in Zhong et al., 2017, eq. 12


def create_joint_scorer(
    crops: Crops, embeddings: NDArray, query_count: int, time_model: TransitionTimeModel | None
) -> Scorer:
    """Return a scorer that gives the joint score of MGH+, or the cosine similarity if `time_model` is None.

    Args:
        crops: The query rows followed by the gallery rows.
        embeddings: (N, D) L2-normalized embeddings of `crops`.
        query_count: The number of leading rows that are queries.
        time_model: The transition time model. Pairs within one camera and recording get no time term.
    """
    joint_scorer = JointScorer(time_model, crops) if time_model else None
    query_indices = np.arange(query_count)
    gallery_indices = np.arange(query_count, len(embeddings))

    def score_queries(query_slice: slice) -> NDArray:
        similarities = embeddings[:query_count][query_slice] @ embeddings[query_count:].T
        if joint_scorer is None:
            return similarities
        return joint_scorer.score_pairs(similarities, query_indices[query_slice], gallery_indices)

    return score_queries


def find_neighbor_indices(
    crops: Crops, embeddings: NDArray, time_model: TransitionTimeModel | None, *, device: Device = CPU
) -> NDArray:
    """Return the (N, k) k-NN lists of the crops, with k selected from the data. Each crop is first in its list.

    Args:
        crops: The rows to search among.
        embeddings: (N, D) L2-normalized embeddings of `crops`.
        time_model: The model for the time term, or None to search by appearance alone.
        device: The device for the matrix products.
    """
    search = NeighborSearch(embeddings, device=device)
    if time_model:
        time_table = time_model.scale_for_knn().build_time_table(crops)
        neighbors = search.find_nearest(MAX_K, time_table, time_model.compute_appearance_term)
    else:
        neighbors = search.find_nearest(MAX_K)
    return neighbors.indices[:, : select_k(neighbors.indices)]


def build_augmentation_matrix(neighbor_indices: NDArray) -> csr_array:
    """Return the sparse (N, N) indicator of the first quarter of each (N, k) k-NN list, or of its first 2 entries."""
    neighbor_count = max(2, neighbor_indices.shape[1] // 4)
    return build_knn_matrix(neighbor_indices[:, :neighbor_count])


def augment_database(
    crops: Crops, embeddings: NDArray, time_model: TransitionTimeModel | None, *, device: Device = CPU
) -> NDArray:
    """Return each embedding averaged with its nearest neighbors and L2-normalized (database-side augmentation).

    The result depends on no query, so an index can compute it once. Arguments are as for `find_neighbor_indices`.
    """
    neighbor_indices = find_neighbor_indices(crops, embeddings, time_model, device=device)
    return l2_normalize_inplace(build_augmentation_matrix(neighbor_indices) @ embeddings)


def create_reranking_scorer(
    crops: Crops,
    embeddings: NDArray,
    query_count: int,
    time_model: TransitionTimeModel | None,
    *,
    device: Device = CPU,
) -> Scorer:
    """Return a scorer that applies k-reciprocal re-ranking (Zhong et al., 2017, eq. 12) over queries and gallery.

    It departs from the paper in that embeddings are centered per camera, k is selected from the data, and the Jaccard
    similarity is sparse. Arguments are as for `create_joint_scorer`; `device` runs the k-NN search.
    """
    embeddings = center_by_camera(embeddings.copy(), crops.without_labels().cameras)
    neighbor_indices = find_neighbor_indices(crops, embeddings, time_model, device=device)
    reciprocal_features = compute_cosine_reciprocal_features(embeddings, neighbor_indices)
    jaccard = compute_jaccard_similarity(reciprocal_features[:query_count], reciprocal_features[query_count:])
    compute_joint_scores = create_joint_scorer(crops, embeddings, query_count, time_model)

    def score_queries(query_slice: slice) -> NDArray:
        scores = compute_joint_scores(query_slice)
        jaccard_block = jaccard[query_slice].tocoo()
        scores[jaccard_block.coords] += JACCARD_WEIGHT / (1 - JACCARD_WEIGHT) * jaccard_block.data
        return scores

    return score_queries
