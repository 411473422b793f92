"""Parsing of identities, cameras and frame numbers from the file names of a benchmark."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from resight.data.image_directory import list_image_names
from resight.errors import DataError

_MAX_REPORTED_PATHS = 20


@dataclass(frozen=True)
class FileNameFormat:
    """The naming convention of a benchmark's images.

    Attributes:
        stem_pattern: A regular expression for the name without its suffix. Its named groups match integers.
        example: A valid file name, for messages.
    """

    stem_pattern: str
    example: str

    @property
    def pattern(self) -> str:
        """The regular expression for a complete file name."""
        # Suffixes may repeat: some Market-1501 names end in .jpg.jpg.
        return rf"^{self.stem_pattern}(?:\.[A-Za-z]+)+$"

    def count_matches(self, paths: Sequence[str]) -> int:
        """Return the number of `paths` whose file name has this format."""
        return sum(1 for path in paths if re.match(self.pattern, path.rpartition("/")[2]))


def list_images(root: Path, splits_by_directory: Mapping[str, int]) -> pd.DataFrame:
    """Return the `path` and `split` of each image, in the order of `splits_by_directory` and then by name.

    Args:
        root: The dataset directory.
        splits_by_directory: An index into SPLITS for each directory, which is relative to `root` or absolute.
    """
    paths = []
    image_counts = []
    for directory in splits_by_directory:
        names = list_image_names(root / directory)
        paths += [f"{directory}/{name}" for name in names]
        image_counts.append(len(names))
    splits = np.repeat(list(splits_by_directory.values()), image_counts)
    return pd.DataFrame({"path": pd.Series(paths, dtype=object), "split": splits})


def parse_file_names(source: Path, table: pd.DataFrame, name_format: FileNameFormat) -> pd.DataFrame:
    """Return `table` with an int64 column for each named group of `name_format`, parsed from its `path` column.

    Raises:
        DataError: A file name does not match. The message starts with `source`.
    """
    names = pa.array([path.rpartition("/")[2] for path in table["path"].tolist()], pa.string())
    matches = pc.extract_regex(names, name_format.pattern)
    if matches.null_count:
        invalid_paths = table["path"][np.asarray(matches.is_null())].tolist()
        summary = ", ".join(invalid_paths[:_MAX_REPORTED_PATHS])
        if len(invalid_paths) > _MAX_REPORTED_PATHS:
            summary += f" and {len(invalid_paths) - _MAX_REPORTED_PATHS:,} more"
        raise DataError(
            f"{source}: these file names do not have the format of {name_format.example}: {summary}. "
            "Rename or remove the files, or list the images in a crops.csv in that directory."
        )
    columns = {field.name: np.asarray(matches.field(field.name).cast(pa.int64())) for field in matches.type}
    return table.assign(**columns)
