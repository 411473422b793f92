from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import graph, labeling, spatiotemporal
from oracles.scenes import drop_metadata, make_random_embeddings, make_scene
from scipy.sparse import csr_array, vstack
from sklearn.cluster import DBSCAN

from resight.backends.device import CPU
from resight.config.labeling import PAPER_LABELING_CONFIG, ClusteringConfig, HypergraphConfig
from resight.graph.neighbors import NeighborSearch
from resight.graph.transforms import build_one_hot
from resight.labeling import dense_backend, refine
from resight.labeling.cluster import Clusters, cluster_within_cameras, find_clusters
from resight.labeling.dbscan import dbscan
from resight.labeling.distances import Distances, compute_joint_distances
from resight.labeling.hypergraph import build_cluster_edges, build_neighbor_edges
from resight.labeling.pipeline import generate_pseudo_labels
from resight.labeling.refine import propagate_labels, refine_labels, select_reliable_nodes
from resight.labeling.split_merge import merge_subclusters, split_clusters
from resight.spatiotemporal.histogram import fit_histogram

PRUNING_TOLERANCE = 6e-4  # Jaccard similarities below 1e-3 are dropped, and count half in the working distance


class NoisyLabeling(NamedTuple):
    dense_distance: np.ndarray
    distances: Distances
    labels: np.ndarray
    identities: np.ndarray


def to_sparse(array):
    return csr_array(array.astype(np.float32))


def to_dense(distances):
    return distances.default_distance - distances.affinity.toarray()


def cluster_dense(embeddings, k1, k2, min_samples):
    cosines = graph.compute_cosines(embeddings)
    distance = graph.compute_jaccard_distance(2 - 2 * cosines, graph.compute_knn_indices(cosines, k1), k1 // 2 + 1, k2)
    return graph.dbscan(distance, 0.5, min_samples)


def cluster_within_cameras_dense(embeddings, cameras, k1, k2, min_samples):
    labels = np.full(len(embeddings), -1)
    for camera in np.unique(cameras):
        camera_labels = cluster_dense(embeddings[cameras == camera], k1, k2, min_samples)
        labels[cameras == camera] = np.where(camera_labels < 0, -1, camera_labels + labels.max() + 1)
    return labels


def compute_dense_distance(crops, embeddings, labels):
    probabilities = spatiotemporal.compute_histogram_probabilities(crops, labels)
    return labeling.compute_working_distance(
        spatiotemporal.compute_joint_similarity(graph.compute_cosines(embeddings), probabilities)
    )


@pytest.fixture(scope="module")
def noisy_labeling():
    """A dense, asymmetric distance, and labels with some errors and some outliers."""
    crops, embeddings = make_scene(10, noise=0.9)
    labels = crops.identities.copy()
    labels[3::17] = (labels[3::17] + 1) % 10
    labels[5::23] = -1
    dense_distance = compute_dense_distance(crops, embeddings, labels)
    return NoisyLabeling(dense_distance, Distances(to_sparse(1.25 - dense_distance), 1.25), labels, crops.identities)


@pytest.mark.parametrize("min_samples", [1, 2, 4, 8, 200])
@pytest.mark.parametrize("eps", [0.03, 0.08, 0.15])
def test_dbscan_matches_scikit_learn(eps, min_samples):
    points = np.random.default_rng(0).random((120, 2))
    distance = np.linalg.norm(points[:, None] - points, axis=2).clip(0, 1)
    reference = DBSCAN(eps=eps, min_samples=min_samples, metric="precomputed").fit(distance)
    core_indices = reference.core_sample_indices_
    labels = dbscan(to_sparse(1 - distance), eps, min_samples)
    assert_array_equal(labels < 0, reference.labels_ < 0)
    assert graph.to_partition(labels[core_indices]) == graph.to_partition(reference.labels_[core_indices])
    assert_array_equal(labels, graph.dbscan(distance, eps, min_samples))


def test_dbscan_includes_neighbor_at_exactly_eps():
    assert dbscan(to_sparse(np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])), 0.5, 2).tolist() == [0, 0, -1]


def test_global_and_per_camera_clusters_match_dense_oracle():
    crops, embeddings = make_scene(14, crops_per_visit=4, noise=1.1)
    config = ClusteringConfig(neighbors=8, averaged=2, min_samples=3, radius=0.5)
    global_labels = find_clusters(embeddings, NeighborSearch(embeddings).find_nearest(8), config).labels
    assert global_labels.max() > 5
    assert_array_equal(global_labels, cluster_dense(embeddings, 8, 2, 3))
    camera_labels = cluster_within_cameras(embeddings, crops.cameras, config, CPU)
    assert_array_equal(camera_labels, cluster_within_cameras_dense(embeddings, crops.cameras, 8, 2, 3))


@pytest.mark.parametrize(("identity_count", "missing_fraction"), [(1, 0), (10, 0), (10, 0.2)])
def test_joint_distances_match_dense_oracle_when_k_equals_row_count(identity_count, missing_fraction):
    crops, embeddings = make_scene(identity_count, noise=1.0)
    crops = drop_metadata(crops, time_fraction=missing_fraction)
    time_model = fit_histogram(crops, crops.identities)
    time_table = time_model.build_time_table(crops)
    neighbors = NeighborSearch(embeddings).find_nearest(len(crops), time_table, time_model.compute_appearance_term)
    actual = compute_joint_distances(embeddings, neighbors, time_model, time_table)
    expected = compute_dense_distance(crops, embeddings, crops.identities)
    assert_allclose(to_dense(actual), expected, atol=PRUNING_TOLERANCE)
    assert actual.compute_mean() == pytest.approx(expected.mean(), abs=1e-4)


def build_edges_and_dense_incidences(noisy_labeling, edge_sizes):
    dense_distance, distances, labels, _ = noisy_labeling
    indices = np.arange(len(labels))
    camera_labels = np.where(indices % 7 == 0, -1, indices // 3)
    random_scores = np.random.default_rng(0).random(dense_distance.shape)
    candidate_indices = graph.compute_knn_indices(random_scores, len(labels)).astype(np.int32)
    edge_sets = build_neighbor_edges(distances, candidate_indices, edge_sizes)
    incidences = [labeling.build_neighbor_incidence(dense_distance, size) for size in edge_sizes]
    for cluster_labels in (labels, camera_labels):
        edge_sets.append(build_cluster_edges(distances, cluster_labels))
        incidences.append(labeling.build_cluster_incidence(dense_distance, cluster_labels))
    return edge_sets, incidences


def test_hyperedges_and_adjacency_match_dense_oracle(noisy_labeling):
    edge_sets, incidences = build_edges_and_dense_incidences(noisy_labeling, (1, 10, 500))
    for edges, incidence in zip(edge_sets, incidences, strict=True):
        assert_allclose(edges.T.toarray(), incidence, atol=1e-5)
    edges = vstack(edge_sets)
    adjacency, degrees = labeling.compute_adjacency(np.hstack(incidences))
    assert_allclose((edges.T @ edges).toarray(), adjacency, rtol=1e-4)
    assert_allclose(edges.T @ edges.sum(axis=1), degrees, rtol=1e-4)


def test_reliable_nodes_are_four_most_central_members(noisy_labeling):
    dense_distance, distances, labels, identities = noisy_labeling
    affinity = distances.compute_group_affinity(build_one_hot(labels))
    is_reliable = select_reliable_nodes(affinity, labels)
    expected_affinity = labeling.compute_cluster_affinity(dense_distance, labels)
    assert_allclose(1 - distances.default_distance + affinity.toarray(), expected_affinity, atol=1e-5)
    assert_array_equal(is_reliable, labeling.select_reliable_nodes(dense_distance, labels))
    assert_array_equal(identities[is_reliable], np.repeat(np.arange(10), 4))


@pytest.fixture(params=["sparse", "dense"])
def propagation_backend(request, monkeypatch):
    """Force each backend in turn. The dense one gets several blocks, of which the last is narrower."""
    monkeypatch.setattr(refine, "_MIN_DENSE_EDGES_PER_NODE", 0 if request.param == "dense" else np.inf)
    monkeypatch.setattr(dense_backend, "_CPU_BLOCK_WIDTH", 3)


@pytest.mark.usefixtures("propagation_backend")
@pytest.mark.parametrize(
    ("iterations", "correction", "smoothing"), [(50, 20, 0.9), (5, 1, 0.7), (3, 0, 0.5), (4, 2, 0)]
)
def test_propagation_matches_dense_oracle_and_pruning_changes_no_label(
    noisy_labeling, iterations, correction, smoothing
):
    dense_distance, distances, labels, identities = noisy_labeling
    edge_sets, incidences = build_edges_and_dense_incidences(noisy_labeling, (4, 9))
    edges = vstack(edge_sets, format="csr")
    config = HypergraphConfig(iterations=iterations, correction=correction, smoothing=smoothing, rescue=False)
    scores = labeling.propagate_labels(np.hstack(incidences), dense_distance, labels, iterations, correction, smoothing)
    assert_allclose(propagate_labels(edges, distances, labels, config, prune_threshold=0).toarray(), scores, atol=1e-4)
    refined_labels = refine_labels(edges, distances, labels, config)
    assert_array_equal(refined_labels, np.where(labels < 0, -1, scores.argmax(axis=1)))
    assert_array_equal(refined_labels[labels >= 0], identities[labels >= 0])


def test_dense_blocks_prune_and_stop_like_sparse_matrix(noisy_labeling, monkeypatch):
    _, distances, labels, _ = noisy_labeling
    edges = vstack(build_edges_and_dense_incidences(noisy_labeling, (4, 9))[0], format="csr")
    expected = propagate_labels(edges, distances, labels, PAPER_LABELING_CONFIG.hypergraph)
    monkeypatch.setattr(refine, "_MIN_DENSE_EDGES_PER_NODE", 0)
    monkeypatch.setattr(dense_backend, "_CPU_BLOCK_WIDTH", 3)
    actual = propagate_labels(edges, distances, labels, PAPER_LABELING_CONFIG.hypergraph)
    assert actual.nnz == expected.nnz
    assert_allclose(actual.toarray(), expected.toarray(), atol=1e-5)


def test_paper_pipeline_matches_dense_oracle():
    crops, embeddings = make_scene(4, crops_per_visit=5, noise=0.8)
    actual = generate_pseudo_labels(crops, embeddings, PAPER_LABELING_CONFIG)
    order = np.argsort(actual.node_indices)  # the lowest label wins a tie, so both must number the clusters equally
    crops = crops.take(order)
    embeddings = embeddings[order]
    labels = cluster_dense(embeddings, 20, 6, 4)
    dense_distance = compute_dense_distance(crops, embeddings, labels)
    incidences = [labeling.build_neighbor_incidence(dense_distance, size) for size in (10, 30, 50, 70, 90)]
    for cluster_labels in (labels, cluster_within_cameras_dense(embeddings, crops.cameras, 20, 6, 4)):
        incidences.append(labeling.build_cluster_incidence(dense_distance, cluster_labels))
    scores = labeling.propagate_labels(np.hstack(incidences), dense_distance, labels, 50, 20, 0.9)
    expected_partition = graph.to_partition(np.where(labels < 0, -1, scores.argmax(axis=1)))
    assert len(expected_partition) > 1
    assert_allclose(to_dense(actual.distances), dense_distance, atol=PRUNING_TOLERANCE)
    assert graph.to_partition(actual.labels[order]) == expected_partition


def build_block_similarity(block_values, block_sizes):
    block_ids = np.repeat(np.arange(len(block_sizes)), block_sizes)
    similarity = np.array(block_values, float)[np.ix_(block_ids, block_ids)]
    np.fill_diagonal(similarity, 1)
    return similarity, block_ids


def build_edges_from_similarity(similarity, edge_size):
    candidate_indices = graph.compute_knn_indices(similarity, edge_size + 1).astype(np.int32)
    return build_neighbor_edges(Distances(to_sparse(similarity)), candidate_indices, [edge_size])[0]


@pytest.mark.usefixtures("propagation_backend")
@pytest.mark.parametrize("assign_outliers", [False, True])
def test_outlier_assignment_labels_only_connected_outliers(assign_outliers):
    block_values = [[0.9, 0, 0.4, 0], [0, 0.9, 0, 0], [0.4, 0, 1, 0], [0, 0, 0, 1]]
    similarity, _ = build_block_similarity(block_values, [6, 6, 1, 1])
    labels = np.repeat([0, 1, -1], [6, 6, 2])
    distances = Distances(to_sparse(similarity))
    edges = vstack([to_sparse(similarity), build_cluster_edges(distances, labels)], format="csr")
    config = HypergraphConfig(rescue=assign_outliers, iterations=5, correction=1, smoothing=0.7)
    expected = [0] * 6 + [1] * 6 + [0 if assign_outliers else -1, -1]
    assert refine_labels(edges, distances, labels, config).tolist() == expected


@pytest.mark.parametrize(("merge_across_parents", "expected"), [(False, [0, 1, 2]), (True, [0, 0, 1])])
def test_merge_joins_two_clusters_of_one_identity(merge_across_parents, expected):
    similarity, labels = build_block_similarity([[0.9, 0.45, 0], [0.45, 0.9, 0], [0, 0, 0.9]], [4, 4, 8])
    edges = build_edges_from_similarity(similarity, 6)
    actual = merge_subclusters(edges, labels, labels, merge_across_parents=merge_across_parents)
    assert_array_equal(actual, np.array(expected)[labels])


@pytest.mark.parametrize(("edge_size", "expected"), [(4, [0, 1, 2]), (9, [0, 0, 1])])
def test_subclusters_merge_only_if_hyperedges_connect_them(edge_size, expected):
    similarity, identities = build_block_similarity([[0.9, 0.55, 0], [0.55, 0.9, 0], [0, 0, 0.9]], [6, 6, 12])
    labels = dbscan(to_sparse(similarity), 0.5, 3)
    neighbors = NeighborSearch(make_random_embeddings(24)).find_nearest(4)
    subcluster_labels = split_clusters(Clusters(labels, to_sparse(similarity), neighbors, 4, 3), 0.5)
    assert_array_equal(labels, identities // 2)
    assert_array_equal(subcluster_labels, identities)
    edges = build_edges_from_similarity(similarity, edge_size)
    actual = merge_subclusters(edges, subcluster_labels, labels, merge_across_parents=False)
    assert_array_equal(actual, np.array(expected)[identities])
