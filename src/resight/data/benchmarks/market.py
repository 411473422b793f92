"""Market-1501 and the datasets with a similar layout: DukeMTMC-reID, VeRi-776 and converted datasets."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from numpy.typing import NDArray

from resight.data.assemble import GALLERY, QUERY, TRAIN, assemble_crops
from resight.data.benchmarks.counters import is_file_counter
from resight.data.benchmarks.names import FileNameFormat, list_images, parse_file_names
from resight.data.crops import Crops
from resight.data.image_directory import list_image_paths

logger = logging.getLogger(__name__)

_PREFIX_PATTERN = r"(?P<identity>-1|\d+)_c(?P<camera>\d+)"
_MARKET_FORMAT = FileNameFormat(_PREFIX_PATTERN + r"s(?P<sequence>\d+)_(?P<frame>\d+)_\d+", "0002_c1s1_000451_03.jpg")
_DUKE_FORMAT = FileNameFormat(_PREFIX_PATTERN + r"_f(?P<frame>\d+)", "0005_c2_f0046985.jpg")
_CONVERTED_FORMAT = FileNameFormat(_PREFIX_PATTERN + r"(?:s\d+)?(?:_\d+)+", "0001_c1_0001.jpg")
_VERI_FORMAT = FileNameFormat(_PREFIX_PATTERN + r"_(?P<frame>\d+)_\d+", "0002_c002_00030600_0.jpg")
_JUNK_IDENTITY = -1

# The length of each camera's video sequences, estimated as the last frame with a box (Wang et al., AAAI 2019).
# They are constants so that a subset of the dataset gets the same times as the complete dataset.
_SEQUENCE_FRAME_COUNTS = {
    1: (72681, 74546, 74881, 74761, 74891, 54346),
    2: (163691, 164727, 98102),
    3: (161708, 161769, 104469),
    4: (72707, 72473, 74810, 74541, 74935, 50616),
    5: (161095, 161724, 103487),
    6: (87551, 131268, 95817, 30952),
}
_FORMAT_SAMPLE_SIZE = 100
_MARKET_FRAME_RATE = 25
_DUKE_FRAME_RATE = 60
_VERI_FRAME_RATE = 25


def read_market(root: Path) -> Crops:
    """Read a dataset with the three directories of Market-1501, in the format that most of its file names have."""
    train_directory = "bounding_box_train" if (root / "bounding_box_train").exists() else "train"
    gallery_directory = "bounding_box_test" if (root / "bounding_box_test").exists() else "gallery"
    return read_market_directories(root, {train_directory: TRAIN, "query": QUERY, gallery_directory: GALLERY})


def has_market_names(paths: Sequence[str]) -> bool:
    """Return whether most of `paths` have a file name that `read_market_directories` can parse."""
    sample_paths = paths[:: len(paths) // _FORMAT_SAMPLE_SIZE + 1]
    name_formats = (_CONVERTED_FORMAT, _DUKE_FORMAT)  # The converted format includes Market's.
    return any(2 * name_format.count_matches(sample_paths) > len(sample_paths) for name_format in name_formats)


def read_market_directories(root: Path, splits_by_directory: Mapping[str, int]) -> Crops:
    """Read images whose names start with an identity and a camera, at any depth below each split's directory.

    Args:
        root: The dataset directory.
        splits_by_directory: An index into SPLITS for the name of each subdirectory to read.
    """
    records = [(path, split) for name, split in splits_by_directory.items() for path in list_image_paths(root / name)]
    table = pd.DataFrame(records, columns=["path", "split"])
    name_format = _detect_name_format(table["path"])
    table = parse_file_names(root, table, name_format)
    has_times = name_format is not _CONVERTED_FORMAT and _check_frame_field(root, table)
    table = table[table["identity"] != _JUNK_IDENTITY]
    identities = table["identity"].to_numpy()
    times = None
    if has_times and name_format is _MARKET_FORMAT:
        times = _compute_market_times(table)
    elif name_format is _DUKE_FORMAT:
        times = table["frame"].to_numpy() / _DUKE_FRAME_RATE if has_times else None
        # The lifelong benchmark orders Duke's identities by (id mod 2048, id).
        identities = identities % 2048 * (identities.max(initial=0) + 1) + identities
    return _build_crops(root, table, identities, times)


def read_veri(root: Path) -> Crops:
    """Read VeRi-776."""
    table = list_images(root, {"image_train": TRAIN, "image_query": QUERY, "image_test": GALLERY})
    table = parse_file_names(root, table, _VERI_FORMAT)
    has_times = _check_frame_field(root, table)
    table = table[table["identity"] != _JUNK_IDENTITY]
    times = table["frame"].to_numpy() / _VERI_FRAME_RATE if has_times else None
    return _build_crops(root, table, table["identity"].to_numpy(), times)


def _detect_name_format(paths: pd.Series) -> FileNameFormat:
    sample_paths = paths.iloc[:: len(paths) // _FORMAT_SAMPLE_SIZE + 1].tolist()
    name_format = max((_MARKET_FORMAT, _DUKE_FORMAT), key=lambda candidate: candidate.count_matches(sample_paths))
    if _CONVERTED_FORMAT.count_matches(sample_paths) > 2 * name_format.count_matches(sample_paths):
        return _CONVERTED_FORMAT
    return name_format


def _check_frame_field(root: Path, table: pd.DataFrame) -> bool:
    """Return whether the frame field is a time, and log a warning if it is a file counter.

    Such a counter, common in converted datasets, correlates with the identity and carries no time information.
    """
    if not is_file_counter(table):
        return True
    logger.warning(
        "%s: the frame field of the file names is a file counter, so no row has a time. "
        "To supply times, list the images in a crops.csv with a time column.",
        root,
    )
    return False


def _compute_market_times(table: pd.DataFrame) -> NDArray:
    """Return seconds with each camera's sequences concatenated."""
    frames = table["frame"].to_numpy()
    sequence_columns = ["camera", "sequence"]
    frame_counts = table.groupby(sequence_columns)["frame"].max().to_dict()
    for camera, published_counts in _SEQUENCE_FRAME_COUNTS.items():
        frame_counts |= {(camera, sequence): frame_count for sequence, frame_count in enumerate(published_counts, 1)}
    sorted_counts = pd.Series(frame_counts).sort_index()
    start_frames = sorted_counts.groupby(level=0).cumsum() - sorted_counts
    frame_offsets = start_frames[pd.MultiIndex.from_frame(table[sequence_columns])].to_numpy()
    return (frames + frame_offsets) / _MARKET_FRAME_RATE


def _build_crops(root: Path, table: pd.DataFrame, identities: NDArray, times: NDArray | None) -> Crops:
    return assemble_crops(
        root,
        paths=table["path"],
        splits=table["split"],
        cameras=table["camera"],
        identities=identities,
        times=times,
    )
