"""DKP (Xu et al., 2024): supervised training in which each image is a Gaussian, and the losses act on its samples."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from resight.config.training import Recipe
from resight.data.crops import Crops
from resight.errors import DataError
from resight.graph.transforms import compute_centroids, l2_normalize_inplace
from resight.labeling.pipeline import fit_time_model_from_labels
from resight.losses.triplet import draw_samples, l2_normalize, sampled_triplet_loss
from resight.models.encoder import Encoder, EncoderOutput, create_bnneck, pool_stripes
from resight.models.state import export_state, import_state
from resight.training.methods.base import Batch, EpochPlan, MethodInputs, TrainingMethod, TrainingResult
from resight.training.prototypes import compute_prototypes, drop_small_clusters

_EPSILON = 1e-4
_MAX_KERNEL_SIZE = 8
_CLASSIFIER_INIT_STD = 0.001


def _compute_identity_labels(crops: Crops) -> NDArray:
    """Return (N,) consecutive labels, with -1 for rows without an identity and for identities with a single crop."""
    labels = drop_small_clusters(crops.identities, 2)
    if labels.max() < 1:
        raise DataError(
            f"{crops.source}: supervised training requires at least two identities with two train rows each; "
            "fill in the identity column, or train without labels, which is the default"
        )
    return labels


class StdHead(nn.Module):
    """Predicts the standard deviation of each embedding dimension from the feature maps.

    Args:
        encoder: Determines the input and output shapes.
        kind: "convolution" applies a large-kernel convolution before pooling, as published. "linear" omits it.
    """

    STORED_NAMES: ClassVar = {"convolution": "mix", "linear": "linear"}

    def __init__(self, encoder: Encoder, kind: str) -> None:
        super().__init__()
        backbone = encoder.backbone
        self.gem_p = encoder.config.gem_p
        self.convolution: nn.Module = nn.Identity()
        if kind == "convolution":
            kernel_size = (min(_MAX_KERNEL_SIZE, backbone.height), min(_MAX_KERNEL_SIZE, backbone.width))
            self.convolution = nn.Conv2d(backbone.channels, backbone.channels, kernel_size, bias=False)
        self.linear = nn.Linear(backbone.channels, encoder.embedding_dim)

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Map (B, C, H, W) feature maps to (B, D) positive standard deviations."""
        pooled_features = pool_stripes(self.convolution(feature_maps.float()), 1, self.gem_p) + _EPSILON
        return l2_normalize(self.linear(pooled_features)).clamp(min=0) + _EPSILON


class DKPMethod(TrainingMethod):
    """Classification and triplet losses on samples of each image's Gaussian (DKP's instance distribution modeling).

    Attributes:
        labels: (N,) labels of this site, -1 for excluded rows.
        std_head: Predicts the standard deviations.
        neck: The batch normalization before the classifier.
        classifier: (C, D) weights: the rows of the parent's identities, then one row per label of this site.
        targets: (N,) classifier row of each labeled crop.
    """

    STORED_NAMES: ClassVar = {"std_head": "spread", "neck": "neck", "classifier": "classifier"}
    name = "dkp"
    uses_identities = True
    relabels_each_epoch = False

    def __init__(self, inputs: MethodInputs) -> None:
        super().__init__(inputs)
        encoder = inputs.encoder
        parent_head = inputs.parent_head
        self.config = self.recipe.supervised
        self.labels = _compute_identity_labels(self.crops)
        self.std_head = StdHead(encoder, self.config.std_head)
        self.neck = create_bnneck(encoder.embedding_dim)
        new_weights = torch.tensor(l2_normalize_inplace(compute_centroids(inputs.initial_embeddings, self.labels)))
        if not parent_head and self.config.classifier_init == "random":
            new_weights = _CLASSIFIER_INIT_STD * torch.randn_like(new_weights)
        parent_weights = torch.tensor(parent_head[self.STORED_NAMES["classifier"]]) if parent_head else new_weights[:0]
        self.classifier = nn.Parameter(torch.cat([parent_weights, new_weights]))
        self.targets = torch.tensor(self.labels + len(parent_weights), device=encoder.device)
        self._load_matching_tensors(parent_head)
        self.to(encoder.device)
        self._cached_samples: tuple[Batch, Tensor] | None = None

    @classmethod
    def validate_inputs(cls, crops: Crops, recipe: Recipe) -> None:
        """Raise DataError unless at least two identities have two crops each."""
        _compute_identity_labels(crops)

    def _load_matching_tensors(self, parent_head: Mapping[str, NDArray]) -> None:
        state = export_state(self)
        for name, array in parent_head.items():
            if name in state and array.shape == state[name].shape:
                state[name] = array
        import_state(self, state)

    def _get_samples(self, batch: Batch, output: EncoderOutput) -> Tensor:
        """Return (B, S, D) samples. Both losses of a batch use the same ones."""
        if self._cached_samples is None or self._cached_samples[0] is not batch:
            embeddings = output.embeddings
            noise = batch.sample_noise((len(embeddings), self.config.samples, embeddings.shape[1]), embeddings.device)
            stds = self.distributed.all_gather_tensors(self.std_head(output.feature_maps))
            self._cached_samples = (batch, draw_samples(embeddings, stds, noise))
        return self._cached_samples[1]

    def classification_loss(self, batch: Batch, output: EncoderOutput) -> Tensor:
        """Return the weighted cross-entropy of each embedding and its samples.

        With a nonzero temperature the logits are scaled cosines, which departs from the paper.
        """
        samples = torch.cat([output.embeddings[:, None], self._get_samples(batch, output)], dim=1)
        features = self.neck(samples.flatten(0, 1))
        if self.config.temperature:
            logits = functional.normalize(features) @ functional.normalize(self.classifier).T / self.config.temperature
        else:
            logits = features @ self.classifier.T
        targets = batch.select_rows(self.targets).repeat_interleave(samples.shape[1])
        return self.config.classification * functional.cross_entropy(logits, targets)

    def triplet_loss(self, batch: Batch, output: EncoderOutput) -> Tensor:
        """Return the weighted triplet loss of the samples against the embeddings.

        A nonzero temperature divides the distances, which departs from the paper.
        """
        anchors = self._get_samples(batch, output) if self.config.samples else output.embeddings[:, None]
        scale = 1 / self.config.temperature if self.config.temperature else 1.0
        loss = sampled_triplet_loss(scale * anchors, scale * output.embeddings, batch.select_rows(self.targets))
        return self.config.triplet * loss

    def prepare_epoch(self, embeddings: NDArray | None, progress: float) -> EpochPlan:
        """Return the identity labels and both losses, which are the same in every epoch."""
        return EpochPlan(self.labels, {"classification": self.classification_loss, "triplet": self.triplet_loss})

    def compute_descriptors(self, output: EncoderOutput) -> Tensor:
        """Return (B, 2 D) embeddings and standard deviations. Without samples the head is untrained, so these are 0."""
        stds = self.std_head(output.feature_maps) if self.config.samples else torch.zeros_like(output.embeddings)
        return torch.cat([output.embeddings, stds], dim=1)

    def finalize(self, descriptors: NDArray) -> TrainingResult:
        """Compute the prototypes and the transition times from the identity labels."""
        embeddings, stds = map(np.ascontiguousarray, np.split(descriptors, 2, axis=1))
        time_model = fit_time_model_from_labels(self.crops, embeddings, self.labels, self.recipe.transition_time)
        return TrainingResult(embeddings, self.labels, compute_prototypes(embeddings, self.labels, stds), time_model)
