"""Boxes for the frames between detections."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from resight.association.tracklets import expand_ranges
from resight.video.boxes import BOX_COLUMNS

_CHUNK_FRAME_COUNT = 4096


def interpolate_boxes(boxes: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield box tables with a row for every frame of every track, for consecutive ranges of frames.

    Args:
        boxes: A box table of detections, between which each track moves linearly.
    """
    boxes = boxes.sort_values(["track", "frame"])
    frames = boxes["frame"].to_numpy()
    track_ids = boxes["track"].to_numpy()
    values = boxes[BOX_COLUMNS].to_numpy()
    has_successor = np.append(track_ids[1:] == track_ids[:-1], False)
    lengths = np.where(has_successor, np.roll(frames, -1) - frames, 1)
    slopes = (np.roll(values, -1, axis=0) - values) / lengths[:, None]
    for chunk_start in range(frames.min(), frames.max() + 1, _CHUNK_FRAME_COUNT):
        starts = np.maximum(frames, chunk_start)
        ends = np.minimum(frames + lengths, chunk_start + _CHUNK_FRAME_COUNT)
        rows, chunk_frames = expand_ranges(starts, np.maximum(ends - starts, 0))
        chunk_values = values[rows] + slopes[rows] * (chunk_frames - frames[rows])[:, None]
        yield pd.DataFrame(chunk_values.round(1), columns=BOX_COLUMNS).assign(frame=chunk_frames, track=track_ids[rows])
