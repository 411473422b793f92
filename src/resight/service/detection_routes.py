"""The route that finds people in full frames."""

from collections.abc import Callable
from functools import cache
from http import HTTPStatus
from pathlib import Path
from threading import Lock
from typing import Annotated, Any

from fastapi import APIRouter, File, HTTPException, Response
from fastapi.responses import JSONResponse
from PIL import Image

from resight.backends.device import DeviceLike
from resight.data.images import open_image
from resight.service.request_models import FrameForm
from resight.service.response_models import DetectResponse
from resight.tracking import DEFAULT_DETECTOR
from resight.tracking.detector import is_default_detector_available, load_detector

type FrameDetector = Callable[[Image.Image], list[dict[str, Any]]]  # returns the `box` and `score` of each person


def create_frame_detector(detector: str | Path | None, device: DeviceLike) -> FrameDetector | None:
    """Load `detector` now or, if it is None and the default one has been downloaded, that one on first use."""
    if detector is None and not is_default_detector_available():
        return None
    get_detector = cache(lambda: load_detector(detector or DEFAULT_DETECTOR, device))
    if detector is not None:
        get_detector()
    lock = Lock()  # one frame already uses all cores

    def detect_boxes(image: Image.Image) -> list[dict[str, Any]]:
        with lock:
            corners, scores = get_detector()(image)
        return [{"box": box, "score": score} for box, score in zip(corners.tolist(), scores.tolist(), strict=True)]

    return detect_boxes


def create_detection_router(detector: FrameDetector | None) -> APIRouter:
    """Return the detection route, which responds with status 501 if `detector` is None."""
    router = APIRouter()

    @router.post("/detect", response_model=DetectResponse)
    def detect_people(form: Annotated[FrameForm, File()]) -> Response:
        """Find the people in full frames. To search for one, send the crop of its box to `POST /api/search`."""
        if detector is None:
            raise HTTPException(HTTPStatus.NOT_IMPLEMENTED, "the server has no detector; restart it with one")
        return JSONResponse({"detections": [detector(open_image(upload)) for upload in form.read_uploads()]})

    return router
