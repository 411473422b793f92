"""Any timm network, or OSNet, as a backbone from images to one feature map."""

import json
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from resight.config.network import NetworkConfig
from resight.errors import InputError, Parameter, summarize_error
from resight.models.osnet import OSNET_ARCHITECTURES, OSNet

_COARSE_REDUCTION_THRESHOLD = 32  # from this total stride on, a crop's feature map has too few positions


def resolve_backbone(config: NetworkConfig) -> NetworkConfig:
    """Return `config` with a backbone that is given as a file split into its architecture and its weights.

    The architecture is the file's stem, or else is read from a config.json in the same directory.

    Raises:
        InputError: The backbone is neither a timm name nor a file of an identifiable architecture.
    """
    weights_path = Path(config.backbone)
    if not weights_path.is_file():
        if timm.is_model(config.backbone) or config.backbone in OSNET_ARCHITECTURES:
            return config
        raise InputError(
            f"the setting network.backbone, '{weights_path}', is neither a timm name nor a file; try resnet18.tv_in1k"
        )
    architecture = weights_path.stem
    hub_config_path = weights_path.with_name("config.json")
    if not timm.is_model(architecture) and hub_config_path.is_file():
        architecture = json.loads(hub_config_path.read_bytes()).get("architecture", architecture)
    if not timm.is_model(architecture):
        raise InputError(
            f"{weights_path}: the file name does not identify the architecture; "
            f"use the settings network.backbone=TIMM_NAME and network.weights={weights_path}"
        )
    return config.model_copy(update={"backbone": architecture, "weights": str(weights_path)})


def _strip_unregistered_tag(model_name: str) -> str:
    """Return `model_name` without its pretrained tag if timm does not list that tag."""
    try:
        timm.models.get_pretrained_cfg(model_name)
    except RuntimeError:
        return timm.models.split_model_name_tag(model_name)[0]
    return model_name


def _build_file_options(weights_path: str, pretrained_config: Any) -> dict[str, Any]:
    """Return the arguments of `timm.create_model` that load `weights_path` strictly."""
    state = timm.models.load_state_dict(weights_path, weights_only=True)
    classifier_name = pretrained_config.classifier
    if isinstance(classifier_name, tuple):
        classifier_name = classifier_name[0]
    # timm ignores missing tensors unless the network's classifier has the same size as the file's.
    class_count = len(state.get(f"{classifier_name}.weight", ()))
    overlay = {"state_dict": state, "num_classes": class_count, "custom_load": False}
    return {"num_classes": class_count, "pretrained_cfg_overlay": overlay}


def _create_network(config: NetworkConfig, pretrained: bool) -> Any:
    load_weights = pretrained and config.weights != "random"
    if config.backbone in OSNET_ARCHITECTURES:
        if load_weights:
            raise InputError(
                t"{config.backbone} does not load the setting network.weights; give its checkpoint as "
                t"{Parameter('parent')}, or use the setting network.weights=random"
            )
        return OSNet(config.backbone)
    is_from_file = load_weights and config.weights != "pretrained"
    if is_from_file and not Path(config.weights).is_file():
        raise InputError(f"the setting network.weights is invalid: there is no file {config.weights}; correct the path")
    # A stored model includes its weights, so it must load even if its pretrained tag is no longer registered.
    model_name = config.backbone if pretrained else _strip_unregistered_tag(config.backbone)
    options: dict[str, Any] = {"pretrained": load_weights}
    try:
        pretrained_config = timm.models.get_pretrained_cfg(model_name) or timm.models.PretrainedCfg()
        if pretrained_config.fixed_input_size:
            options["img_size"] = (config.height, config.width)
        if is_from_file:
            options |= _build_file_options(config.weights, pretrained_config)
        elif pretrained_config.hf_hub_id:
            # Without an explicit file, timm queries the hub on every call.
            cached_path = try_to_load_from_cache(pretrained_config.hf_hub_id, "model.safetensors")
            if isinstance(cached_path, str):
                options["pretrained_cfg_overlay"] = {"file": cached_path, "custom_load": False}
        return timm.create_model(model_name, **options)
    except Exception as error:  # the hub client, the unpickler and torch share no exception class
        raise InputError(
            f"cannot load the {config.weights} weights of {config.backbone} ({summarize_error(error)}); check the name "
            "and the connection, or give a complete weights file with the setting network.weights=FILE"
        ) from error


def _remove_stride(stage: nn.Module) -> None:
    for layer in stage.modules():
        if isinstance(layer, nn.Conv2d):
            layer.stride = (1, 1)
        elif isinstance(layer, nn.AvgPool2d):  # some shortcuts downsample by pooling
            layer.kernel_size = (1, 1)
            layer.stride = (1, 1)
            layer.padding = 0


class Backbone(nn.Module):
    """A timm network without its classifier and without the stages after the output stage.

    Args:
        config: The architecture and the input size.
        pretrained: Whether to load `config.weights`.

    Attributes:
        network: The timm network or the OSNet.
        output_stage: Index of the stage whose output is returned, or None if the network has no stage interface.
        channels: Channel count of the feature map.
        height: Height of the feature map.
        width: Width of the feature map.

    Raises:
        InputError: The weights cannot be loaded, or the network does not accept the input size.
    """

    def __init__(self, config: NetworkConfig, *, pretrained: bool) -> None:
        super().__init__()
        self.network = _create_network(config, pretrained)
        self.output_stage: int | None = None
        try:
            self._truncate_network(config)
            with torch.no_grad():
                feature_maps = self.eval()(torch.zeros(1, 3, config.height, config.width))
            _, self.channels, self.height, self.width = feature_maps.shape
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{config.backbone} does not run on {config.height} x {config.width} crops ({error}); "
                "try the setting network.last_stage=keep, or another network.height and network.width"
            ) from error

    def _truncate_network(self, config: NetworkConfig) -> None:
        if isinstance(self.network, OSNet):  # it has no classifier and no coarse stage
            return
        self.network.reset_classifier(0)
        stages = getattr(self.network, "feature_info", [])
        if hasattr(self.network, "forward_intermediates"):
            coarse_count = sum(stage["reduction"] >= _COARSE_REDUCTION_THRESHOLD for stage in stages)
            dropped_count = coarse_count if config.last_stage == "drop" else 0
            self.output_stage = self.network.prune_intermediate_layers([-1 - dropped_count])[0]
        if config.last_stage == "stride1" and stages and stages[-1]["reduction"] >= _COARSE_REDUCTION_THRESHOLD:
            _remove_stride(self.network.get_submodule(stages[-1]["module"]))

    def restore_pruned_layers(self, config: NetworkConfig) -> None:
        """Replace `network` by a complete, randomly initialized one. The output stage is unchanged."""
        self.network = _create_network(config, pretrained=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map normalized (B, 3, H, W) `images` to (B, channels, height, width) feature maps."""
        if self.output_stage is None:
            return self.network.forward_features(images)
        stage_indices = [self.output_stage]
        return self.network.forward_intermediates(images, stage_indices, stop_early=True, intermediates_only=True)[0]

    def freeze(self, stage_count: int) -> None:
        """Disable gradients in the first `stage_count` stages, counting the stem. Running statistics still update."""
        parameter_groups = timm.models.group_parameters(self.network, self.network.group_matcher(coarse=True), True)
        for stage in sorted(parameter_groups)[: min(stage_count, len(parameter_groups) - 1)]:
            for parameter in parameter_groups[stage]:
                parameter.requires_grad_(False)
