"""MOTChallenge result files, which store each clip's boxes."""

from pathlib import Path

import pandas as pd

from resight.video.boxes import TRACK_COLUMNS
from resight.video.track_table import read_track_table


def format_mot_file(boxes: pd.DataFrame) -> bytes:
    """Return a box table as a MOTChallenge result file."""
    table = boxes.sort_values(["frame", "track"])[TRACK_COLUMNS].assign(confidence=1, x=-1, y=-1, z=-1)
    return table.to_csv(index=False, header=False, lineterminator="\n").encode()


def read_mot_file(path: Path) -> pd.DataFrame:
    """Return the box table of a file that `format_mot_file` wrote, sorted by track and frame."""
    return read_track_table(path).boxes.drop_duplicates(["track", "frame"]).sort_values(["track", "frame"])
