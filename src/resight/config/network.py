"""The network's architecture, which is stored in the model card."""

from typing import Literal

from pydantic import Field

from resight.config.base import BaseConfig


class NetworkConfig(BaseConfig):
    """The `network` settings.

    A new field needs a default that reproduces the previous behavior and never changes: stored models omit the field,
    and `model_id` covers it only where it differs from that default.

    Attributes:
        backbone: A timm model name, an OSNet name such as osnet_x0_25, or a weights file that is named after its
            architecture.
        weights: The backbone's initial weights: "pretrained", "random" or a file.
        last_stage: Whether the stages with a total stride of 32 or more are dropped or kept, or the last runs at
            stride 1.
        height: Input height in pixels.
        width: Input width in pixels.
        resize: The interpolation that resizes a crop to the input size. It is inherited from a checkpoint, and is not
            a key of `settings`.
        stripes: Number of horizontal stripes that are pooled separately, which keeps upper and lower body distinct.
        gem_p: Exponent of generalized-mean pooling; 1 is average pooling.
        projection: Output width of a linear layer after pooling; 0 for no layer.
        neck: Whether the embedding is batch-normalized (BNNeck).
    """

    backbone: str = "resnet18.tv_in1k"
    weights: str = "pretrained"
    last_stage: Literal["drop", "stride1", "keep"] = "drop"
    height: int = Field(default=128, ge=16, le=1024)
    width: int = Field(default=64, ge=16, le=1024)
    # Omitted at its default, so that format-1 readers, which reject unknown keys, can load the model.
    resize: Literal["bicubic", "bilinear"] = Field(default="bicubic", exclude_if=lambda value: value == "bicubic")
    stripes: int = Field(default=4, ge=1, le=32)
    gem_p: float = Field(default=1.0, ge=1, le=10, alias="power")
    projection: int = Field(default=0, ge=0, le=8192)
    neck: bool = True
