"""The demo's videos, and a detector for their drawn figures, which a trained detector would not recognize."""

from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from resight.data.synthetic.appearance import sample_appearance
from resight.data.synthetic.cameras import sample_cameras
from resight.data.synthetic.scenes import FRAME_RATE, render_frames
from resight.tracking.detections import Detections, Detector
from resight.video.encoding import write_mp4

_SITE_CAMERA_COUNT = 4  # with the seed 0, these are the cameras of the demo's crops
_VIDEO_COUNT = 3
_MIN_FOREGROUND_CHANGE = 30
_MIN_COLUMN_PIXELS = 8
_MIN_ROW_PIXELS = 4
_MIN_FIGURE_WIDTH = 12
_BOX_PADDING = np.array([-10, -4, 10, 4])


def _find_foreground(image: Image.Image, backgrounds: list[NDArray]) -> Detections:
    """Return a box for each run of columns that differ from the most similar background."""
    masks = (np.abs(image - background).max(axis=2) > _MIN_FOREGROUND_CHANGE for background in backgrounds)
    is_foreground = min(masks, key=np.count_nonzero)
    corners = []
    for (columns,) in ndimage.find_objects(ndimage.label(is_foreground.sum(axis=0) >= _MIN_COLUMN_PIXELS)[0]):
        rows = np.flatnonzero(is_foreground[:, columns].sum(axis=1) >= _MIN_ROW_PIXELS)
        if columns.stop - columns.start >= _MIN_FIGURE_WIDTH and len(rows):
            corners.append((columns.start, rows[0], columns.stop, rows[-1]))
    return Detections(np.reshape(corners, (-1, 4)) + _BOX_PADDING, np.ones(len(corners))).remove_duplicates(image.size)


def write_synthetic_videos(directory: Path, person_count: int) -> tuple[list[Path], Detector]:
    """Write one video for each of three cameras unless it exists, and return them with a background subtractor."""
    rng = np.random.default_rng(0)
    cameras = sample_cameras(_SITE_CAMERA_COUNT, rng)[:_VIDEO_COUNT]
    appearances = [sample_appearance(rng) for _ in range(person_count)]
    paths = []
    backgrounds = []
    for camera_index, camera in enumerate(cameras):
        paths.append(directory / f"camera-{camera_index + 1}.mp4")
        frames = render_frames(camera, camera_index, appearances)
        first_frame = next(frames)
        backgrounds.append(np.asarray(first_frame, np.int16))
        if not paths[-1].exists():
            timed_frames = ((index / FRAME_RATE, frame) for index, frame in enumerate(chain([first_frame], frames)))
            write_mp4(paths[-1], timed_frames, FRAME_RATE)
    return paths, lambda image: _find_foreground(image, backgrounds)
