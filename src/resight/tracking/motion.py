"""Skipping of detection in frames where nothing has moved."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from resight.tracking.detections import Detections, Detector

_THUMBNAIL_WIDTH = 160  # averaging removes sensor and compression noise
_MIN_CHANGE = 12  # in 8-bit levels
_MIN_CHANGED_PIXELS = 4


class MotionGate:
    """Repeats the previous detections until a frame differs from the one that they came from.

    People who stand still therefore keep their boxes, and slow changes accumulate until they are detected.

    Attributes:
        call_count: The number of frames on which the detector has run.
    """

    def __init__(self, detector: Detector) -> None:
        self.call_count = 0
        self._detector = detector
        self._reference: tuple[NDArray, Detections] | None = None

    def __call__(self, image: Image.Image) -> Detections:
        thumbnail = np.asarray(image.reduce(max(1, image.width // _THUMBNAIL_WIDTH)), np.int16)
        if self._reference is not None:
            reference_thumbnail, detections = self._reference
            is_changed = np.abs(thumbnail - reference_thumbnail).max(axis=2) >= _MIN_CHANGE
            if is_changed.sum() < _MIN_CHANGED_PIXELS:
                return detections
        self.call_count += 1
        self._reference = (thumbnail, self._detector(image))
        return self._reference[1]
