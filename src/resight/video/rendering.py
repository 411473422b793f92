"""Each clip as an MP4 file, with its people's boxes and ids."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from resight.data.crops import Crops
from resight.extras import require_extra
from resight.files import check_output_file, write_bytes
from resight.progress import track_progress
from resight.video.annotation import draw_boxes, read_frame_boxes
from resight.video.clip_source import open_clip_source
from resight.video.clip_store import TRACKS_FILE_NAME, get_clip_track_indices, get_mot_file_names
from resight.video.decoding import VideoSource
from resight.video.encoding import write_mp4
from resight.video.track_export import check_replaceable

_MARKER_FILE_NAME = ".resight-video"  # marks a directory whose MP4 files may be replaced
_MAX_INTERPOLATED_SECONDS = 1


def _annotate_frames(
    source: VideoSource, tracks_path: Path, person_by_track: Mapping[int, int], *, has_boxes_per_frame_size: bool
) -> Iterator[tuple[float, Image.Image]]:
    """Yield each frame's timestamp and annotated image, in the first size. A damaged frame repeats the previous one."""
    max_gap_frames = round(_MAX_INTERPOLATED_SECONDS * source.frame_rate)
    numbered_boxes = enumerate(read_frame_boxes(tracks_path, person_by_track, max_gap_frames), 1)
    image = None
    first_size = None
    for frame in source.frames:
        boxes = next(boxes for number, boxes in numbered_boxes if number >= frame.number)
        if frame.load_image is not None:
            image = frame.load_image()
            first_size = first_size or image.size
            if has_boxes_per_frame_size:
                scale = np.tile(np.divide(first_size, image.size), 2)
                boxes = [box._replace(corners=box.corners * scale) for box in boxes]
            image = image.resize(first_size)
            draw_boxes(image, boxes)
        if image is not None:
            yield frame.timestamp, image


class VideoRenderer:
    """Validates the clips' videos and the output paths before any work starts, and renders afterwards.

    Args:
        crops: Rows that `crop` or `track` wrote.
        output_directory: For one MP4 file per clip.

    Attributes:
        output_paths: The files that will be written.

    Raises:
        InputError: A clip's video is unknown, missing or changed, or an output would replace another file.
    """

    def __init__(self, crops: Crops, output_directory: Path) -> None:
        require_extra("video")
        self._clips = get_clip_track_indices(crops)
        self._marker_path = output_directory / _MARKER_FILE_NAME
        self.output_paths = [(output_directory / name).with_suffix(".mp4") for name in get_mot_file_names(self._clips)]
        source_paths = [open_clip_source(directory)[0].path for directory in self._clips]
        check_replaceable(self.output_paths, _MARKER_FILE_NAME, "video")
        for path in self.output_paths:
            check_output_file(path, *source_paths)

    def render(self, person_ids: NDArray) -> None:
        """Write each file atomically, given the (N,) ids of the crops. Frames are streamed, not held in memory."""
        write_bytes(self._marker_path, b"")
        with track_progress("Rendering", len(self._clips)) as advance:
            for output_path, (directory, row_indices) in zip(self.output_paths, self._clips.items(), strict=True):
                source, record = open_clip_source(directory)
                person_by_track = dict(zip(row_indices.index, person_ids[row_indices].tolist(), strict=True))
                frames = _annotate_frames(
                    source,
                    directory / TRACKS_FILE_NAME,
                    person_by_track,
                    has_boxes_per_frame_size=record.box_coordinates == "each-frame",
                )
                with closing(source.frames):
                    write_mp4(output_path, frames, source.frame_rate)
                advance(1)
