"""The plan file of `lifelong`."""

from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from resight.config.base import BaseConfig
from resight.errors import DataError, format_suggestion
from resight.files import read_toml


class DatasetConfig(BaseConfig):
    """A data set of a plan. If `data` is a list, the first path that exists is used: archive names vary."""

    data: str | list[str]
    name: str | None = None


class SiteConfig(DatasetConfig):
    """A site to train on. Omitted keys take the values at the top level of the plan."""

    identities: PositiveInt | None = None  # train on the first N identities
    supervised: bool | None = None
    minutes: PositiveFloat | None = None
    set: dict[str, Any] = Field(default_factory=dict)


class LifelongPlan(BaseConfig):
    """The sites to train on, in order, and the data sets that are only evaluated."""

    sites: list[SiteConfig] = Field(min_length=1)
    unseen: list[DatasetConfig] = Field(default_factory=list)
    recipe: str | None = None
    supervised: bool = False
    minutes: PositiveFloat | None = None
    split_seed: int = Field(default=0, ge=0)
    set: dict[str, Any] = Field(default_factory=dict)


def read_plan(path: Path) -> LifelongPlan:
    """Read and validate the plan at `path`.

    Raises:
        DataError: The file is not valid TOML, or has an unknown key or an invalid value.
    """
    try:
        return LifelongPlan(**read_toml(path))
    except ValidationError as error:
        # A misspelled key also causes a "missing" error, which is the less useful of the two.
        details = max(error.errors(), key=lambda item: item["type"] == "extra_forbidden")
        location = " ".join(f"number {part + 1}" if isinstance(part, int) else part for part in details["loc"])
        valid_keys = [*LifelongPlan.model_fields, *SiteConfig.model_fields]
        hint = format_suggestion(str(details["loc"][-1]), valid_keys) if details["type"] == "extra_forbidden" else ""
        raise DataError(
            f"{path}: {location}: {details['msg']}{hint or '.'} A plan has a [[sites]] table for each site, with the "
            f"keys {', '.join(SiteConfig.model_fields)}; its top-level keys are {', '.join(LifelongPlan.model_fields)}"
        ) from error
