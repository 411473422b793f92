"""Label refinement on the hypergraph: MGH's adaptation of Correct and Smooth (Huang et al., 2021)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from resight.backends.device import CPU, Device
from resight.config.labeling import HypergraphConfig
from resight.graph.labels import relabel_consecutive
from resight.graph.pairs import compute_row_maxima
from resight.graph.transforms import build_one_hot
from resight.labeling.distances import Distances
from resight.labeling.sparse_backend import PropagationBackend, SparseBackend, scale_rows

_RELIABLE_NODES_PER_CLUSTER = 4
_SOFTMAX_TEMPERATURE = 0.05
_RESIDUAL_PROPAGATION_WEIGHT = 0.99
_PRUNE_THRESHOLD = 1e-3  # dropping smaller entries keeps the rows sparse
_OUTLIER_ASSIGNMENT_THRESHOLD = 0.2
_MIN_DENSE_EDGES_PER_NODE = 128  # the paper's hypergraph has 257, and the default one fewer than 40
_MAX_DENSE_CLUSTER_COUNT = 10_000  # the cost of dense blocks is proportional to it


def _create_backend(edges: csr_array, incidence: csr_array, cluster_count: int, device: Device) -> PropagationBackend:
    """Return the dense backend if the hyperedges are large enough to fill the sparse products, as the paper's do."""
    if edges.nnz < _MIN_DENSE_EDGES_PER_NODE * edges.shape[1] or cluster_count > _MAX_DENSE_CLUSTER_COUNT:
        return SparseBackend(edges, incidence)
    from resight.labeling.dense_backend import DenseBackend  # imports torch

    return DenseBackend(edges, incidence, device)


def _iterate_until_converged(
    backend: PropagationBackend,
    update: Callable[[Any, Any], Any],
    initial_state: csr_array,
    max_iterations: int,
    prune_threshold: float,
) -> csr_array:
    """Apply `update(block, initial_block)` repeatedly, until the change is within the error that pruning causes.

    All blocks stop at the same iteration, so that the result does not depend on the block width.
    """
    initial_blocks = backend.split_columns(initial_state)
    blocks = list(initial_blocks)
    for _ in range(max_iterations):
        has_changed = False
        for block_index, initial_block in enumerate(initial_blocks):
            previous_block = backend.decompress(blocks[block_index])
            block = update(previous_block, backend.decompress(initial_block))
            if not has_changed:
                changes = backend.get_values(block - previous_block)
                has_changed = bool((abs(changes) >= 2 * prune_threshold).any())
            blocks[block_index] = backend.compress(block)
        if not has_changed:
            break
    return backend.join_columns(blocks)


def select_reliable_nodes(cluster_affinity: csr_array, labels: NDArray) -> NDArray:
    """Return an (N,) mask of the 4 members of each cluster with the highest (N, C) `cluster_affinity` to it."""
    order = np.lexsort([-cluster_affinity.multiply(build_one_hot(labels)).sum(axis=1), labels])
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return (ranks < _RELIABLE_NODES_PER_CLUSTER) & (labels >= 0)


def _compute_sparse_softmax(cluster_affinity: csr_array, prune_threshold: float) -> csr_array:
    exponentials = cluster_affinity.copy()
    exponentials.data = np.exp(exponentials.data / _SOFTMAX_TEMPERATURE)
    # An entry that is not stored has affinity 0, so it adds exp(0) to the denominator.
    unstored_counts = exponentials.shape[1] - np.diff(exponentials.indptr)
    return scale_rows(1 / (exponentials.sum(axis=1) + unstored_counts), exponentials, prune_threshold)


def propagate_labels(
    edges: csr_array,
    distances: Distances,
    labels: NDArray,
    config: HypergraphConfig,
    prune_threshold: float = _PRUNE_THRESHOLD,
    device: Device = CPU,
) -> csr_array:
    """Propagate the residuals of the reliable nodes, then smooth the corrected scores (MGH eq. 7 to 9).

    As in Correct and Smooth, and unlike in eq. 7, the residual is label minus prediction and is added to the
    prediction. As in the authors' implementation, and unlike in eq. 9, the smoothed scores are clipped to [0, 1].

    Args:
        edges: (E, N) hyperedge incidences.
        distances: The working distance.
        labels: (N,) consecutive labels, -1 for an outlier.
        config: The iteration count and the correction and smoothing weights.
        prune_threshold: Entries of at most this magnitude are dropped after each step.
        device: The device for hypergraphs with large hyperedges. Others are propagated with SciPy.

    Returns:
        (N, C) scores of each node for each cluster.
    """
    one_hot = build_one_hot(labels)
    cluster_affinity = distances.compute_group_affinity(one_hot)
    is_reliable = select_reliable_nodes(cluster_affinity, labels)
    predictions = _compute_sparse_softmax(cluster_affinity, prune_threshold)

    incidence = edges.T.tocsr()
    degrees = incidence @ edges.sum(axis=1)
    reliable_residuals = scale_rows(is_reliable, one_hot - predictions)
    residual_weights = np.where(is_reliable, 0, _RESIDUAL_PROPAGATION_WEIGHT * (degrees**-0.5).astype(np.float64))
    backend = _create_backend(edges, incidence, one_hot.shape[1], device)

    def propagate_residuals(block: Any, initial_block: Any) -> Any:
        propagated = backend.apply_adjacency(backend.scale_rows(degrees**-0.5, block))
        propagated = backend.scale_rows(residual_weights, propagated)
        values = backend.get_values(propagated)
        values[abs(values) <= prune_threshold] = 0
        return propagated + initial_block

    residuals = reliable_residuals
    if config.correction:
        residuals = _iterate_until_converged(
            backend, propagate_residuals, residuals, config.iterations, prune_threshold
        )
    corrected_scores = scale_rows(~is_reliable, predictions + config.correction * residuals)
    corrected_scores = corrected_scores + scale_rows(is_reliable, one_hot)

    def smooth_scores(block: Any, initial_block: Any) -> Any:
        propagated = backend.scale_rows(config.smoothing / degrees, backend.apply_adjacency(block))
        scores = propagated + (1 - config.smoothing) * initial_block
        values = backend.get_values(scores)
        values[values <= prune_threshold] = 0
        values[values > 1] = 1
        return scores

    return _iterate_until_converged(backend, smooth_scores, corrected_scores, config.iterations, prune_threshold)


def refine_labels(
    edges: csr_array, distances: Distances, labels: NDArray, config: HypergraphConfig, device: Device = CPU
) -> NDArray:
    """Assign each node to its highest-scoring cluster under `propagate_labels`, and return consecutive labels.

    An outlier is assigned only if `config.assign_outliers` is set and its best score is at least 0.2.
    """
    best_scores, best_labels = compute_row_maxima(propagate_labels(edges, distances, labels, config, device=device))
    is_assigned = (labels >= 0) & (best_scores > 0)
    if config.assign_outliers:
        is_assigned |= best_scores >= _OUTLIER_ASSIGNMENT_THRESHOLD
    return relabel_consecutive(np.where(is_assigned, best_labels, labels))
