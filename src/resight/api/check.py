"""`check`: validate and summarize DATA before training."""

import os
from dataclasses import dataclass

import numpy as np
import pandas as pd

from resight.data.crops import SPLITS, Crops, count_distinct_codes
from resight.data.loader import DataLike, read_crops
from resight.data.metadata import describe_missing_metadata
from resight.results import Result
from resight.retrieval.protocol import describe_unmatched_queries


@dataclass(frozen=True, kw_only=True, repr=False)
class CheckResult(Result):
    """A summary of DATA. Counts exclude unknown values.

    Attributes:
        crops: The number of rows.
        cameras: The number of cameras; 0 if a benchmark's camera ids exist only for its evaluation protocol.
        identities: The number of ground-truth identities.
        time_span_s: Seconds from the earliest to the latest crop, summed over recordings; None if no row has a time.
        splits: The number of rows in each of train, query and gallery.
        tracks: The number of tracks.
        recordings: The number of recordings; 1 if no row names one.
        notes: Warnings about missing metadata or images, queries without a match, and train-test overlap.
    """

    crops: int
    cameras: int
    identities: int
    time_span_s: float | None
    splits: dict[str, int]
    tracks: int
    recordings: int
    notes: list[str]


def check(data: DataLike, *, images: bool = True) -> CheckResult:
    """Validate DATA and summarize it.

    Args:
        data: A table, a benchmark directory, an image directory, a DataFrame or `Crops`.
        images: Whether to decode every image. If no image exists, the result has a warning and no error is raised,
            because the data can still be used with precomputed embeddings.

    Returns:
        Counts and warnings.

    Raises:
        InputError: `data` is invalid, or some of its images are missing or unreadable.
    """
    crops = read_crops(data)
    warnings = describe_missing_metadata(crops) + describe_unmatched_queries(crops) + _describe_split_overlap(crops)
    if images and _has_any_image(crops):
        from resight.data.images import verify_images

        verify_images(crops)
    elif images:
        warnings.append(
            f"None of the images exists (the first path is {crops.get_image_path(0)}), "
            "so this data can be used only with precomputed vectors."
        )
    return CheckResult(
        crops=len(crops),
        cameras=count_distinct_codes(crops.without_labels().cameras),
        identities=count_distinct_codes(crops.identities),
        time_span_s=_compute_time_span(crops),
        splits={split: len(crops.get_split_indices(split)) for split in SPLITS},
        tracks=count_distinct_codes(crops.tracks),
        recordings=count_distinct_codes(crops.recordings),
        notes=warnings,
    )


def _has_any_image(crops: Crops) -> bool:
    # Strings, because constructing a Path for each of a million missing images costs more than the stat calls.
    root = str(crops.root)
    return any(os.path.exists(os.path.join(root, path)) for path in crops.paths)  # noqa: PTH110, PTH118


def _compute_time_span(crops: Crops) -> float | None:
    if np.isnan(crops.times).all():
        return None
    times_by_recording = pd.Series(crops.times).groupby(crops.recordings)
    return round(float((times_by_recording.max() - times_by_recording.min()).sum()), 6)


def _describe_split_overlap(crops: Crops) -> list[str]:
    train_indices = crops.get_split_indices("train")
    test_indices = crops.get_split_indices("query", "gallery")
    common_identities = np.intersect1d(crops.identities[train_indices], crops.identities[test_indices])
    common_paths = set(crops.paths[train_indices]).intersection(crops.paths[test_indices])
    overlaps = (
        (count_distinct_codes(common_identities), "identity is", "identities are"),
        (len(common_paths), "image is", "images are"),
    )
    return [
        f"{overlap_count:,} {singular if overlap_count == 1 else plural} in both the train rows and the query or "
        "gallery rows, so scores may be higher than on unseen identities."
        for overlap_count, singular, plural in overlaps
        if overlap_count
    ]
