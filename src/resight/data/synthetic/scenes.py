"""Frames of synthetic people who walk through each camera in turn."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from resight.data.synthetic.appearance import Appearance
from resight.data.synthetic.cameras import Camera
from resight.data.synthetic.figure import Canvas, draw_person

FRAME_RATE = 6
_CROSSING_SECONDS = 7.0
_ARRIVAL_INTERVAL_SECONDS = 2.5
_TRANSITION_SECONDS = 9.0  # from entering one camera to entering the next
_MARGIN_PIXELS = 40


def render_frames(camera: Camera, camera_index: int, appearances: list[Appearance]) -> Iterator[Image.Image]:
    """Yield the frames of the camera at `camera_index` on the route. The first frame has no people."""
    entry_times = 1 + _TRANSITION_SECONDS * camera_index + _ARRIVAL_INTERVAL_SECONDS * np.arange(len(appearances))
    width, height = camera.background.size
    for time in np.arange(0, entry_times[-1] + _CROSSING_SECONDS, 1 / FRAME_RATE):
        image = camera.background.copy()
        for person_index, (appearance, entry_time) in enumerate(zip(appearances, entry_times, strict=True)):
            progress = (time - entry_time) / _CROSSING_SECONDS
            if 0 <= progress <= 1:
                origin = (
                    _MARGIN_PIXELS + progress * (width - 2 * _MARGIN_PIXELS),
                    height * 0.6 + person_index % 3 * 12,
                )
                canvas = Canvas(ImageDraw.Draw(image), origin, (appearance.width_scale, 1))
                draw_person(canvas, appearance, camera.viewpoint, gait_phase=np.sin(5 * time + person_index))
        yield Image.fromarray((np.asarray(image) * camera.channel_gains).clip(0, 255).astype(np.uint8))
