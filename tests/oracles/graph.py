"""Dense reference implementations of k-NN lists, the k-reciprocal Jaccard distance (Zhong et al., 2017) and DBSCAN."""

import numpy as np


def compute_cosines(embeddings):
    """Return the (N, N) float64 cosines of unit embeddings."""
    return embeddings.astype(float) @ embeddings.astype(float).T


def compute_knn_indices(scores, k):
    """Return k-NN lists in descending order of score, with each row itself first. The lower index wins a tie."""
    scores = np.array(scores, float)
    np.fill_diagonal(scores, np.inf)
    return np.argsort(-scores, axis=1, kind="stable")[:, :k]


def compute_mutual_sets(neighbor_indices):
    """Return each row's k-reciprocal neighbors, as a set."""
    neighbor_sets = [set(row) for row in neighbor_indices.tolist()]
    return [{j for j in neighbor_sets[i] if i in neighbor_sets[j]} for i in range(len(neighbor_indices))]


def compute_expanded_sets(neighbor_indices, half_k):
    """Return each k-reciprocal set, united with its members' `half_k` sets of which it contains more than 2/3."""
    half_k_sets = compute_mutual_sets(neighbor_indices[:, :half_k])
    return [
        members.union(*(half_k_sets[j] for j in members if 3 * len(half_k_sets[j] & members) > 2 * len(half_k_sets[j])))
        for members in compute_mutual_sets(neighbor_indices)
    ]


def sets_to_mask(index_sets):
    """Return the (N, N) boolean membership matrix of N sets."""
    return np.array([[j in members for j in range(len(index_sets))] for members in index_sets])


def compute_jaccard_distance(base_distance, neighbor_indices, half_k, k2):
    """Return the (N, N) k-reciprocal Jaccard distance, with query expansion over `k2` neighbors."""
    weights = np.where(sets_to_mask(compute_expanded_sets(neighbor_indices, half_k)), np.exp(-base_distance), 0)
    weights /= weights.sum(axis=1, keepdims=True)
    features = np.array([weights[row[:k2]].mean(axis=0) for row in neighbor_indices])
    intersections = np.array([np.minimum(row, features).sum(axis=1) for row in features])
    return np.maximum(0, 1 - intersections / (2 - intersections))


def compute_shared_neighbor_fractions(neighbor_indices):
    """Return, for each list length from 2, the mean fraction of a list that is also in a neighbor's list."""
    fractions = []
    for k in range(2, neighbor_indices.shape[1] + 1):
        prefixes = neighbor_indices[:, :k].tolist()
        fractions.append(np.mean([len(set(row) & set(prefixes[j])) / k for row in prefixes for j in row[1:]]))
    return np.array(fractions)


def dbscan(distance, eps, min_samples):
    """Return DBSCAN labels, with each border point assigned to its nearest core point."""
    is_neighbor = distance <= eps
    is_core = is_neighbor.sum(axis=1) >= min_samples
    labels = np.full(len(distance), -1)
    for seed_index in np.flatnonzero(is_core):
        label = labels.max() + 1
        stack = [seed_index]
        while stack:
            index = stack.pop()
            if labels[index] < 0:
                labels[index] = label
                stack.extend(np.flatnonzero(is_neighbor[index] & is_core))
    for index in np.flatnonzero(~is_core & (is_neighbor & is_core).any(axis=1)):
        labels[index] = labels[np.where(is_core, distance[index], np.inf).argmin()]
    return labels


def to_partition(labels):
    """Return the clusters as a set of index sets, which is independent of their numbering."""
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in set(labels.tolist()) - {-1}}
