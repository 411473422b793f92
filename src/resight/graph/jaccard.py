"""The k-reciprocal Jaccard distance (Zhong et al., 2017), computed on sparse k-NN lists.

`neighbor_indices` is always an (N, k) array as in `Neighbors.indices`: best first, with each row's index in column 0.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from resight.graph.neighbors import build_knn_matrix
from resight.graph.pairs import compute_pair_cosines, get_entry_row_indices
from resight.jit import compile_kernel
from resight.parallel import get_thread_count

_SIMILARITY_CHUNK_SIZE = 4096
_EXPANSION_CHUNK_SIZE = 32_768


def compute_mutual_neighbors(neighbor_indices: NDArray) -> csr_array:
    """Return the (N, N) k-reciprocal graph (eq. 3), which is 1 where each row is in the other's k-NN list."""
    adjacency = build_knn_matrix(neighbor_indices)
    return adjacency.multiply(adjacency.T).tocsr()


def compute_reciprocal_sets(neighbor_indices: NDArray) -> csr_array:
    """Return the expanded k-reciprocal sets (eq. 4) as the nonzero entries of an (N, N) matrix.

    A row's set is united with the k/2-reciprocal set of each member, if it contains more than 2/3 of that set.
    """
    reciprocal_sets = compute_mutual_neighbors(neighbor_indices)
    half_k_sets = compute_mutual_neighbors(neighbor_indices[:, : neighbor_indices.shape[1] // 2 + 1])
    half_k_set_sizes = np.diff(half_k_sets.indptr)
    expanded_chunks = []
    for start in range(0, len(neighbor_indices), _EXPANSION_CHUNK_SIZE):
        chunk = reciprocal_sets[start : start + _EXPANSION_CHUNK_SIZE]
        overlaps = (chunk @ half_k_sets).multiply(chunk).tocsr()
        overlaps.data = (3 * overlaps.data > 2 * half_k_set_sizes[overlaps.indices]).astype(np.float32)
        overlaps.eliminate_zeros()
        expanded_chunks.append(chunk + overlaps @ half_k_sets)
    return vstack(expanded_chunks, format="csr")


def compute_reciprocal_features(
    neighbor_indices: NDArray, compute_distances: Callable[[NDArray, NDArray], NDArray], k2: int
) -> csr_array:
    """Encode each row as weights exp(-distance) over its reciprocal set (eq. 7), with local query expansion (eq. 11).

    Args:
        neighbor_indices: (N, k) k-NN lists.
        compute_distances: Maps (M,) source indices and (M,) target indices to the M base distances.
        k2: The number of nearest neighbors whose weights are averaged.

    Returns:
        An (N, N) matrix whose rows sum to 1.
    """
    weights = compute_reciprocal_sets(neighbor_indices)
    row_indices = get_entry_row_indices(weights)
    affinities = np.exp(-compute_distances(row_indices, weights.indices.astype(np.int64)))
    weights.data = (affinities / np.bincount(row_indices, affinities)[row_indices]).astype(np.float32)
    expansion_indices = neighbor_indices[:, :k2]
    return build_knn_matrix(expansion_indices, 1 / expansion_indices.shape[1]) @ weights


def compute_cosine_reciprocal_features(embeddings: NDArray, neighbor_indices: NDArray, k2: int = 0) -> csr_array:
    """Return `compute_reciprocal_features` for the squared Euclidean distances of (N, D) unit embeddings.

    If `k2` is 0, it is a fifth of k, and at least 2.
    """

    def compute_distances(source_indices: NDArray, target_indices: NDArray) -> NDArray:
        return 2 - 2 * compute_pair_cosines(embeddings, source_indices, target_indices)

    k2 = k2 or max(2, round(neighbor_indices.shape[1] / 5 + 0.4))
    return compute_reciprocal_features(neighbor_indices, compute_distances, k2)


@compile_kernel(nogil=True)
def _compute_similarity_rows(
    query_csr: tuple[NDArray, NDArray, NDArray],
    inverted_csr: tuple[NDArray, NDArray, NDArray],
    gallery_count: int,
    min_similarity: float,
) -> tuple[NDArray, NDArray, NDArray]:
    """Compare query features with an inverted index of gallery features. CSR tuples are (data, indices, indptr)."""
    query_weights, query_columns, query_indptr = query_csr
    gallery_weights, gallery_indices, gallery_indptr = inverted_csr
    intersections = np.zeros(gallery_count, np.float32)
    candidates = np.empty(gallery_count + 1, np.int32)
    similarities = np.empty(0, np.float32)
    indices = np.empty(0, np.int32)
    indptr = np.zeros(len(query_indptr), np.int32)
    for query_index in range(len(query_indptr) - 1):
        candidate_count = 0
        for query_entry in range(query_indptr[query_index], query_indptr[query_index + 1]):
            column = query_columns[query_entry]
            query_weight = query_weights[query_entry]
            for gallery_entry in range(gallery_indptr[column], gallery_indptr[column + 1]):
                gallery_index = gallery_indices[gallery_entry]
                # A branchless append: the slot is overwritten unless this is the candidate's first occurrence.
                candidates[candidate_count] = gallery_index
                candidate_count += intersections[gallery_index] == 0
                intersections[gallery_index] += min(query_weight, gallery_weights[gallery_entry])
        entry_count = indptr[query_index]
        required_capacity = entry_count + candidate_count
        if required_capacity > len(indices):
            indices = np.concatenate((indices, np.empty(required_capacity, np.int32)))
            similarities = np.concatenate((similarities, np.empty(required_capacity, np.float32)))
        for gallery_index in candidates[:candidate_count]:
            similarity = min(1.0, intersections[gallery_index] / (2 - intersections[gallery_index]))
            intersections[gallery_index] = 0
            if similarity >= min_similarity:
                indices[entry_count] = gallery_index
                similarities[entry_count] = similarity
                entry_count += 1
        indptr[query_index + 1] = entry_count
    return similarities[: indptr[-1]].copy(), indices[: indptr[-1]].copy(), indptr


def compute_jaccard_similarity(
    query_features: csr_array, gallery_features: csr_array, min_similarity: float = 0.0
) -> csr_array:
    """Return 1 - Jaccard distance (eq. 10). Only pairs whose features share a column are computed.

    Args:
        query_features: (Q, N) rows from `compute_reciprocal_features`.
        gallery_features: (G, N) rows from `compute_reciprocal_features`.
        min_similarity: Smaller similarities are not stored.

    Returns:
        A (Q, G) float32 matrix.
    """
    inverted_index = gallery_features.T.tocsr()
    inverted_csr = (inverted_index.data, inverted_index.indices, inverted_index.indptr)
    gallery_count = gallery_features.shape[0]

    def compute_chunk(start: int) -> csr_array:
        chunk = query_features[start : start + _SIMILARITY_CHUNK_SIZE]
        query_csr = (chunk.data, chunk.indices, chunk.indptr)
        similarity_csr = _compute_similarity_rows(query_csr, inverted_csr, gallery_count, min_similarity)
        return csr_array(similarity_csr, shape=(chunk.shape[0], gallery_count))

    with ThreadPoolExecutor(get_thread_count()) as pool:
        chunks = list(pool.map(compute_chunk, range(0, query_features.shape[0], _SIMILARITY_CHUNK_SIZE)))
    return vstack(chunks, format="csr")
