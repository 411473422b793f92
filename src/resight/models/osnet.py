"""OSNet (Zhou et al., ICCV 2019) with its IBN and AIN variants (Zhou et al., TPAMI 2021), up to the feature map."""

from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# Where a block applies instance normalization: to its residual branch, or after the shortcut is added.
type InstanceNormPosition = Literal["residual", "output"] | None

_STREAM_COUNT = 4
_BOTTLENECK_RATIO = 4
_GATE_RATIO = 16
_FULL_WIDTH_CHANNELS = (64, 256, 384, 512)
_WIDTH_MULTIPLIERS = {"x0_25": 0.25, "x0_5": 0.5, "x0_75": 0.75, "x1_0": 1.0}
_INSTANCE_NORM_POSITIONS: dict[str, tuple[InstanceNormPosition, ...]] = {
    "osnet": (None,) * 6,
    "osnet_ibn": ("output", "output", None, None, None, None),
    "osnet_ain": ("residual", "residual", None, "residual", "residual", None),
}


class OSNetArchitecture(NamedTuple):
    """One member of the OSNet family.

    Attributes:
        variant: "osnet", "osnet_ibn" or "osnet_ain".
        channels: The output channel counts of the stem and of the three stages.
    """

    variant: str
    channels: tuple[int, ...]


OSNET_ARCHITECTURES = {
    f"{variant}_{width_name}": OSNetArchitecture(variant, tuple(int(multiplier * n) for n in _FULL_WIDTH_CHANNELS))
    for variant in _INSTANCE_NORM_POSITIONS
    for width_name, multiplier in _WIDTH_MULTIPLIERS.items()
}


class _ConvNorm(nn.Module):
    def __init__(self, convolution: nn.Conv2d, norm: nn.Module, *, relu: bool) -> None:
        super().__init__()
        self.convolution = convolution
        self.norm = norm
        self.activation = nn.ReLU(inplace=True) if relu else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.activation(self.norm(self.convolution(inputs)))


def _create_pointwise(input_channels: int, output_channels: int, *, relu: bool, batch_norm: bool = True) -> _ConvNorm:
    norm = nn.BatchNorm2d(output_channels) if batch_norm else nn.Identity()
    return _ConvNorm(nn.Conv2d(input_channels, output_channels, 1, bias=False), norm, relu=relu)


class _LiteConvolution(nn.Module):
    """The paper's Lite 3x3: a pointwise convolution followed by a depthwise one."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.pointwise = nn.Conv2d(channels, channels, 1, bias=False)
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(self.depthwise(self.pointwise(inputs))).relu_()


class _AggregationGate(nn.Module):
    """Scales each channel by a weight that is computed from the channel means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze = nn.Conv2d(channels, channels // _GATE_RATIO, 1)
        self.excite = nn.Conv2d(channels // _GATE_RATIO, channels, 1)

    def forward(self, inputs: Tensor) -> Tensor:
        channel_means = functional.adaptive_avg_pool2d(inputs, 1)
        return inputs * self.excite(self.squeeze(channel_means).relu()).sigmoid()


class _OmniScaleBlock(nn.Module):
    """A bottleneck whose residual is the gated sum of streams of 1 to 4 Lite 3x3 layers. The streams share one gate."""

    def __init__(self, input_channels: int, output_channels: int, norm_position: InstanceNormPosition) -> None:
        super().__init__()
        channels = output_channels // _BOTTLENECK_RATIO
        self.norm_position = norm_position
        self.reduce = _create_pointwise(input_channels, channels, relu=True)
        self.streams = nn.ModuleList(
            nn.Sequential(*(_LiteConvolution(channels) for _ in range(depth))) for depth in range(1, _STREAM_COUNT + 1)
        )
        self.gate = _AggregationGate(channels)
        self.expand = _create_pointwise(channels, output_channels, relu=False, batch_norm=norm_position != "residual")
        self.shortcut: nn.Module = nn.Identity()
        if input_channels != output_channels:
            self.shortcut = _create_pointwise(input_channels, output_channels, relu=False)
        self.instance_norm = nn.InstanceNorm2d(output_channels, affine=True) if norm_position else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        reduced = self.reduce(inputs)
        gated_streams = [self.gate(stream(reduced)) for stream in self.streams]
        residual = self.expand(sum(gated_streams[1:], start=gated_streams[0]))
        if self.norm_position == "residual":
            return torch.relu(self.shortcut(inputs) + self.instance_norm(residual))
        return torch.relu(self.instance_norm(self.shortcut(inputs) + residual))


class OSNet(nn.Module):
    """OSNet's convolutional layers, with the part of timm's model interface that `Backbone` uses.

    The fully connected layer that follows them is the projection and the neck of `Encoder`.

    Args:
        name: A key of `OSNET_ARCHITECTURES`.
    """

    pretrained_cfg: ClassVar[dict[str, Any]] = {}

    def __init__(self, name: str) -> None:
        super().__init__()
        variant, channels = OSNET_ARCHITECTURES[name]
        norm_positions = iter(_INSTANCE_NORM_POSITIONS[variant])
        stem_norm = nn.BatchNorm2d(channels[0]) if variant == "osnet" else nn.InstanceNorm2d(channels[0], affine=True)
        self.stem = _ConvNorm(nn.Conv2d(3, channels[0], 7, stride=2, padding=3, bias=False), stem_norm, relu=True)
        self.stages = nn.ModuleList(
            nn.Sequential(
                _OmniScaleBlock(input_channels, output_channels, next(norm_positions)),
                _OmniScaleBlock(output_channels, output_channels, next(norm_positions)),
                _create_pointwise(output_channels, output_channels, relu=True),
            )
            for input_channels, output_channels in pairwise(channels)
        )

    def forward_features(self, images: Tensor) -> Tensor:
        """Map normalized (B, 3, H, W) `images` to feature maps with a stride of 16."""
        feature_maps = functional.max_pool2d(self.stem(images), 3, stride=2, padding=1)
        for stage_index, stage in enumerate(self.stages):
            if stage_index:
                feature_maps = functional.avg_pool2d(feature_maps, 2)
            feature_maps = stage(feature_maps)
        return feature_maps

    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        """Return the patterns by which timm groups the parameters into the stem and the stages."""
        return {"stem": r"^stem", "blocks": r"^stages\.(\d+)"}
