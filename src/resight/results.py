"""The base class of the results that the public API returns."""

import reprlib
from dataclasses import asdict, dataclass, fields
from typing import Any


def _abbreviate_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Result):
        return f"<{type(value).__name__}>"
    if shape := getattr(value, "shape", None):
        return f"<array of shape {shape}>"
    if isinstance(value, list | tuple) and any(not isinstance(item, str | int) for item in value):
        return f"<list of {len(value)}>"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_abbreviate_value(item)}" for key, item in value.items()) + "}"
    return reprlib.Repr(maxstring=60, maxother=60, maxlist=3, maxtuple=3).repr(value)


@dataclass(frozen=True, repr=False)
class Result:
    """A frozen dataclass whose `repr` does not grow with the data. Declare subclasses with `repr=False`."""

    def to_dict(self) -> dict[str, Any]:
        """Return the command's JSON output as a dictionary."""
        return asdict(self)

    def __repr__(self) -> str:
        items = (f"{field.name}={_abbreviate_value(getattr(self, field.name))}" for field in fields(self) if field.repr)
        return f"{type(self).__name__}({', '.join(items)})"
