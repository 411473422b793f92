"""DBSCAN on a sparse similarity graph."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from resight.graph.pairs import compute_row_maxima


def dbscan(similarity: csr_array, eps: float, min_samples: int) -> NDArray:
    """Run DBSCAN (Ester et al., 1996) on the distances 1 - `similarity`.

    Unlike in the original, a border point joins its most similar core point, so the row order has no effect.

    Args:
        similarity: (N, N) symmetric similarities, including the diagonal.
        eps: The largest distance between two neighbors.
        min_samples: The number of neighbors, including itself, that makes a point a core point.

    Returns:
        (N,) consecutive labels, -1 for an outlier.
    """
    adjacency = similarity.multiply(similarity >= 1 - eps).tocsr()
    core_indices = np.flatnonzero(np.diff(adjacency.indptr) >= min_samples)
    core_similarity = adjacency[:, core_indices]
    core_labels = connected_components(core_similarity[core_indices], directed=False)[1]
    nearest_core_indices = compute_row_maxima(core_similarity)[1]
    labels = np.append(core_labels, -1)[nearest_core_indices].astype(int)
    labels[core_indices] = core_labels
    return labels
