"""MGH (Wu et al., 2021): label-free training that alternates clustering with contrastive learning on the clusters."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from resight.association.tracklets import build_tracklets
from resight.config.labeling import HypergraphConfig, LabelingConfig, TransitionTimeConfig
from resight.config.training import Recipe
from resight.data.crops import Crops
from resight.errors import DataError, InputError
from resight.graph.labels import relabel_consecutive
from resight.graph.transforms import compute_centroids
from resight.labeling.cross_camera import merge_cross_camera_clusters
from resight.labeling.metrics import summarize_labels
from resight.labeling.pipeline import fit_time_model_from_labels
from resight.training.methods.base import EpochPlan, MethodInputs, TrainingMethod, TrainingResult
from resight.training.methods.mgh_labels import TrainingLabeler
from resight.training.methods.mgh_losses import MGHLosses
from resight.training.prototypes import compute_prototypes, drop_small_clusters
from resight.training.validation import ValidationSet, hold_out_clusters, hold_out_graph_clusters, hold_out_tracks

_PROTOTYPE_REJECT_FRACTION = 0.1  # of the clusters, in order of increasing cohesion
_MIN_PROTOTYPE_CLUSTER_SIZE = 3
_CROSS_CAMERA_FRACTION_THRESHOLD = 0.5  # below it, clusters are merged across cameras
_MAX_MERGE_PASSES = 3


class MGHMethod(TrainingMethod):
    """Generates pseudo-labels before each epoch, and trains on them with `MGHLosses`. It has no parameters."""

    name = "mgh"
    uses_identities = False
    relabels_each_epoch = True

    def __init__(self, inputs: MethodInputs) -> None:
        super().__init__(inputs)
        self._is_held_out = np.zeros(len(self.crops), bool)
        self._labeler = TrainingLabeler(self.crops, self.recipe, self.distributed)

    @classmethod
    def validate_inputs(cls, crops: Crops, recipe: Recipe) -> None:
        """Raise InputError unless at least one loss has a nonzero weight."""
        if not recipe.losses.get_active_losses():
            raise InputError("every loss weight is 0; raise the setting losses.inter or another loss weight above 0")

    def prepare_run(self, embeddings: NDArray) -> ValidationSet | None:
        """Select the source of pseudo labels, and hold out tracks or, if there are too few, whole initial clusters."""
        self._labeler.select_source(embeddings)
        fraction = self.recipe.validation.holdout
        if not fraction:
            return None
        validation_set = hold_out_tracks(self.crops, build_tracklets(self.crops, embeddings), fraction)
        if validation_set.is_too_small:
            labels = self._labeler.generate_labels(embeddings, is_initial=True).labels
            hold_out_groups = hold_out_clusters if self._labeler.uses_association else hold_out_graph_clusters
            cluster_set = hold_out_groups(self.crops, labels, fraction)
            validation_set = max(validation_set, cluster_set, key=lambda candidate: candidate.available_count)
        self._is_held_out = validation_set.is_held_out
        return validation_set

    def _check_cluster_count(self, labels: NDArray) -> None:
        cluster_count = labels.max() + 1
        if cluster_count >= 2:
            return
        if cluster_count == 0:
            problem = "no clusters"
            hint = "raise the setting clustering.radius, or lower clustering.min_samples"
        else:
            problem = "only one cluster"
            is_association = self._labeler.uses_association
            hint = "raise the setting clustering.link" if is_association else "lower the setting clustering.radius"
        raise DataError(
            f"{self.crops.source}: {problem} among {len(labels):,} crops, and training requires at least two. "
            f"Provide several crops each of several people, or {hint}"
        )

    def _merge_across_cameras(self, embeddings: NDArray, labels: NDArray) -> NDArray:
        for _ in range(_MAX_MERGE_PASSES):
            if summarize_labels(labels, self.crops.cameras)["cross_camera_share"] >= _CROSS_CAMERA_FRACTION_THRESHOLD:
                break
            labels = merge_cross_camera_clusters(embeddings, labels, self.crops.cameras)
        return labels

    def prepare_epoch(self, embeddings: NDArray | None, progress: float) -> EpochPlan:
        """Cluster `embeddings`, and initialize the memory banks from them.

        Warmup epochs use neither times nor the hypergraph, and only the intra-camera loss.

        Raises:
            DataError: There are fewer than two clusters.
        """
        assert embeddings is not None
        recipe = self.recipe
        loss_config = recipe.losses
        warmup_end = (loss_config.baseline_epochs / recipe.schedule.epochs) ** recipe.schedule.epoch_length_exponent
        is_warmup_epoch = progress + 1e-9 < warmup_end
        if is_warmup_epoch:
            labeling_config = LabelingConfig(
                clustering=recipe.clustering,
                travel=TransitionTimeConfig(model="none"),
                hypergraph=HypergraphConfig(enabled=False),
            )
            pseudo_labels = self._labeler.cluster(embeddings, labeling_config)
        else:
            pseudo_labels = self._labeler.generate_labels(embeddings, is_initial=not progress)
        labels = pseudo_labels.labels
        self._check_cluster_count(labels)
        if loss_config.merge_cross_camera:
            labels = self._merge_across_cameras(embeddings, labels)
        pseudo_labels = replace(pseudo_labels, labels=relabel_consecutive(np.where(self._is_held_out, -1, labels)))
        losses = MGHLosses(pseudo_labels, embeddings, self.crops.cameras, loss_config, self.distributed.device)
        loss_functions = losses.get_loss_functions()
        active_names = ["intra"] if is_warmup_epoch and loss_config.intra else loss_config.get_active_losses()
        return EpochPlan(
            labels=pseudo_labels.labels,
            loss_functions={name: loss_functions[name] for name in active_names},
            memory_banks=[losses.proxy_bank, losses.instance_bank],
        )

    def finalize(self, descriptors: NDArray) -> TrainingResult:
        """Cluster the final embeddings, and compute a prototype for each cluster that is large and cohesive enough."""
        pseudo_labels = self._labeler.generate_labels(descriptors)
        labels = drop_small_clusters(pseudo_labels.labels, _MIN_PROTOTYPE_CLUSTER_SIZE)
        cohesion = np.linalg.norm(compute_centroids(descriptors, labels), axis=1)
        rejected_labels = np.argsort(cohesion)[: int(_PROTOTYPE_REJECT_FRACTION * len(cohesion))]
        prototypes = compute_prototypes(descriptors, np.where(np.isin(labels, rejected_labels), -1, labels))
        time_model = pseudo_labels.time_model
        if self._labeler.uses_association:
            time_config = self.recipe.transition_time
            time_model = fit_time_model_from_labels(self.crops, descriptors, pseudo_labels.labels, time_config)
        return TrainingResult(descriptors, pseudo_labels.labels, prototypes, time_model)
