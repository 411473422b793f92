"""The interface between the training loop and a training method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from resight.backends.distributed import DistributedContext
from resight.backends.transfer import copy_to_device
from resight.config.training import Recipe
from resight.data.crops import Crops
from resight.errors import DataError
from resight.labeling.tracks import subsample_tracks
from resight.losses.memory_bank import MemoryBank
from resight.models.encoder import Encoder, EncoderOutput
from resight.models.model import Prototypes
from resight.spatiotemporal.model import TransitionTimeModel
from resight.training.validation import ValidationSet

_MIN_TRAINING_CROPS = 16


class Batch(NamedTuple):
    """The input of one training step.

    Attributes:
        indices: (B,) crop indices.
        rng: The only source of randomness for augmentation and losses, so that a resumed run is reproducible.
    """

    indices: NDArray
    rng: np.random.Generator

    def select_rows(self, values: Tensor) -> Tensor:
        """Return the batch's B rows of the (N, ...) `values`, without synchronizing with their device."""
        return values[copy_to_device(self.indices, values.device)]

    def sample_noise(self, shape: Sequence[int], device: torch.device) -> Tensor:
        """Return standard normal float32 noise."""
        return copy_to_device(self.rng.standard_normal(tuple(shape), np.float32), device)


type LossFunction = Callable[[Batch, EncoderOutput], Tensor]  # returns a scalar that includes the loss weight


@dataclass(frozen=True)
class EpochPlan:
    """The labels and losses of one epoch.

    Attributes:
        labels: (N,) consecutive labels, -1 to exclude a crop from the epoch.
        loss_functions: By their name in the model card.
        memory_banks: Updated with the embeddings of each batch, after the backward pass.
    """

    labels: NDArray
    loss_functions: Mapping[str, LossFunction]
    memory_banks: Sequence[MemoryBank] = ()


class TrainingResult(NamedTuple):
    """The summary of a site after training.

    Attributes:
        embeddings: (N, D) final embeddings. They are used to fit the compatibility map and are not stored.
        labels: (N,) final labels, -1 for outliers.
        prototypes: One Gaussian per label.
        time_model: The transition times between cameras, if they could be fitted.
    """

    embeddings: NDArray
    labels: NDArray
    prototypes: Prototypes
    time_model: TransitionTimeModel | None


@dataclass(frozen=True, kw_only=True)
class MethodInputs:
    """The constructor argument of every training method.

    Attributes:
        crops: The N training rows.
        recipe: All settings.
        encoder: The initial encoder, on the training device.
        initial_embeddings: (N, D) output of `encoder`.
        parent_head: The method parameters of the parent model by stored name. Empty if there are none.
        distributed: The device and the processes.
    """

    crops: Crops
    recipe: Recipe
    encoder: Encoder
    initial_embeddings: NDArray
    parent_head: Mapping[str, NDArray]
    distributed: DistributedContext


class TrainingMethod(nn.Module, ABC):
    """A source of labels and losses. Its parameters, the model's head, are trained and stored with the encoder's.

    Attributes:
        name: The value of `method` that selects the class.
        uses_identities: Whether the method may read the identity column. Otherwise the column is removed.
        relabels_each_epoch: Whether `prepare_epoch` needs the current embeddings.
        crops: The N training rows.
        recipe: All settings.
        distributed: The device and the processes.
    """

    name: ClassVar[str]
    uses_identities: ClassVar[bool]
    relabels_each_epoch: ClassVar[bool]

    def __init__(self, inputs: MethodInputs) -> None:
        super().__init__()
        self.crops = self._remove_forbidden_columns(inputs.crops)
        self.recipe = inputs.recipe
        self.distributed = inputs.distributed

    @classmethod
    def _remove_forbidden_columns(cls, crops: Crops) -> Crops:
        return crops if cls.uses_identities else crops.without_labels()

    @classmethod
    def select_training_crops(cls, crops: Crops, recipe: Recipe) -> Crops:
        """Return the validated train rows, with long tracks subsampled, and with identities only if `uses_identities`.

        Raises:
            InputError: There are too few rows, or `validate_inputs` rejects them.
        """
        crops = cls._remove_forbidden_columns(crops.take(crops.get_split_indices("train")))
        if recipe.clustering.use_tracks:
            crops = crops.take(subsample_tracks(crops, recipe.batches.max_crops_per_track))
        if len(crops) < _MIN_TRAINING_CROPS:
            raise DataError(
                f"{crops.source}: too few crops for training: {len(crops)} train rows, and at least "
                f"{_MIN_TRAINING_CROPS} are required; add crops, or mark more rows as train"
            )
        cls.validate_inputs(crops, recipe)
        return crops

    @classmethod
    @abstractmethod
    def validate_inputs(cls, crops: Crops, recipe: Recipe) -> None:
        """Raise InputError if the method cannot train on `crops` with `recipe`. No image has been read yet."""

    def prepare_run(self, embeddings: NDArray) -> ValidationSet | None:
        """Return the crops that all epochs exclude, or None to keep the last epoch's weights without validation.

        Args:
            embeddings: The (N, D) initial embeddings.
        """
        return None

    @abstractmethod
    def prepare_epoch(self, embeddings: NDArray | None, progress: float) -> EpochPlan:
        """Return the labels and losses of the next epoch.

        Args:
            embeddings: The current (N, D) embeddings, which may be overwritten. Required if `relabels_each_epoch`.
            progress: The completed fraction of the run, from 0 to 1.
        """

    def compute_descriptors(self, output: EncoderOutput) -> Tensor:
        """Return one row per image for `finalize`. Its first D columns are the embedding."""
        return output.embeddings

    @abstractmethod
    def finalize(self, descriptors: NDArray) -> TrainingResult:
        """Summarize the site from the final model's `compute_descriptors` of all N crops."""
