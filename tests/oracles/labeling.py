"""Dense reference implementations of MGH's working distance, hypergraph and label refinement (Wu et al., 2021)."""

from itertools import combinations

import numpy as np

from oracles.graph import compute_jaccard_distance, compute_knn_indices


def compute_working_distance(joint_similarity):
    """Return the mean of the row-rescaled 1 - J and the Jaccard distance under it."""
    rescaled = 1 - joint_similarity
    rescaled = (rescaled - rescaled.min(axis=1, keepdims=True)) / np.ptp(rescaled, axis=1, keepdims=True)
    return (compute_jaccard_distance(rescaled, compute_knn_indices(-rescaled, 21), 11, 6) + rescaled) / 2


def _apply_gaussian_kernel(values, distance):
    return np.exp(-(values**2) / distance.mean() ** 2)


def build_neighbor_incidence(distance, edge_size):
    """Return the (N, N) incidence matrix, whose column i contains node i and its `edge_size` nearest neighbors."""
    incidence = np.zeros(distance.shape)
    for edge_index, members in enumerate(compute_knn_indices(-distance, edge_size + 1)):
        incidence[members, edge_index] = _apply_gaussian_kernel(distance[edge_index, members], distance)
    return incidence


def build_cluster_incidence(distance, labels):
    """Return the (N, E) incidence matrix: one column per cluster, followed by one per outlier."""
    edges = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    edges += [[index] for index in np.flatnonzero(labels < 0)]
    incidence = np.zeros((len(labels), len(edges)))
    for edge_index, members in enumerate(edges):
        for member in members:
            incidence[member, edge_index] = _apply_gaussian_kernel(distance[member, members].mean(), distance)
    return incidence


def compute_adjacency(incidence):
    """Return the (N, N) adjacency of eq. 3 and the (N,) vertex degrees."""
    edge_degrees = incidence.sum(axis=0)
    edge_weights = edge_degrees
    return incidence @ np.diag(edge_weights) @ np.diag(1 / edge_degrees) @ incidence.T, incidence @ edge_weights


def compute_cluster_affinity(distance, labels):
    """Return the (N, C) values of 1 - mean distance from a cluster's members."""
    return np.stack([1 - distance[labels == label].mean(axis=0) for label in range(labels.max() + 1)], axis=1)


def select_reliable_nodes(distance, labels):
    """Return a mask of the 4 members of each cluster with the highest affinity to it."""
    is_reliable = np.zeros(len(labels), bool)
    for label, affinities in enumerate(compute_cluster_affinity(distance, labels).T):
        is_reliable[sorted(np.flatnonzero(labels == label), key=lambda index: -affinities[index])[:4]] = True
    return is_reliable


def propagate_labels(incidence, distance, labels, iterations, correction, smoothing):
    """Return the (N, C) scores of Correct and Smooth."""
    adjacency, degrees = compute_adjacency(incidence)
    symmetric_adjacency = adjacency / np.sqrt(np.outer(degrees, degrees))
    transition_matrix = adjacency / degrees[:, None]
    predictions = np.exp(compute_cluster_affinity(distance, labels) / 0.05)
    predictions /= predictions.sum(axis=1, keepdims=True)
    is_reliable = select_reliable_nodes(distance, labels)
    one_hot = np.eye(labels.max() + 1)[labels]
    initial_residuals = np.where(is_reliable[:, None], one_hot - predictions, 0)
    residuals = initial_residuals
    for _ in range(iterations):
        residuals = 0.99 * symmetric_adjacency @ residuals + 0.01 * initial_residuals
        residuals[is_reliable] = initial_residuals[is_reliable]
    corrected_scores = np.where(is_reliable[:, None], one_hot, predictions + correction * residuals)
    scores = corrected_scores
    for _ in range(iterations):
        scores = np.clip(smoothing * transition_matrix @ scores + (1 - smoothing) * corrected_scores, 0, 1)
    return scores


def compute_pair_f_score(labels, identities):
    """Return the pairwise F-score by enumerating the pairs of rows that have an identity."""
    pairs = list(combinations([index for index, identity in enumerate(identities) if identity >= 0], 2))
    predicted_pairs = {(i, j) for i, j in pairs if labels[i] == labels[j] >= 0}
    true_pairs = {(i, j) for i, j in pairs if identities[i] == identities[j]}
    true_positive_count = len(predicted_pairs & true_pairs)
    if not true_positive_count:
        return 0.0
    precision = true_positive_count / len(predicted_pairs)
    recall = true_positive_count / len(true_pairs)
    return 2 * precision * recall / (precision + recall)
