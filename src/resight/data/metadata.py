"""Warnings about missing metadata and the features that it disables."""

import numpy as np

from resight.data.crops import UNKNOWN, Crops, count_distinct_codes

_CAMERA_FEATURES = "cross-camera training and transition times are"


def describe_missing_metadata(crops: Crops) -> list[str]:
    """Return at most one warning each for missing cameras, times and tracks.

    Most datasets have no tracks, so only a partially filled track column is reported.
    """
    row_count = len(crops)
    warnings = []

    cameras = crops.without_labels().cameras
    missing_camera_count = int(np.sum(cameras == UNKNOWN))
    if count_distinct_codes(cameras) == 1:
        warnings.append(f"There is only one camera, so {_CAMERA_FEATURES} disabled for all {row_count:,} rows.")
    elif missing_camera_count:
        warnings.append(_format_warning(missing_camera_count, row_count, "camera", _CAMERA_FEATURES))

    missing_time_count = int(np.isnan(crops.times).sum())
    if missing_time_count:
        lacks_recordings = (crops.recordings == UNKNOWN).any() and missing_time_count < row_count
        column = "time (or no recording)" if lacks_recordings else "time"
        warnings.append(_format_warning(missing_time_count, row_count, column, "transition times are"))

    missing_track_count = int(np.sum(crops.tracks == UNKNOWN))
    if 0 < missing_track_count < row_count:
        warnings.append(_format_warning(missing_track_count, row_count, "track", "grouping by track is"))
    return warnings


def _format_warning(missing_count: int, row_count: int, column: str, feature_clause: str) -> str:
    if missing_count == row_count:
        return f"No row has a {column}, so {feature_clause} disabled for all {row_count:,} rows."
    if missing_count == 1:
        return f"1 of {row_count:,} rows has no {column}, so {feature_clause} disabled for that row."
    return f"{missing_count:,} of {row_count:,} rows have no {column}, so {feature_clause} disabled for those rows."
