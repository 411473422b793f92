"""Rendering the HTML templates. A report is a single file that loads no external resource."""

import base64
import json
import math
from collections.abc import Iterator
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from resight.report.text import format_duration


def render_template(template_name: str, **context: Any) -> str:
    """Render a file from the templates directory with the variables in `context`, which are HTML-escaped."""
    environment = Environment(
        loader=PackageLoader("resight.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(duration=format_duration, number=_format_number, flatten=_flatten_settings)
    return environment.get_template(template_name).render(context)


def encode_data_url(image_bytes: bytes, image_format: str = "png") -> str:
    """Return a `data:` URL that embeds an encoded image."""
    return f"data:image/{image_format};base64,{base64.b64encode(image_bytes).decode('ascii')}"


def _format_number(value: float | None, format_spec: str = ",") -> str:
    return "n/a" if value is None or math.isnan(value) else format(value, format_spec)


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield nested settings as dotted keys and formatted values, in the syntax of setting overrides."""
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            yield f"{prefix}{key}", text
