"""The ASGI application: middleware, pages and routers."""

from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Response
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from resight import limits
from resight.api.inspect_people import summarize_gallery
from resight.errors import InputError
from resight.gallery.store import Gallery
from resight.service.detection_routes import FrameDetector, create_detection_router
from resight.service.documentation import render_documentation
from resight.service.entry_routes import create_entry_router
from resight.service.error_responses import ERROR_RESPONSES, create_error_response
from resight.service.middleware import AccessControlMiddleware, ConcurrencyLimitMiddleware
from resight.service.people_routes import create_people_router
from resight.service.response_models import GalleryResponse

_STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(gallery: Gallery, token: str, detector: FrameDetector | None = None) -> FastAPI:
    """Return the ASGI application for `gallery`. Each /api/ route requires `token` as a bearer token.

    Without a `detector`, people in a full frame can only be selected by hand.
    """
    app = FastAPI(
        title="resight",
        version=version("resight"),
        # FastAPI's documentation pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses=ERROR_RESPONSES,
    )
    # The last middleware added runs first, so only authenticated requests count toward the limit.
    app.add_middleware(ConcurrencyLimitMiddleware, max_requests=limits.MAX_CONCURRENT_REQUESTS)
    app.add_middleware(AccessControlMiddleware, token=token)
    app.exception_handler(InputError)(create_error_response)
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))

    @app.get("/", include_in_schema=False)
    def get_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get("/docs", include_in_schema=False)
    def get_documentation() -> HTMLResponse:
        return HTMLResponse(render_documentation(app.openapi()))

    @app.get("/api/gallery", response_model=GalleryResponse)
    def get_summary() -> Response:
        """Return the gallery's size, cameras and recordings."""
        return JSONResponse(summarize_gallery(gallery=gallery).to_dict() | {"detector": detector is not None})

    app.include_router(create_entry_router(gallery), prefix="/api")
    app.include_router(create_people_router(gallery), prefix="/api")
    app.include_router(create_detection_router(detector), prefix="/api")
    return app
