"""The frames of a video file or of a MOTChallenge sequence, with their timestamps."""

import configparser
import hashlib
import logging
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from resight.data.assemble import compute_natural_sort_key
from resight.data.image_directory import list_image_names
from resight.data.images import open_image
from resight.data.table_reader import read_text
from resight.errors import DataError, Parameter, summarize_error
from resight.extras import require_extra
from resight.parallel import get_thread_count
from resight.video.timeline import Timeline, TimelineEntry

log = logging.getLogger(__name__)

_HASHED_BYTE_COUNT = 2**20
_MAX_RAW_FRAME_RATE = 1000  # above this, the header states a clock frequency
_FRAME_PER_PACKET_CODECS = ("h264", "hevc", "av1")
_DTS_ONLY_FORMATS = ("avi", "asf")
_RATE_HINT = t"give the frames per second with {Parameter('rate')}"


class Frame(NamedTuple):
    """One frame of a video.

    Attributes:
        number: The 1-based frame number.
        timestamp: Seconds since the first frame.
        load_image: Returns the upright RGB image. The conversion is deferred because most frames are not used.
            None if the frame is damaged.
        size: The upright width and height, if they are available without loading the image.
    """

    number: int
    timestamp: float
    load_image: Callable[[], Image.Image] | None
    size: tuple[int, int] | None = None


class VideoSource(NamedTuple):
    """An open video file or image sequence.

    Attributes:
        path: The file or directory.
        name: The file's stem or the directory's name.
        digest: A hash of the content, which does not depend on `path`.
        frame_rate: Nominal frames per second. Each frame has its exact timestamp.
        frames: The frames in presentation order, with increasing timestamps. Closing it closes the file.
        frame_count: An estimate for progress bars, or None.
    """

    path: Path
    name: str
    digest: str
    frame_rate: float
    frames: Generator[Frame]
    frame_count: int | None = None


def _compute_digest(*paths: Path) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(b"%d" % path.stat().st_size + file.read(_HASHED_BYTE_COUNT))
    return digest.hexdigest()


def _open_image_sequence(directory: Path, frame_rate: float | None) -> VideoSource:
    info_path = directory / "seqinfo.ini"
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(read_text(info_path) if info_path.exists() else "")
        values = {key: value for section in parser.values() for key, value in section.items()}
        frame_rate = frame_rate or float(values.get("framerate", "0").replace(",", "."))
    except (configparser.Error, ValueError) as error:
        raise DataError(
            t"{info_path} cannot be read ({summarize_error(error)}); correct it, or remove it and {_RATE_HINT}"
        ) from error
    image_directory = directory / values.get("imdir", "img1")
    if not image_directory.is_dir():
        image_directory = directory
    paths = [image_directory / name for name in sorted(list_image_names(image_directory), key=compute_natural_sort_key)]
    if not paths:
        raise DataError(f"{directory} has no frames; give a video, or a sequence with its images in img1")
    if not 0 < frame_rate < math.inf:
        raise DataError(t"{directory} has no seqinfo.ini with a frameRate; {_RATE_HINT}")
    frame_numbers = list(range(1, len(paths) + 1))
    if all(path.stem.isdecimal() for path in paths):  # a missing file must not shift the later frames
        offset = 1 if int(paths[0].stem) == 0 else 0
        frame_numbers = [int(path.stem) + offset for path in paths]
    frames = (
        Frame(number, (number - 1) / frame_rate, partial(open_image, path))
        for number, path in zip(frame_numbers, paths, strict=True)
    )
    digest = _compute_digest(paths[0], paths[-1])
    return VideoSource(directory, directory.resolve().name, digest, frame_rate, frames, len(paths))


def _apply_rotation(frame: Any) -> Image.Image:
    """Players and OpenCV apply the rotation metadata, so a tracker's boxes refer to the rotated image."""
    return frame.to_image().rotate(frame.rotation, expand=True)


def _create_frame(entry: TimelineEntry) -> Frame:
    if entry.frame is None:
        return Frame(entry.number, entry.timestamp, None)
    size = (entry.frame.width, entry.frame.height)
    load_image = partial(_apply_rotation, entry.frame)
    upright_size = {0: size, 90: size[::-1]}.get(entry.frame.rotation % 180)
    return Frame(entry.number, entry.timestamp, load_image, upright_size)


@contextmanager
def _open_container(path: Path) -> Iterator[Any]:
    import av

    options = {
        "protocol_whitelist": "file",  # a playlist could otherwise make FFmpeg open network addresses
        "correct_ts_overflow": "0",  # it would turn a reset of MPEG timestamps into a 26-hour gap
    }
    try:
        with av.open(str(path.absolute()), container_options=options) as container:
            if not container.streams.video:
                raise DataError(f"{path} has no video stream; give a video file or a MOTChallenge sequence")
            if container.streams.video[0].cctx is None:
                raise DataError(f"{path} has a codec that FFmpeg cannot decode; convert it to H.264")
            yield container
    except av.FFmpegError as error:
        raise DataError(f"{path} cannot be decoded ({error.strerror}); give a complete video file") from error


def _is_raw_stream(container: Any) -> bool:
    """Return whether the format stores no timestamps, in which case the demuxer assumes 25 frames per second."""
    from av.format import Flags

    has_no_timestamps = bool(container.format.flags & Flags.no_timestamps.value)
    return has_no_timestamps or container.format.name.startswith("image2") or container.format.name.endswith("_pipe")


def _get_stated_frame_rate(container: Any) -> float:
    """Return the frames per second that the file states, or 0."""
    stream = container.streams.video[0]
    codec_rate = float(stream.cctx.framerate or 0)
    if codec_rate > _MAX_RAW_FRAME_RATE:
        codec_rate = 0
    if _is_raw_stream(container):
        return codec_rate
    if container.format.name == "mpeg" and codec_rate:  # MPEG-PS has too few timestamps for the demuxer's estimate
        return codec_rate
    return float(stream.average_rate or codec_rate or stream.guessed_rate or 0)


def _demux_packets(path: Path, container: Any) -> Iterator[Any]:
    import av

    try:
        yield from (packet for packet in container.demux(container.streams.video[0]) if packet.size)
    except av.InvalidDataError:
        log.warning("%s: the end of the file is not valid video data, and is ignored", path)


def _get_stored_timestamps(packet: Any, format_name: str) -> tuple[float | None, float | None]:
    """Return the packet's pts and dts in seconds, without the values that the demuxer made up."""
    if format_name == "mpeg" and packet.pos is None:  # shares a PES packet, which has one timestamp
        return None, None
    pts = None if packet.pts is None else float(packet.pts * packet.time_base)
    dts = None if packet.dts is None else float(packet.dts * packet.time_base)
    return (dts, dts) if format_name in _DTS_ONLY_FORMATS else (pts, dts)


def _decode_entries(path: Path, container: Any, frame_rate: float, *, skip_errors: bool) -> Iterator[TimelineEntry]:
    import av
    from av.format import Flags

    stream = container.streams.video[0]
    decoder = stream.cctx
    decoder.thread_type = "AUTO"
    # With several threads, an error is reported for a later packet and discards the frames that are in progress.
    decoder.thread_count = 1 if skip_errors else get_thread_count()
    is_raw = _is_raw_stream(container)
    timeline = Timeline(
        path,
        frame_rate,
        has_frame_per_packet=decoder.codec.canonical_name in _FRAME_PER_PACKET_CODECS,
        allows_discontinuities=bool(container.format.flags & Flags.ts_discont.value),
    )
    for packet in chain(_demux_packets(path, container), [None]):  # None flushes the decoder
        if packet is not None:
            pts, dts = (None, None) if is_raw else _get_stored_timestamps(packet, container.format.name)
            # The decoder copies pts to the packet's frame, so an index in that field identifies the packet.
            packet.pts = timeline.add_packet(pts, dts, is_keyframe=packet.is_keyframe, is_discarded=packet.is_discard)
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError:
            if not skip_errors:
                raise
            frames = []
            if packet is not None:
                timeline.mark_error(packet.pts)
        for frame in frames:
            yield from timeline.add_frame(frame.pts, frame)
    yield from timeline.flush()


def _decode_video(path: Path, frame_rate: float, *, is_constant_rate: bool) -> Generator[Frame]:
    """Decode with all threads. After an error, restart with one thread, which can skip exactly the damaged packets."""
    import av

    frame_count = 0
    for skip_errors in (False, True):
        with _open_container(path) as container:
            entries = _decode_entries(path, container, frame_rate, skip_errors=skip_errors)
            try:
                for entry in islice(entries, frame_count, None):
                    frame_count = entry.number
                    if is_constant_rate:
                        entry = entry._replace(timestamp=(entry.number - 1) / frame_rate)
                    yield _create_frame(entry)
                return
            except av.FFmpegError:
                if skip_errors:
                    raise


def open_video_source(path: Path, frame_rate: float | None = None) -> VideoSource:
    """Open a video file or a MOTChallenge sequence directory.

    Args:
        path: The file or directory.
        frame_rate: Frames per second. If given, it replaces the stored timestamps.

    Raises:
        DataError: `path` is missing or cannot be decoded, or its frame rate is unknown.
    """
    if path.is_dir():
        return _open_image_sequence(path, frame_rate)
    if not path.is_file():
        raise DataError(f"{path}: there is no such file or directory. Give a video or a MOTChallenge sequence.")
    require_extra("video")
    with _open_container(path) as container:
        nominal_rate = frame_rate or _get_stated_frame_rate(container)
        frame_count = container.streams.video[0].frames or None
    if not nominal_rate:
        raise DataError(t"{path} states no frame rate; {_RATE_HINT}")
    frames = _decode_video(path, nominal_rate, is_constant_rate=frame_rate is not None)
    return VideoSource(path, path.stem, _compute_digest(path), nominal_rate, frames, frame_count)
