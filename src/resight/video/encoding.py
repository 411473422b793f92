"""MP4 files that browsers play: H.264 in yuv420p, with the index before the data."""

import glob
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

from PIL import Image

from resight.files import open_atomic
from resight.parallel import get_thread_count

_TICKS_PER_SECOND = 90_000
_ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23"}
# The conversion from RGB uses BT.601, and a browser assumes BT.709 for a large video that does not state it.
_COLORSPACE_BT601 = 6


def write_mp4(path: Path, frames: Iterable[tuple[float, Image.Image]], frame_rate: float) -> None:
    """Encode `frames` to `path` atomically, one at a time.

    Args:
        path: The file to write.
        frames: At least one timestamp in seconds and RGB image. The images have one size. An odd width or height is
            padded by one pixel, as yuv420p requires.
        frame_rate: The nominal frames per second.

    Raises:
        StorageError: The write failed.
    """
    import av

    frames = iter(frames)
    first_frame = next(frames)
    width, height = (length + length % 2 for length in first_frame[1].size)
    time_base = Fraction(1, _TICKS_PER_SECOND)
    for stale_path in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):  # from a killed process
        stale_path.unlink(missing_ok=True)
    # FFmpeg gets the file's name, because it opens the file again to move the index.
    with (
        open_atomic(path.absolute()) as file,
        av.open(file.name, "w", "mp4", container_options={"movflags": "+faststart"}) as container,
    ):
        rate = Fraction(frame_rate).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, _ENCODER_OPTIONS, width=width, height=height)
        encoder = stream.cctx
        encoder.pix_fmt = "yuv420p"
        encoder.colorspace = _COLORSPACE_BT601
        encoder.time_base = time_base
        encoder.thread_type = "FRAME"
        encoder.thread_count = get_thread_count()
        pts = -1
        for timestamp, image in chain([first_frame], frames):
            padded_image = image.crop((0, 0, width, height))
            frame = av.VideoFrame.from_image(padded_image)
            pts = max(pts + 1, round(timestamp * _TICKS_PER_SECOND))
            frame.pts = pts
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
