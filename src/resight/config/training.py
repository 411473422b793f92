"""Configuration of training, and the recipe that holds all groups."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from resight.config.base import BaseConfig
from resight.config.labeling import LabelingConfig
from resight.config.network import NetworkConfig

UnitInterval = Annotated[float, Field(ge=0, le=1)]


class ScheduleConfig(BaseConfig):
    """The number and length of epochs, and the learning-rate schedule."""

    epochs: PositiveInt = 8
    later_epochs: NonNegativeInt = 0  # for a site that is added to a model; 0 means `epochs`
    steps: NonNegativeInt = 0  # in the average epoch; 0 means one pass over the crops
    # Above 1, early epochs are shorter, because pseudo labels improve fastest at the start.
    epoch_length_exponent: float = Field(default=1.5, ge=1, le=4, alias="stretch")
    shape: Literal["linear", "milestones"] = "linear"
    # The "linear" shape: warm-up, a decay of 1 / sqrt(step) (0 disables it), and a final linear decay to 0.
    warmup_steps: NonNegativeInt = 30
    inverse_sqrt_start_step: NonNegativeInt = Field(default=500, alias="settling_steps")
    decay_fraction: UnitInterval = Field(default=0.7, alias="decay_share")
    # The "milestones" shape: warm-up, then a factor of 0.1 at each listed epoch.
    warmup_epochs: NonNegativeInt = 0
    milestones: tuple[PositiveInt, ...] = ()


class OptimizerConfig(BaseConfig):
    """The optimizer and the numerical precision."""

    name: Literal["muon", "adam", "sgd"] = "muon"
    # With Muon, this is Adam's rate for the parameters that are not weight matrices.
    learning_rate: PositiveFloat = Field(default=2e-3, alias="rate")
    # The norm of a Muon update, relative to that of its weight matrix.
    muon_learning_rate: PositiveFloat = Field(default=0.007, alias="matrix_rate")
    preconditioner_interval: PositiveInt = Field(default=8, alias="reuse")  # in steps
    bias_factor: PositiveFloat = 1.0
    weight_decay: NonNegativeFloat = 0.0
    frozen_stages: NonNegativeInt = 1
    precision: Literal["auto", "float32"] = "auto"
    calibrate: bool = True  # estimate a new network's batch-norm statistics on the site before the first epoch


class BatchConfig(BaseConfig):
    """P x K batch sampling."""

    identities_per_batch: int = Field(default=8, ge=2, alias="groups")
    instances_per_identity: PositiveInt = Field(default=4, alias="images")
    sampler: Literal["balanced", "proxies", "identities"] = "balanced"
    max_crops_per_track: PositiveInt = Field(default=24, alias="track_crops")


class AugmentationConfig(BaseConfig):
    """Random flipping, shifting and erasing."""

    flip: UnitInterval = 0.5  # probability
    shift: NonNegativeInt = 4  # pixels
    erase: UnitInterval = 0.3  # probability
    erase_area: float = Field(default=0.33, ge=0.02, le=0.9)  # the maximum, as a fraction of the image


class LossConfig(BaseConfig):
    """The losses of label-free training. A weight of 0 disables its loss."""

    intra: NonNegativeFloat = 0.3
    inter: NonNegativeFloat = 1.0
    smooth_ap: NonNegativeFloat = 0.3125
    batch: NonNegativeFloat = 1.0
    temperature: PositiveFloat = 0.12
    soft_targets: bool = True
    target_temperature: PositiveFloat = 0.03
    negatives: PositiveInt = 50
    reduction: Literal["mean", "cameras"] = "mean"
    # A momentum is the weight of the old value in a memory-bank update.
    proxy_momentum: UnitInterval = Field(default=0.5, alias="proxy_memory")
    instance_momentum: UnitInterval = Field(default=0.2, alias="instance_memory")
    frozen_inter: bool = False  # the inter-camera loss reads the proxies as they were at the start of the epoch
    list_length: int = Field(default=64, ge=2)
    list_positives: PositiveInt = 32
    # Merge mutually nearest clusters across cameras while few clusters span several cameras.
    merge_cross_camera: bool = Field(default=True, alias="bridge")
    # Initial epochs with the intra-camera loss alone, and neither the hypergraph nor the time model.
    baseline_epochs: NonNegativeInt = Field(default=0, alias="plain_epochs")

    def get_active_losses(self) -> list[str]:
        """Return the keys of the losses whose weight is above 0."""
        weights = {"intra": self.intra, "inter": self.inter, "smooth_ap": self.smooth_ap, "batch": self.batch}
        return [key for key, weight in weights.items() if weight]


class LabelFilterConfig(BaseConfig):
    """Pseudo-label filtering, which counters overconfidence in appearance once a network overfits its crops."""

    passes: NonNegativeInt = 2
    # The fraction of crops that is excluded from an epoch.
    reject_fraction: float = Field(default=0.1, ge=0, le=0.5, alias="doubtful")
    # Applies during training and to the stored time model.
    min_time_weight: float = Field(default=0.08, ge=0, le=1, alias="time_weight")


class ValidationConfig(BaseConfig):
    """Label-free validation, which selects the weights that a run keeps."""

    holdout: float = Field(default=0.12, ge=0, le=0.5)  # the fraction of tracks; 0 keeps the last epoch's weights


class SupervisedConfig(BaseConfig):
    """The losses and heads of DKP."""

    classification: NonNegativeFloat = 1.0
    triplet: NonNegativeFloat = 1.0
    temperature: NonNegativeFloat = 0.12  # divides cosines and distances; 0 gives DKP's unscaled logits
    samples: NonNegativeInt = 6  # drawn from each image's Gaussian; 0 trains on the means alone
    std_head: Literal["linear", "convolution"] = Field(default="linear", alias="spread")
    classifier_init: Literal["means", "random"] = Field(default="means", alias="first_rows")  # at the first site


class ContinualConfig(BaseConfig):
    """Retention of earlier sites while a new one is trained."""

    branches: bool = True  # each site keeps its own weights, and images are routed to them
    transfer: NonNegativeFloat = 0.1
    prototype_temperature: PositiveFloat = 0.1
    affinity_temperature: PositiveFloat = 0.1
    sample_count: PositiveInt = Field(default=1, alias="draws")
    sites: Literal["all", "latest"] = "all"  # whose prototypes are sampled
    alpha: float = Field(default=0.5, ge=0, lt=1, alias="fusion")  # the parent's weight in the interpolation
    project_out_cameras: bool = Field(default=True, alias="ignore_cameras")


class Recipe(LabelingConfig):
    """Every setting of a training run."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    network: NetworkConfig = NetworkConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    batches: BatchConfig = BatchConfig()
    augment: AugmentationConfig = AugmentationConfig()
    losses: LossConfig = LossConfig()
    label_filter: LabelFilterConfig = Field(default=LabelFilterConfig(), alias="vetting")
    validation: ValidationConfig = ValidationConfig()
    supervised: SupervisedConfig = SupervisedConfig()
    continual: ContinualConfig = Field(default=ContinualConfig(), alias="retention")
