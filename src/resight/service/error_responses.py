"""The translation of errors to HTTP responses, and the description of each error status."""

from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from pydantic import Field

from resight import limits
from resight.errors import InputError, Parameter, StorageError
from resight.gallery.errors import NotFoundError, is_disk_full
from resight.service.response_models import ResponseModel

_CAUSES_BY_STATUS = {
    HTTPStatus.BAD_REQUEST: "The multipart body is malformed.",
    HTTPStatus.UNAUTHORIZED: "The token is missing or wrong.",
    HTTPStatus.FORBIDDEN: "The request comes from another site's page.",
    HTTPStatus.NOT_FOUND: "The route, person, track or thumbnail does not exist.",
    HTTPStatus.METHOD_NOT_ALLOWED: "The route has another method.",
    HTTPStatus.LENGTH_REQUIRED: "The body has no `Content-Length`.",
    HTTPStatus.CONTENT_TOO_LARGE: f"The body exceeds {limits.MAX_UPLOAD_BYTES:,} bytes.",
    HTTPStatus.UNPROCESSABLE_CONTENT: (
        f"A field is invalid or unknown, an image is unreadable or exceeds {limits.MAX_UPLOAD_PIXELS:,} pixels, "
        f"or there are more than {limits.MAX_UPLOAD_IMAGES} images."
    ),
    HTTPStatus.INTERNAL_SERVER_ERROR: "The gallery cannot be read or written, or there is not enough memory.",
    HTTPStatus.NOT_IMPLEMENTED: "`POST /api/detect` was called on a server that has no detector.",
    HTTPStatus.SERVICE_UNAVAILABLE: f"{limits.MAX_CONCURRENT_REQUESTS} API requests are already in progress.",
    HTTPStatus.INSUFFICIENT_STORAGE: "The disk is full.",
}


class ErrorResponse(ResponseModel):
    """The body of each error response."""

    detail: str | list[dict[str, Any]] = Field(
        description="The cause and the remedy. If fields do not fit the schema, a list with `loc` and `msg` for each."
    )
    detail_parts: list[str | dict[str, str]] = Field(
        default=[],
        description='`detail` in parts, with each field name as `{"field": NAME}`, for a client to substitute labels.',
    )


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status.value: {"model": ErrorResponse, "description": cause} for status, cause in _CAUSES_BY_STATUS.items()
}


def _select_status(error: InputError) -> HTTPStatus:
    if isinstance(error, NotFoundError):
        return HTTPStatus.NOT_FOUND
    if not isinstance(error, StorageError):
        return HTTPStatus.UNPROCESSABLE_CONTENT
    return HTTPStatus.INSUFFICIENT_STORAGE if is_disk_full(error) else HTTPStatus.INTERNAL_SERVER_ERROR


def create_error_response(request: Request, error: InputError) -> JSONResponse:
    """Render `error`. Its message names Python parameters, which the request fields are named after."""
    parts = [{"field": part.name} if isinstance(part, Parameter) else part for part in error.message_parts]
    return JSONResponse({"detail": str(error), "detail_parts": parts}, _select_status(error))
