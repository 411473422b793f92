"""The base class of all configuration groups."""

from pydantic import BaseModel, ConfigDict


class BaseConfig(BaseModel):
    """An immutable, validated group of settings. docs/settings.md describes every key.

    A field's key is public and is stored in model cards. Where the key differs from the field name, it is the field's
    `alias`: constructors and `model_dump` use keys, whereas attributes and `model_copy` use field names.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )
