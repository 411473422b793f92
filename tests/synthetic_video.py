"""Synthetic video with known pixel values: colored rectangles that move across a gray frame."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from resight.tracking.detections import Detections

TRACK_COLORS = {1: (220, 30, 30), 2: (30, 30, 220), 3: (30, 200, 30), 4: (220, 30, 30)}  # 1 and 4 are one identity
TRACK_FRAME_RANGES = {1: (1, 12), 2: (1, 30), 3: (8, 30), 4: (20, 30)}
FRAME_COUNT = 30
FRAME_RATE = 10


def generate_boxes():
    """Return MOT rows, with 1-based frames and pixels."""
    return [
        (frame_number, track_id, 2 * frame_number + 1, 48 * ((track_id - 1) % 3) + 5, 16, 32)
        for track_id, (first_frame, last_frame) in TRACK_FRAME_RANGES.items()
        for frame_number in range(first_frame, last_frame + 1)
    ]


def render_frame(frame_number, background=128):
    image = np.full((144, 96, 3), background, np.uint8)
    for box_frame_number, track_id, left, top, width, height in generate_boxes():
        if box_frame_number == frame_number:
            image[top - 1 : top - 1 + height, left - 1 : left - 1 + width] = TRACK_COLORS[track_id]
    return Image.fromarray(image)


def detect_rectangles(image):
    """A detector for these frames."""
    corners = []
    for color in dict.fromkeys(TRACK_COLORS.values()):
        mask = np.abs(np.asarray(image, int) - color).max(axis=2) < 60
        if mask.any():
            corners.append(Image.fromarray(mask).getbbox())
    return Detections(np.reshape(corners, (-1, 4)), np.ones(len(corners)))


def write_tracks(path, rows=None):
    path.write_text("".join(",".join(map(str, row)) + ",1,-1,-1,-1\n" for row in rows or generate_boxes()))
    return path


def write_sequence(directory, background=128):
    (directory / "img1").mkdir(parents=True)
    (directory / "seqinfo.ini").write_text(f"[Sequence]\nimDir=img1\nframeRate={FRAME_RATE}\n")
    for frame_number in range(1, FRAME_COUNT + 1):
        render_frame(frame_number, background).save(directory / "img1" / f"{frame_number:06d}.png")
    return directory


def write_video(path, timestamps_ms=None):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": "10"}, width=96, height=144)
        stream.codec_context.time_base = Fraction(1, 1000)
        for frame_number, timestamp in enumerate(timestamps_ms or range(0, 100 * FRAME_COUNT, 100), 1):
            frame = av.VideoFrame.from_image(render_frame(frame_number))
            frame.pts = timestamp
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
