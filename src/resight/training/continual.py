"""Continual learning: the steps that preserve a parent model's sites while a new site is trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from resight.backends.device import Device
from resight.config.training import ContinualConfig
from resight.graph.transforms import compute_centroids
from resight.losses.prototype_transfer import transfer_loss
from resight.models.encoder import Encoder, EncoderOutput
from resight.models.model import Model
from resight.models.state import export_state, import_state
from resight.training.methods.base import Batch, LossFunction, TrainingMethod

_MAX_CAMERA_DIRECTIONS_PER_SITE = 8
_EMBEDDING_DIMS_PER_CAMERA_DIRECTION = 8  # all sites together remove at most 1/8 of the dimensions
_MIN_CROPS_PER_CAMERA = 20  # the mean of fewer crops reflects their identities more than the camera


@dataclass(frozen=True)
class ContinualStep:
    """The hooks of a continual learning technique, in the order of their calls. Each does nothing by default.

    Attributes:
        changes_weights: Whether `update_weights` does anything, so that only the last epoch can be kept.
        parent: The model that the run starts from. It must not be modified.
        config: The continual learning settings.
    """

    changes_weights: ClassVar[bool] = False
    parent: Model
    config: ContinualConfig

    def create_loss_functions(self, device: Device) -> dict[str, LossFunction]:
        """Return the losses to add to every training step, by their name in the model card."""
        return {}

    def update_weights(self, encoder: Encoder, method: TrainingMethod) -> None:
        """Modify the trained modules in place, after the last epoch."""

    def update_embeddings(self, encoder: Encoder, embeddings: NDArray, cameras: NDArray) -> NDArray:
        """Modify the output of `encoder`, given the site's final (N, D) `embeddings` and (N,) `cameras`.

        Returns:
            The embeddings that the modified encoder produces.
        """
        return embeddings


class PrototypeTransfer(ContinualStep):
    """DKP's prototype-based knowledge transfer. Prototypes represent the earlier sites, so the parent never runs."""

    def create_loss_functions(self, device: Device) -> dict[str, LossFunction]:
        config = self.config
        sites = self.parent.sites if config.sites == "all" else self.parent.sites[-1:]
        mean_array = np.concatenate([site.prototypes.means for site in sites])
        std_array = np.concatenate([site.prototypes.stds for site in sites])
        if not config.transfer or not len(mean_array):
            return {}
        means = torch.tensor(mean_array, dtype=torch.float32, device=device.name)
        stds = torch.tensor(std_array, dtype=torch.float32, device=device.name)

        def compute_transfer_loss(batch: Batch, output: EncoderOutput) -> Tensor:
            losses = []
            for _ in range(config.sample_count):
                samples = functional.normalize(means + stds * batch.sample_noise(means.shape, means.device))
                losses.append(
                    transfer_loss(output.embeddings, samples, config.prototype_temperature, config.affinity_temperature)
                )
            return config.transfer * torch.stack(losses).mean()

        return {"transfer": compute_transfer_loss}


class WeightInterpolation(ContinualStep):
    """DKP's model fusion: the final weights are a weighted mean of the trained and the parent's weights."""

    changes_weights = True

    def update_weights(self, encoder: Encoder, method: TrainingMethod) -> None:
        interpolate_weights(encoder, export_state(self.parent.encoder), self.config.alpha)
        interpolate_weights(method, self.parent.head, self.config.alpha)


class CameraProjection(ContinualStep):
    """Removal of the new site's camera directions from the embedding space. This is not part of DKP.

    Weight interpolation reverts much of the invariance to the new cameras. Those few directions matter little to
    other sites, so removing them recovers much of it with almost no forgetting.
    """

    def update_embeddings(self, encoder: Encoder, embeddings: NDArray, cameras: NDArray) -> NDArray:
        if not self.config.project_out_cameras:
            return embeddings
        return project_out_camera_subspace(encoder, embeddings, cameras)


def create_continual_steps(parent: Model | None, config: ContinualConfig, site_name: str) -> list[ContinualStep]:
    """Return the steps of a run that trains the site `site_name` from `parent`, or none for the first site."""
    if parent is None or not parent.sites:  # a checkpoint has no earlier site to retain
        return []
    if config.branches and parent.get_site(site_name) is None:  # the trained weights serve the new site alone
        return [PrototypeTransfer(parent, config)]
    origin = select_origin(parent, site_name)
    return [PrototypeTransfer(parent, config), WeightInterpolation(origin, config), CameraProjection(origin, config)]


def select_origin(parent: Model, site_name: str) -> Model:
    """Return the model whose `encoder` a run starts from: the site's own if `parent` has it, or else the shared one."""
    return parent.select_site(site_name) if parent.get_site(site_name) else parent


def interpolate_weights(module: nn.Module, parent_state: Mapping[str, NDArray], alpha: float) -> None:
    """Set each parameter and running statistic of `module` to `alpha * parent + (1 - alpha) * trained`.

    Integer counters, and the rows that a classifier has gained, keep their trained values.

    Args:
        module: The trained module, modified in place.
        parent_state: The parent's tensors by stored name.
        alpha: The weight of the parent, in [0, 1).
    """
    state = export_state(module)
    for name, array in state.items():
        parent_array = parent_state.get(name)
        if parent_array is not None and array.dtype.kind == "f" and array.shape[1:] == parent_array.shape[1:]:
            inherited_view = array[: len(parent_array)] if array.ndim else array
            inherited_view += alpha * (parent_array - inherited_view)
    import_state(module, state)


def project_out_camera_subspace(encoder: Encoder, embeddings: NDArray, cameras: NDArray) -> NDArray:
    """Add the principal directions of the per-camera mean embeddings to `encoder.camera_subspace`.

    Args:
        encoder: Modified in place.
        embeddings: (N, D) output of `encoder`.
        cameras: (N,) camera indices, -1 where unknown.

    Returns:
        (N, D) unit embeddings that are orthogonal to the extended subspace.
    """
    crop_counts = np.bincount(cameras + 1)
    weighted_means = compute_centroids(embeddings, cameras + 1) * np.sqrt(crop_counts)[:, None]
    weighted_means = weighted_means[crop_counts >= _MIN_CROPS_PER_CAMERA]
    subspace = encoder.camera_subspace
    capacity = encoder.embedding_dim // _EMBEDDING_DIMS_PER_CAMERA_DIRECTION
    remaining_capacity = capacity if subspace is None else capacity - len(subspace)
    if len(weighted_means) and remaining_capacity > 0:
        # `embeddings` are orthogonal to the existing subspace, so the new directions are too.
        singular_vectors = np.linalg.svd(weighted_means, full_matrices=False).Vh
        direction_count = min(remaining_capacity, _MAX_CAMERA_DIRECTIONS_PER_SITE)
        directions = encoder.mean.new_tensor(singular_vectors[:direction_count])
        encoder.camera_subspace = directions if subspace is None else torch.cat([subspace, directions])
    return encoder.project_and_normalize(encoder.mean.new_tensor(embeddings)).cpu().numpy()
