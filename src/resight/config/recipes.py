"""The named recipes, and the resolution of a name or file plus overrides into a validated Recipe."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from resight.config.labeling import PAPER_LABELING_CONFIG
from resight.config.training import Recipe
from resight.errors import DataError, InputError, Parameter, ParameterError, format_suggestion
from resight.files import read_toml

# Dotted keys ({"schedule.epochs": 3}), nested mappings, or assignments (["schedule.epochs=3"]).
type Overrides = Mapping[str, Any] | Iterable[str]

_PAPER_OVERRIDES: dict[str, Any] = {
    **PAPER_LABELING_CONFIG.model_dump(),
    "network.backbone": "resnet50.tv_in1k",
    "network.height": 256,
    "network.width": 128,
    "network.stripes": 1,
    "schedule": {"shape": "milestones", "stretch": 1},
    "optimizer": {"frozen_stages": 0, "precision": "float32", "calibrate": False},
    "augment": {"shift": 10, "erase": 0.5},
    "vetting": {"passes": 0, "time_weight": 0},
    "validation.holdout": 0,
    "retention": {"branches": False, "transfer": 0.1, "ignore_cameras": False, "sites": "latest", "fusion": 0.5},
}
_MGH_OVERRIDES = {
    "network.last_stage": "stride1",
    "schedule": {"epochs": 50, "steps": 400, "milestones": (20, 40)},
    "optimizer": {"name": "adam", "rate": 3.5e-4, "bias_factor": 2},
    "batches.sampler": "proxies",
    "losses": {
        "intra": 1,
        "proxy_memory": 0.2,
        "smooth_ap": 0.3125,
        "batch": 0,
        "bridge": False,
        "temperature": 0.07,
        "target_temperature": 0.07,
        "reduction": "cameras",
        "instance_memory": 1,
        "frozen_inter": True,
        "list_length": 1000,
        "list_positives": 256,
        "plain_epochs": 5,
    },
}
_DKP_OVERRIDES = {
    "network": {"power": 3, "projection": 2048, "neck": False},
    "schedule": {"epochs": 80, "later_epochs": 60, "warmup_epochs": 10, "milestones": (30,)},
    "optimizer": {"name": "sgd", "rate": 0.008, "weight_decay": 1e-4},
    "batches": {"groups": 32, "sampler": "identities"},
    "augment.erase_area": 0.4,
    "supervised": {"triplet": 1.5, "temperature": 0, "spread": "convolution", "first_rows": "random"},
}
_BEST_OVERRIDES = {
    "network": {
        "backbone": "resnet50.tv_in1k",
        "height": 256,
        "width": 128,
        "stripes": 2,
        "last_stage": "stride1",
    },
    "schedule": {"epochs": 30, "warmup_steps": 200},
    "optimizer": {"matrix_rate": 0.004, "rate": 7e-4, "frozen_stages": 0},
    "batches.groups": 16,
    "augment.shift": 10,
}
_HIGH_RESOLUTION_OVERRIDES = {"network": {"height": 192, "width": 96}, "augment": {"shift": 6, "erase": 0.5}}
_HIGH_RESOLUTION_THRESHOLD = 0.1  # seconds of the time budget per crop
# `fast` from a checkpoint that was trained on people, whose generality a small site would otherwise overwrite.
FINE_TUNING_OVERRIDES = {
    "optimizer.matrix_rate": 0.003,
    "optimizer.rate": 7e-4,
    "optimizer.frozen_stages": 2,
}
RECIPE_NAMES = ("fast", "best", "paper")


def flatten_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return `overrides` by dotted key. The right side of an assignment is a TOML value if it parses as one."""
    values: dict[str, Any] = {}
    if isinstance(overrides, Mapping):
        for key, value in overrides.items():
            if isinstance(value, Mapping):
                values |= {f"{key}.{subkey}": item for subkey, item in flatten_overrides(value).items()}
            else:
                values[str(key)] = value
        return values
    for assignment in [overrides] if isinstance(overrides, str) else overrides:
        key, separator, text = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise ParameterError("settings", assignment, expected="KEY=VALUE, as in schedule.epochs=3")
        try:
            values[key.lower()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.lower()] = text
    return values


def _apply_overrides(recipe: Recipe, overrides: Overrides, origin: str | Path | Parameter) -> Recipe:
    """Return a validated copy of `recipe` with `overrides`. `origin` names their source in error messages."""
    values = recipe.model_dump()
    valid_keys = list(flatten_overrides(values))
    for key, value in flatten_overrides(overrides).items():
        if key not in valid_keys:
            similar_keys = [name for name in valid_keys if key in name.split(".")]
            similar_keys = similar_keys or difflib.get_close_matches(key, valid_keys)
            if similar_keys:
                hint = f"did you mean {' or '.join(similar_keys)}?"
            else:
                hint = f"the groups are {', '.join(values)}"
            raise InputError(t"{origin}: there is no setting '{key}'; {hint}")
        group, _, name = key.rpartition(".")
        group_values = values[group] if group else values
        group_values[name] = value
    try:
        return Recipe(**values)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"]))
        raise InputError(t"{origin}: {key} is {details['input']!r}. {details['msg']}") from error


def select_resolution_overrides(overrides: Overrides, seconds_per_crop: float) -> dict[str, Any]:
    """Return the overrides of `fast` for a new network, with a higher input resolution if the time budget allows.

    More passes soon stop improving that network, whereas more pixels do. Any `network` override disables this.
    """
    values = flatten_overrides(overrides)
    has_network_override = any(key.startswith("network.") for key in values)
    if seconds_per_crop < _HIGH_RESOLUTION_THRESHOLD or has_network_override:
        return values
    return flatten_overrides(_HIGH_RESOLUTION_OVERRIDES) | values


def _build_named_recipe(name: str, supervised: bool) -> Recipe:
    match name:
        case "best":
            return _apply_overrides(Recipe(), _BEST_OVERRIDES, name)
        case "paper":
            shared_recipe = _apply_overrides(Recipe(), _PAPER_OVERRIDES, name)
            return _apply_overrides(shared_recipe, _DKP_OVERRIDES if supervised else _MGH_OVERRIDES, name)
    return Recipe()


def _read_recipe_file(path: Path, supervised: bool) -> Recipe:
    values = read_toml(path)
    base_name = str(values.pop("base", "fast")).lower()
    if base_name not in RECIPE_NAMES:
        raise DataError(f"{path}: base is {base_name!r}; choose one of {', '.join(RECIPE_NAMES)}")
    return _apply_overrides(_build_named_recipe(base_name, supervised), values, path)


def resolve_recipe(recipe: str | Path | Recipe, overrides: Overrides = (), *, supervised: bool = False) -> Recipe:
    """Return `recipe` with `overrides` applied.

    Args:
        recipe: One of `RECIPE_NAMES`, a Recipe, or a TOML file, which starts from its `base` (by default `fast`).
        overrides: The caller's `settings`.
        supervised: Whether `paper` means DKP rather than MGH.

    Raises:
        InputError: The recipe or a key is unknown, or a value is out of range.
    """
    if isinstance(recipe, Recipe):
        base_recipe = recipe
    elif isinstance(recipe, str) and recipe.lower() in RECIPE_NAMES:
        base_recipe = _build_named_recipe(recipe.lower(), supervised)
    elif Path(recipe).is_file():
        base_recipe = _read_recipe_file(Path(recipe), supervised)
    else:
        hint = format_suggestion(str(recipe), RECIPE_NAMES).removeprefix("; ")
        raise ParameterError("recipe", str(recipe), expected=f"{', '.join(RECIPE_NAMES)} or a TOML file", hint=hint)
    return _apply_overrides(base_recipe, overrides, Parameter("settings"))
