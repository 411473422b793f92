"""The page at /docs, which is rendered from the OpenAPI schema."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from resight.report.page import render_template

type Schema = dict[str, Any]

_TYPE_NAMES = {"application/octet-stream": "file", "application/json": "JSON string"}  # by content media type


class FieldDescription(NamedTuple):
    """One row of a table of fields. `constraint` is "required", "default VALUE" or ""."""

    name: str
    type_name: Markup
    constraint: str
    description: str


def _format_code_spans(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _get_component_name(schema: Schema) -> str:
    return schema["$ref"].rpartition("/")[2]


def _format_type(schema: Schema) -> Markup:
    if "$ref" in schema:
        return Markup('<a href="#{0}">{0}</a>').format(_get_component_name(schema))
    if "anyOf" in schema:
        return Markup(" or ").join(map(_format_type, schema["anyOf"]))
    if "enum" in schema:
        return Markup(", ").join(map(json.dumps, schema["enum"]))
    if "items" in schema:
        return Markup("[{}]").format(_format_type(schema["items"]))
    return escape(_TYPE_NAMES.get(schema.get("contentMediaType", ""), schema["type"]))


def _describe_field(name: str, schema: Schema, *, is_required: bool) -> FieldDescription:
    constraint = "required" if is_required else ""
    if schema.get("default") not in (None, "", []):
        constraint = f"default {json.dumps(schema['default'])}"
    return FieldDescription(name, _format_type(schema), constraint, schema["description"])


def _describe_properties(schema: Schema, *, is_request: bool = False) -> list[FieldDescription]:
    required_names = schema.get("required", ()) if is_request else ()
    return [
        _describe_field(name, field, is_required=name in required_names) for name, field in schema["properties"].items()
    ]


def _describe_tables(operation: Schema, components: Schema) -> Iterator[tuple[str, list[FieldDescription]]]:
    """Yield the caption and the fields of each part of the request and the response."""
    for location in ("path", "query"):
        parameters = [parameter for parameter in operation.get("parameters", ()) if parameter["in"] == location]
        if parameters:
            fields = [
                _describe_field(item["name"], item["schema"], is_required=item["required"]) for item in parameters
            ]
            yield f"{location.capitalize()} parameters", fields
    for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
        schema = components[_get_component_name(body["schema"])]
        yield f"Request: {media_type}", _describe_properties(schema, is_request=True)
    for media_type, body in operation["responses"]["200"]["content"].items():
        fields = _describe_properties(components[_get_component_name(body["schema"])]) if "schema" in body else []
        yield f"Response: {media_type}", fields


def render_documentation(openapi: Schema) -> str:
    """Return an HTML page with the routes, the nested objects and the error statuses of the schema `openapi`."""
    components = openapi["components"]["schemas"]
    operations = {
        f"{method.upper()} {path}": operation
        for path, methods in openapi["paths"].items()
        for method, operation in methods.items()
    }
    nested_names = sorted(set(re.findall(r'"#/components/schemas/(\w+)"', json.dumps(components))))
    return render_template(
        "api.html",
        version=openapi["info"]["version"],
        routes=[
            (name, operation["description"], list(_describe_tables(operation, components)))
            for name, operation in operations.items()
        ],
        objects=[
            (name, components[name]["description"], _describe_properties(components[name])) for name in nested_names
        ],
        errors={
            status: response["description"]
            for operation in operations.values()
            for status, response in operation["responses"].items()
            if status != "200"
        },
        error_fields=_describe_properties(components["ErrorResponse"]),
        format_code_spans=_format_code_spans,
    )
