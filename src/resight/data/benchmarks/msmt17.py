"""MSMT17, versions 1 and 2, read from its list files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from resight.data.assemble import TRAIN, assemble_crops
from resight.data.crops import SPLITS, Crops
from resight.errors import DataError

_LINE_PATTERN = (
    r"^(?P<path>(?:\S*/)?\d+_\d+_(?P<camera>\d+)_(?P<recording>\d+[a-z]+)_(?P<frame>\d+)_[^\s/]+)"
    r"\s+(?P<identity>\d+)$"
)
_EXAMPLE_LINE = "0000/0000_045_12_0303morning_0006_2.jpg 0"


def read_msmt17(root: Path) -> Crops:
    """Read MSMT17 without its validation list, as in the published protocols. The images need not exist."""
    is_version_2 = (root / "mask_train_v2").is_dir() or (root / "mask_test_v2").is_dir()
    train_prefix = "mask_train_v2/" if is_version_2 else "train/"
    test_prefix = "mask_test_v2/" if is_version_2 else "test/"
    records_by_split = [_read_list_file(root / f"list_{split}.txt") for split in SPLITS]
    records = pa.concat_arrays(records_by_split)
    splits = np.repeat(np.arange(len(SPLITS)), [len(split_records) for split_records in records_by_split])
    prefixes = pc.if_else(splits == TRAIN, train_prefix, test_prefix)
    identities = _parse_integer_field(records, "identity")
    return assemble_crops(
        root,
        paths=pc.binary_join_element_wise(prefixes, records.field("path"), "").to_pandas(),
        splits=splits,
        cameras=_parse_integer_field(records, "camera"),
        # The frame rate is not published, so one frame counts as one second.
        times=_parse_integer_field(records, "frame"),
        recordings=records.field("recording").to_pandas(),
        # Train and test ids both start at 0, but the identities are disjoint.
        identities=np.where(splits == TRAIN, identities, identities + identities.max(initial=0) + 1),
    )


def _parse_integer_field(records: pa.StructArray, name: str) -> NDArray:
    return np.asarray(records.field(name).cast(pa.int64()))


def _read_list_file(path: Path) -> pa.StructArray:
    if not path.is_file():
        raise DataError(f"{path}: MSMT17 requires this list file. Copy it from the dataset's archive.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: not UTF-8 text. Copy it from the dataset's archive.") from error
    lines = pc.utf8_trim_whitespace(pa.array(text.split("\n")))
    records = pc.extract_regex(lines, _LINE_PATTERN)
    invalid_indices = np.flatnonzero(pc.and_(records.is_null(), pc.not_equal(lines, "")))
    if len(invalid_indices):
        line_index = invalid_indices[0]
        raise DataError(
            f"{path}, row {line_index + 1}: {lines[line_index].as_py()!r} does not have the format of "
            f"{_EXAMPLE_LINE!r} (invalid rows: {len(invalid_indices):,}). "
            "Restore the file, or list the images in a crops.csv."
        )
    return records.drop_null()
