"""The pseudo-labeling pipeline: from embeddings, cameras, times and tracks to one label per crop."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import vstack

from resight.backends.device import CPU, Device
from resight.config.labeling import LabelingConfig, TransitionTimeConfig
from resight.data.crops import Crops
from resight.graph.k_selection import MAX_K, is_k_too_small
from resight.graph.labels import relabel_by_first_occurrence, relabel_consecutive
from resight.graph.neighbors import Neighbors, NeighborSearch
from resight.graph.pairs import compute_pair_cosines
from resight.graph.transforms import compute_centroids, fit_whitening, l2_normalize_inplace
from resight.labeling.cluster import cluster_within_cameras, find_clusters, get_search_k
from resight.labeling.distances import Distances, compute_joint_distances
from resight.labeling.hypergraph import build_cluster_edges, build_neighbor_edges
from resight.labeling.metrics import compute_silhouette
from resight.labeling.nodes import Nodes, build_nodes
from resight.labeling.refine import refine_labels
from resight.labeling.split_merge import merge_subclusters, split_clusters
from resight.labeling.tracks import separate_simultaneous_segments
from resight.spatiotemporal.histogram import fit_histogram
from resight.spatiotemporal.model import TimeScoreTable, TransitionTimeModel
from resight.spatiotemporal.score_weight import fit_weighted_ratio
from resight.spatiotemporal.visits import has_camera_and_time

_CONVERGED_OUTLIER_FRACTION = 0.1  # below it, another round changes few labels
_MAX_WHITENED_DIM = 512
_MAX_SAMPLED_PAIRS = 200_000
_MIN_UNMATCHED_TRACK_LENGTH = 2


@dataclass(frozen=True, kw_only=True)
class PseudoLabels:
    """The pseudo labels of N crops.

    Attributes:
        labels: (N,) consecutive labels, -1 for an outlier.
        node_indices: (N,) the row of each crop in `distances`.
        distances: The working distance between nodes, or None for labels that come from the association model.
        time_model: Weighted for the input embeddings, not the whitened ones. None unless it was requested and could
            be fitted.
    """

    labels: NDArray
    node_indices: NDArray
    distances: Distances | None
    time_model: TransitionTimeModel | None


def _sample_neighbor_pairs(appearance_neighbors: Neighbors) -> tuple[NDArray, NDArray]:
    """Return the source and target indices of a sample of the pairs that were selected by appearance only."""
    stride = 1 + appearance_neighbors.indices.size // _MAX_SAMPLED_PAIRS
    indices = appearance_neighbors.indices[::stride].astype(np.int64)
    return np.repeat(indices[:, 0], indices.shape[1] - 1), indices[:, 1:].ravel()


def _fit_time_model(
    crops: Crops,
    embeddings: NDArray,
    labels: NDArray,
    neighbor_pairs: tuple[NDArray, NDArray],
    config: TransitionTimeConfig,
) -> TransitionTimeModel | None:
    if config.model == "none" or not has_camera_and_time(crops)[labels >= 0].any():
        return None
    if config.model == "paper":
        return fit_histogram(crops, labels)
    cosines = compute_pair_cosines(embeddings, *neighbor_pairs)
    return fit_weighted_ratio(crops, labels, *neighbor_pairs, cosines, correct_clocks=config.correct_clocks)


def fit_time_model_from_labels(
    crops: Crops, embeddings: NDArray, labels: NDArray, config: TransitionTimeConfig
) -> TransitionTimeModel | None:
    """Fit a time model to existing (N,) labels, without clustering. The unit `embeddings` determine its weight.

    Returns:
        None if `config.model` is "none", or if no labeled crop has a camera and a time.
    """
    crops = crops.without_labels()
    if not has_camera_and_time(crops).any():
        return None
    neighbor_pairs = _sample_neighbor_pairs(NeighborSearch(embeddings).find_nearest(MAX_K))
    return _fit_time_model(crops, embeddings, labels, neighbor_pairs, config)


class PseudoLabeler:
    """The steps of pseudo labeling. The constructor computes the initial clusters, by appearance only.

    Args:
        nodes: The nodes to label.
        config: The labeling settings.
        device: The device for the matrix products of the k-NN search and the label propagation.
        min_time_weight: The lower bound on the weight of a time model whose fitted weight is nonzero.

    Attributes:
        search: The k-NN search. Its embeddings are whitened by `recluster`.
        clusters: The current clustering of the nodes.
    """

    def __init__(self, nodes: Nodes, config: LabelingConfig, device: Device, min_time_weight: float = 0.0) -> None:
        self._nodes = nodes
        self._config = config
        self._device = device
        self._min_time_weight = min_time_weight
        self._time_model_type = config.transition_time.model if has_camera_and_time(nodes.crops).any() else "none"
        self._time_table: TimeScoreTable | None = None
        max_edge_size = max(config.hypergraph.neighbor_edge_sizes, default=0)
        self._search_k = max(get_search_k(config.clustering), max_edge_size + 1)
        self.search = NeighborSearch(nodes.embeddings, device=device)
        appearance_neighbors = self.search.find_nearest(self._search_k)
        self.clusters = find_clusters(nodes.embeddings, appearance_neighbors, config.clustering)
        self._neighbor_pairs = _sample_neighbor_pairs(appearance_neighbors)

    def fit_time_model(self, embeddings: NDArray, labels: NDArray) -> TransitionTimeModel | None:
        """Fit a time model to node `labels`, weighted for the cosines of the node `embeddings`; None if impossible."""
        config = self._config.transition_time
        time_model = _fit_time_model(self._nodes.crops, embeddings, labels, self._neighbor_pairs, config)
        return time_model.clamp_min_weight(self._min_time_weight) if time_model else None

    def recluster(self) -> None:
        """Alternate between fitting the whitening and the likelihood ratio to the clusters, and clustering again."""
        config = self._config.clustering
        use_likelihood_ratio = self._time_model_type == "ratio"
        if not config.whiten and not use_likelihood_ratio:
            return
        embeddings = self._nodes.embeddings
        if config.whiten and self._device.type == "cuda" and embeddings.shape[1] > _MAX_WHITENED_DIM:
            from resight.labeling.pca import project_on_principal_components  # imports torch

            embeddings = project_on_principal_components(embeddings, _MAX_WHITENED_DIM, self._device)
        for _ in range(config.rounds):
            labels = self.clusters.labels
            if labels.max() < 0:
                return
            if config.whiten:
                whitening = fit_whitening(embeddings, labels, _MAX_WHITENED_DIM)
                self.search.apply_projection(embeddings, whitening)
            time_model = self.fit_time_model(self.search.embeddings, labels) if use_likelihood_ratio else None
            self._time_table = time_model.scale_for_knn().build_time_table(self._nodes.crops) if time_model else None
            del self.clusters  # frees the previous graph before the next one is allocated
            self.clusters = find_clusters(
                self.search.embeddings, self.search.find_nearest(self._search_k, self._time_table), config
            )
            if np.mean(self.clusters.labels < 0) < _CONVERGED_OUTLIER_FRACTION:
                return

    def try_larger_k(self) -> None:
        """Recluster with k1 = 2 * `MAX_K` if the selected k1 is too small, and accept it if the silhouette improves.

        An identity with more than k1 crops is otherwise split into several clusters.
        """
        config = self._config.clustering
        if config.k1 or not is_k_too_small(self.clusters.neighbors.indices[:, : self.clusters.k1]):
            return
        embeddings = self.search.embeddings
        neighbors = self.search.find_nearest(2 * MAX_K, self._time_table)
        candidate = find_clusters(embeddings, neighbors, config.model_copy(update={"k1": 2 * MAX_K}))
        if compute_silhouette(embeddings, candidate.labels) > compute_silhouette(embeddings, self.clusters.labels):
            self.clusters = candidate

    def compute_distances(self) -> tuple[Distances, Neighbors]:
        """Return the working distance and its k-NN lists.

        The paper's time model is applied here. A likelihood ratio has already been applied by `recluster`.
        """
        embeddings = self.search.embeddings
        time_model = self.fit_time_model(embeddings, self.clusters.labels) if self._time_model_type == "paper" else None
        if time_model is None:
            return Distances(self.clusters.similarity), self.clusters.neighbors
        time_table = time_model.build_time_table(self._nodes.crops)
        k = max(self._search_k, self.clusters.k1)
        neighbors = self.search.find_nearest(k, time_table, time_model.compute_appearance_term)
        return compute_joint_distances(embeddings, neighbors, time_model, time_table), neighbors

    def compute_refined_labels(self, distances: Distances, neighbors: Neighbors) -> NDArray:
        """Return the node labels after splitting, merging and propagation on the hypergraph."""
        config = self._config.hypergraph
        clustering_config = self._config.clustering
        labels = self.clusters.labels
        if not config.enabled or labels.max() < 0:
            return labels
        edges = []
        if config.neighbor_edges:
            k1 = self.clusters.k1
            edge_sizes = config.neighbor_edge_sizes or (max(1, k1 // 6), max(2, k1 // 3))
            edges += build_neighbor_edges(distances, neighbors.indices[:, : max(k1, max(edge_sizes) + 1)], edge_sizes)
            subcluster_labels = split_clusters(self.clusters, clustering_config.eps) if config.split else labels
            labels = merge_subclusters(
                vstack(edges, format="csr"), subcluster_labels, labels, merge_across_parents=config.merge
            )
        if config.cluster_edges:
            edges.append(build_cluster_edges(distances, labels))
        if config.camera_edges:
            cameras = self._nodes.crops.cameras
            camera_labels = cluster_within_cameras(self.search.embeddings, cameras, clustering_config, self._device)
            edges.append(build_cluster_edges(distances, camera_labels))
        return refine_labels(vstack(edges, format="csr"), distances, labels, config, self._device) if edges else labels


def _apply_track_constraints(labels: NDArray, nodes: Nodes) -> NDArray:
    """Give each unmatched track a new label, and give simultaneous tracks in one camera different labels."""
    is_unmatched_track = (labels < 0) & (np.bincount(nodes.node_indices) >= _MIN_UNMATCHED_TRACK_LENGTH)
    labels = np.where(is_unmatched_track, labels.max() + np.cumsum(is_unmatched_track), labels)
    spans = np.where(has_camera_and_time(nodes.crops)[:, None], nodes.spans, np.nan)
    return relabel_consecutive(separate_simultaneous_segments(labels, nodes.embeddings, nodes.stream_ids, spans))


def generate_pseudo_labels(
    crops: Crops,
    embeddings: NDArray,
    config: LabelingConfig,
    *,
    fit_time_model: bool = False,
    min_time_weight: float = 0.0,
    try_larger_k: bool = True,
    device: Device = CPU,
) -> PseudoLabels:
    """Cluster crops into identities and refine the clusters on MGH's hypergraph, with no N x N array.

    Args:
        crops: The N crops. Their identities are never read.
        embeddings: (N, D) float32 unit embeddings, which are not modified.
        config: The labeling settings.
        fit_time_model: Also fit a time model to the final labels.
        min_time_weight: The lower bound on the weight of a time model whose fitted weight is nonzero.
        try_larger_k: Allow `PseudoLabeler.try_larger_k`.
        device: The device for the matrix products of the k-NN search and the label propagation.
    """
    nodes = build_nodes(crops.without_labels(), embeddings, config.clustering)
    uncentered_embeddings = None
    if fit_time_model:
        uncentered_embeddings = l2_normalize_inplace(compute_centroids(embeddings, nodes.node_indices))
    del embeddings  # with a million crops, another copy would not fit in memory
    labeler = PseudoLabeler(nodes, config, device, min_time_weight)
    labeler.recluster()
    if try_larger_k:
        labeler.try_larger_k()
    distances, neighbors = labeler.compute_distances()
    node_labels = _apply_track_constraints(labeler.compute_refined_labels(distances, neighbors), nodes)
    time_model = None if uncentered_embeddings is None else labeler.fit_time_model(uncentered_embeddings, node_labels)
    # The node order is a hash, which a rounding error changes, so the labels are numbered in row order.
    labels = relabel_by_first_occurrence(node_labels[nodes.node_indices])[0]
    return PseudoLabels(labels=labels, node_indices=nodes.node_indices, distances=distances, time_model=time_model)
