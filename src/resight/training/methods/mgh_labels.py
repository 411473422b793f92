"""The pseudo labels of a training run: the association model's groups, or graph clusters."""

from dataclasses import replace

from numpy.typing import NDArray

from resight.association.constraints import build_constraints
from resight.association.inference import associate_tracklets
from resight.association.tracklets import build_tracklets
from resight.backends.distributed import DistributedContext
from resight.config.labeling import LabelingConfig
from resight.config.training import Recipe
from resight.data.crops import UNKNOWN, Crops
from resight.graph.labels import relabel_by_first_occurrence
from resight.labeling.bursts import has_bursts, lacks_tracks_and_times
from resight.labeling.filtering import filter_pseudo_labels
from resight.labeling.pipeline import PseudoLabels, generate_pseudo_labels

# Graph clustering merges people unless each of many has many nodes. If they do, its recall makes training faster.
_MIN_UNTRACKED_CROPS_FOR_GRAPH = 4096
_MIN_MEAN_GROUP_SIZE_FOR_GRAPH = 2


class TrainingLabeler:
    """Labels the N `crops` in the main process, and broadcasts the result.

    Attributes:
        uses_association: Whether the labels are the association model's.
    """

    def __init__(self, crops: Crops, recipe: Recipe, distributed: DistributedContext) -> None:
        self.uses_association = recipe.allows_association
        self._crops = crops
        self._recipe = recipe
        self._distributed = distributed
        self._initial_labels: PseudoLabels | None = None

    def select_source(self, initial_embeddings: NDArray) -> None:
        """Switch to graph clustering if the site is untracked, not sparse, and either large or without times."""
        crops = self._crops
        is_untracked = crops.tracks == UNKNOWN
        is_large = is_untracked.sum() >= _MIN_UNTRACKED_CROPS_FOR_GRAPH
        if not self.uses_association or not (is_large or lacks_tracks_and_times(crops)):
            return
        self.uses_association = not has_bursts(initial_embeddings[is_untracked], crops.cameras[is_untracked])
        if self.uses_association and is_large:
            group_count = len(set(self.generate_labels(initial_embeddings, is_initial=True).labels[is_untracked]))
            self.uses_association = is_untracked.sum() < _MIN_MEAN_GROUP_SIZE_FOR_GRAPH * group_count
        if not self.uses_association:
            self._initial_labels = None

    def generate_labels(self, embeddings: NDArray, *, is_initial: bool = False) -> PseudoLabels:
        """Label the (N, D) `embeddings` with the selected source. Only graph clustering fits a time model.

        With `is_initial`, the embeddings are those of the starting weights, which are labeled only once.
        """
        if is_initial and self._initial_labels:
            return self._initial_labels
        labels = self._associate(embeddings) if self.uses_association else self.cluster(embeddings, self._recipe)
        self._initial_labels = labels if is_initial else None
        return labels

    def _associate(self, embeddings: NDArray) -> PseudoLabels:
        def associate() -> PseudoLabels:
            tracklets = build_tracklets(self._crops, embeddings)
            node_indices = tracklets.tracklet_indices
            constraints = build_constraints(tracklets)
            association = associate_tracklets(tracklets, constraints, self._recipe, device=self._distributed.device)
            labels = relabel_by_first_occurrence(association.group_ids[node_indices])[0]
            return PseudoLabels(labels=labels, node_indices=node_indices, distances=None, time_model=None)

        return self._distributed.run_on_main_and_broadcast(associate)

    def cluster(self, embeddings: NDArray, config: LabelingConfig) -> PseudoLabels:
        """Label the (N, D) `embeddings` by graph clustering with `config`."""
        filter_config = self._recipe.label_filter

        def cluster_and_filter() -> PseudoLabels:
            pseudo_labels = generate_pseudo_labels(
                self._crops,
                embeddings,
                config,
                fit_time_model=True,
                min_time_weight=filter_config.min_time_weight,
                # Once the encoder overfits its clusters, a larger k scores better only by merging hard negatives.
                try_larger_k=False,
                device=self._distributed.device,
            )
            filtered_labels = filter_pseudo_labels(
                self._crops,
                embeddings,
                pseudo_labels.labels,
                pseudo_labels.time_model,
                passes=filter_config.passes,
                reject_fraction=filter_config.reject_fraction,
            )
            return replace(pseudo_labels, labels=filtered_labels)

        return self._distributed.run_on_main_and_broadcast(cluster_and_filter)
