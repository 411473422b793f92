"""The network that maps a crop to a unit-length embedding."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from resight.config.network import NetworkConfig
from resight.models.backbone import Backbone
from resight.models.format import IMAGENET_MEAN, IMAGENET_STD
from resight.models.osnet import OSNET_ARCHITECTURES

type PoolingFunction = Callable[[Tensor], Tensor]


class EncoderOutput(NamedTuple):
    """The result of a forward pass.

    Attributes:
        embeddings: (B, D) float32 rows of unit length.
        feature_maps: (B, C, H, W) backbone output, which DKP's standard deviation head reads. In a training step
            with several processes, it has only the rows of this process's shard.
    """

    embeddings: Tensor
    feature_maps: Tensor


class StoredWeights(NamedTuple):
    """The weights file that an encoder was loaded from.

    Attributes:
        content: The file's bytes.
        state_checksum: Checksum of the encoder's state after loading, by which a later change is detected.
    """

    content: bytes
    state_checksum: str


def create_matrix_pooling(height: int, stripe_count: int, device: torch.device | None = None) -> PoolingFunction:
    """Return average pooling over stripes as a matrix product, for feature maps of the given `height`.

    ONNX has no adaptive pooling, and MPS supports it only where `stripe_count` divides `height`.
    """
    stripe_weights = functional.adaptive_avg_pool1d(torch.eye(height), stripe_count).to(device)
    return lambda feature_maps: (feature_maps.mean(dim=3) @ stripe_weights).flatten(1)


def pool_stripes(
    feature_maps: Tensor, stripe_count: int, gem_p: float, average_pool: PoolingFunction | None = None
) -> Tensor:
    """Return the generalized mean over each horizontal stripe (GeM; Radenovic et al., 2018).

    Args:
        feature_maps: (B, C, H, W).
        stripe_count: Number of stripes.
        gem_p: The exponent; 1 is average pooling.
        average_pool: Replaces adaptive average pooling; see `create_matrix_pooling`.

    Returns:
        (B, C * stripe_count) float32.
    """
    feature_maps = feature_maps.float()
    if gem_p != 1:
        return pool_stripes(feature_maps.clamp(min=1e-6) ** gem_p, stripe_count, 1, average_pool) ** (1 / gem_p)
    if average_pool is None and feature_maps.is_mps:
        average_pool = create_matrix_pooling(feature_maps.shape[2], stripe_count, feature_maps.device)
    if average_pool is not None:
        return average_pool(feature_maps)
    return functional.adaptive_avg_pool2d(feature_maps, (stripe_count, 1)).flatten(1)


def create_bnneck(feature_count: int) -> nn.BatchNorm1d:
    """Return batch normalization whose bias is fixed at zero (BNNeck; Luo et al., 2019)."""
    batch_norm = nn.BatchNorm1d(feature_count)
    batch_norm.bias.requires_grad_(False)
    return batch_norm


class Encoder(nn.Module):
    """A backbone, stripe pooling, an optional projection and BNNeck, and L2 normalization.

    With an OSNet backbone, a ReLU follows the neck, as in that network's fully connected layer.

    Like any torch module, it draws its initial weights from torch's global generator.

    Args:
        config: The architecture.
        pretrained: Whether to load the backbone's initial weights. Pass False when stored weights will be loaded.

    Attributes:
        embedding_dim: The output width, D.
        is_osnet: Whether the backbone is an OSNet.
        mean: (3,) channel means of the input, on a scale from 0 to 1.
        std: (3,) channel standard deviations, on the same scale.
        camera_subspace: (K, D) orthonormal directions that are projected out of every embedding, or None.
        stored_weights: The file that the encoder was loaded from, or None.
    """

    STORED_NAMES: ClassVar = {"backbone": "trunk", "std": "deviation", "camera_subspace": "ignored"}

    mean: Tensor
    std: Tensor
    camera_subspace: Tensor | None

    def __init__(self, config: NetworkConfig, *, pretrained: bool = True) -> None:
        super().__init__()
        self.config = config
        self.stored_weights: StoredWeights | None = None
        self.backbone = Backbone(config, pretrained=pretrained)
        pooled_dim = self.backbone.channels * config.stripes
        self.embedding_dim = config.projection or pooled_dim
        self.projection = nn.Linear(pooled_dim, config.projection) if config.projection else nn.Identity()
        self.neck = create_bnneck(self.embedding_dim) if config.neck else nn.Identity()
        self.is_osnet = config.backbone in OSNET_ARCHITECTURES
        self.activation = nn.ReLU() if self.is_osnet else nn.Identity()
        pretrained_config = self.backbone.network.pretrained_cfg
        self.register_buffer("mean", torch.tensor(pretrained_config.get("mean", IMAGENET_MEAN)))
        self.register_buffer("std", torch.tensor(pretrained_config.get("std", IMAGENET_STD)))
        self.register_buffer("camera_subspace", None)
        self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.mean.device

    def normalize(self, images: Tensor) -> Tensor:
        """Convert (B, H, W, 3) values from 0 to 255 to the network's (B, 3, H, W) channels-last input."""
        # The arithmetic runs along whole image rows, because torch does not vectorize a last axis of length 3.
        row_mean = 255 * self.mean.repeat(images.shape[2])
        row_std = 255 * self.std.repeat(images.shape[2])
        image_rows = images.flatten(2).to(torch.float32, copy=True).sub_(row_mean).div_(row_std)
        return image_rows.view(images.shape).permute(0, 3, 1, 2)

    def forward_features(self, images: Tensor, *, bfloat16: bool = False) -> Tensor:
        """Map normalized `images` to feature maps, under bfloat16 autocast if `bfloat16`."""
        if images.is_mps:  # always float32; entering autocast warns on older macOS even when it is disabled
            return self.backbone(images)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=bfloat16):
            return self.backbone(images)

    def pool_features(self, feature_maps: Tensor, average_pool: PoolingFunction | None = None) -> Tensor:
        """Pool `feature_maps` by stripe, in float32 because the losses divide cosines by small temperatures."""
        return pool_stripes(feature_maps, self.config.stripes, self.config.gem_p, average_pool)

    def forward_head(self, pooled_features: Tensor) -> Tensor:
        """Map the output of `pool_features` to (B, D) embeddings."""
        return self.project_and_normalize(self.activation(self.neck(self.projection(pooled_features))))

    def project_and_normalize(self, embeddings: Tensor) -> Tensor:
        """Project `camera_subspace` out of (B, D) `embeddings` and scale them to unit length."""
        if self.camera_subspace is not None:
            embeddings = embeddings - embeddings @ self.camera_subspace.T @ self.camera_subspace
        return functional.normalize(embeddings)

    def forward(self, images: Tensor, *, bfloat16: bool = False) -> EncoderOutput:
        """Apply `forward_features`, `pool_features` and `forward_head` to the output of `normalize`."""
        feature_maps = self.forward_features(images, bfloat16=bfloat16)
        return EncoderOutput(self.forward_head(self.pool_features(feature_maps)), feature_maps)
