"""Detection of a file counter in the frame field of file names."""

import numpy as np
import pandas as pd

_SET_SCOPES = (["dataset"], ["split"], ["camera"], ["split", "camera"])
_IDENTITY_SCOPES = (["identity"], ["identity", "split"], ["identity", "camera"], ["identity", "split", "camera"])
_MIN_ROW_COUNT = 4
_MIN_ROWS_FOR_OFFSET_COUNTER = 8
_MIN_ROWS_FOR_SORTED_COUNTER = 100
_MIN_DENSITY = 0.5  # Below 1, because files may have been deleted after they were numbered.
_MIN_UNIQUE_FRACTION = 0.9
# Sampled video also has a constant step, so a counter with a step above 1 needs more evidence.
_MIN_DENSITY_WITH_STEP = 0.9
_MIN_IDENTITIES_WITH_STEP = 4
_MIN_SET_ROWS_WITH_STEP = 100


def is_file_counter(table: pd.DataFrame) -> bool:
    """Return whether the `frame` column numbers files instead of video frames.

    Within its scope, a counter neither repeats nor skips multiples of its step. Frame numbers have gaps while no one
    is visible, and repeat if several people are visible at once.

    Args:
        table: The integer columns `frame`, `identity`, `camera`, `split` and optionally `sequence`, sorted by split
            and path.
    """
    frames = table["frame"].to_numpy()
    if len(frames) < _MIN_ROW_COUNT:
        return False
    if frames.max() <= 1:  # A placeholder, or a counter whose scopes have at most two files.
        return True
    if len(frames) >= _MIN_ROWS_FOR_SORTED_COUNTER and np.mean(np.diff(frames) == 1) > 0.5:
        return True
    scopes = [*_SET_SCOPES, *_IDENTITY_SCOPES]
    if "sequence" in table:
        scopes += [["camera", "sequence"], ["identity", "camera", "sequence"]]
    table = table.assign(dataset=0)
    if any(2 * _count_numbered_rows(table, scope) > len(table) for scope in scopes):
        return True
    step = int(np.gcd.reduce(frames - frames.min()))
    if step <= 1 or table["identity"].nunique() < _MIN_IDENTITIES_WITH_STEP:
        return False
    table["frame"] = (frames - frames.min()) // step + 1
    return any(2 * _count_stepped_rows(table, scope) > len(table) for scope in scopes)


def _count_stepped_rows(table: pd.DataFrame, scope: list[str]) -> int:
    """Return the number of rows in those groups whose frames, in steps, fill the range from the table's first."""
    groups = table.groupby(scope)["frame"].agg(["size", "nunique", "max"])
    is_counter = groups["nunique"] >= _MIN_DENSITY_WITH_STEP * groups["max"]
    is_counter &= groups["nunique"] >= _MIN_UNIQUE_FRACTION * groups["size"]
    if "identity" not in scope:
        is_counter &= groups["size"] >= _MIN_SET_ROWS_WITH_STEP
    return int(groups["size"][is_counter].sum())


def _count_numbered_rows(table: pd.DataFrame, scope: list[str]) -> int:
    """Return the number of rows in those groups of the `scope` columns whose frames form a counter."""
    groups = table.groupby(scope)["frame"].agg(["size", "nunique", "min", "max"])
    is_dense = groups["nunique"] >= _MIN_DENSITY * groups["max"]
    # Consecutive frames of one identity may be a track, but those of a whole set are a counter at any offset.
    if scope in _SET_SCOPES and table["identity"].nunique() > 1:
        value_ranges = groups["max"] - groups["min"] + 1
        is_dense |= (groups["size"] >= _MIN_ROWS_FOR_OFFSET_COUNTER) & (groups["nunique"] > _MIN_DENSITY * value_ranges)
    is_unique = groups["nunique"] >= _MIN_UNIQUE_FRACTION * groups["size"]
    return int(groups["size"][is_dense & is_unique].sum())
