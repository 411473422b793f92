"""Access control, request size limits and security headers."""

import secrets
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from resight import limits

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # the thumbnail of a deleted entry must not stay in a browser's cache
}


def _is_api_request(scope: Scope) -> bool:
    return scope["type"] == "http" and scope["path"].startswith("/api/")


def _create_rejection(status: HTTPStatus, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, status)


class ConcurrencyLimitMiddleware:
    """Responds with status 503 to an /api/ request while `max_requests` others are in progress.

    Uvicorn's `limit_concurrency` also counts idle connections, which anyone can open without the token.
    """

    def __init__(self, app: ASGIApp, max_requests: int) -> None:
        self.app = app
        self.max_requests = max_requests
        self.request_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not _is_api_request(scope):
            await self.app(scope, receive, send)
            return
        if self.request_count >= self.max_requests:
            detail = f"the limit is {self.max_requests} concurrent requests; retry later"
            await _create_rejection(HTTPStatus.SERVICE_UNAVAILABLE, detail)(scope, receive, send)
            return
        self.request_count += 1
        try:
            await self.app(scope, receive, send)
        finally:
            self.request_count -= 1


class AccessControlMiddleware:
    """Rejects cross-site, unauthenticated and oversized requests, and adds security headers to each response.

    Args:
        app: The wrapped application.
        token: The bearer token that /api/ routes require. It also defeats DNS rebinding, so any Host is accepted.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app = app
        self.token = token

    def _validate_request(self, scope: Scope) -> JSONResponse | None:
        """Return the error response for a rejected request, or None."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        is_api_route = _is_api_request(scope)
        is_cross_origin = headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}")
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("same-origin", "none")
        if is_cross_origin or (is_api_route and is_cross_site):
            return _create_rejection(HTTPStatus.FORBIDDEN, "cross-origin requests are not allowed")
        authorization = headers.get("authorization", "").encode("latin-1")
        if is_api_route and not secrets.compare_digest(authorization, f"Bearer {self.token}".encode()):
            return _create_rejection(HTTPStatus.UNAUTHORIZED, "send the token in a header: Authorization: Bearer TOKEN")
        if "transfer-encoding" in headers:
            return _create_rejection(HTTPStatus.LENGTH_REQUIRED, "send a Content-Length header")
        if int(headers.get("content-length", 0)) > limits.MAX_UPLOAD_BYTES:
            detail = f"the limit for a request is {limits.MAX_UPLOAD_BYTES:,} bytes; send fewer or smaller images"
            return _create_rejection(HTTPStatus.CONTENT_TOO_LARGE, detail)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        rejection = self._validate_request(scope) if scope["type"] == "http" else None
        handler = self.app if rejection is None else rejection
        await handler(scope, receive, send_with_headers)
