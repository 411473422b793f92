"""The entry point that converts every form of DATA to `Crops`."""

import os
from pathlib import Path

import pandas as pd

from resight.data.benchmarks.detection import detect_benchmark_reader
from resight.data.crops import Crops
from resight.data.image_directory import IMAGE_SUFFIXES, list_image_names, list_subdirectories, read_image_directory
from resight.data.table import read_dataframe, read_table
from resight.errors import DataError, ParameterError

TABLE_FILE_NAME = "crops.csv"
_SUPPORTED_FORMS = "a table (CSV, TSV or Parquet), a benchmark directory or an image directory"
_UNSUPPORTED_SUFFIXES = (*IMAGE_SUFFIXES, ".xlsx", ".xls", ".ods", ".npy", ".zip", ".gz", ".tar")
_MAX_NESTING_DEPTH = 2

type DataLike = str | Path | Crops | pd.DataFrame


def read_crops(data: DataLike, *, seed: int = 0) -> Crops:
    """Read and validate DATA. The images of a table or DataFrame are not accessed.

    Args:
        data: A CSV, TSV or Parquet table, a directory that contains crops.csv, a benchmark directory, an image
            directory, a DataFrame with the columns of a table, or `Crops`, which is returned unchanged. The relative
            paths of a DataFrame are resolved against the current directory.
        seed: The seed for the random splits of benchmarks that have no published split.

    Returns:
        The crops and their metadata. `to_dataframe()` converts them to a DataFrame.

    Raises:
        InputError: `data` does not exist or is invalid. The message names the input, the row and the remedy.
    """
    if isinstance(data, Crops):
        return data
    if isinstance(data, pd.DataFrame):
        return read_dataframe(data)
    if data == "":  # An unset shell variable must not select the current directory.
        raise ParameterError("data", data, expected=_SUPPORTED_FORMS)
    path = Path(os.path.expanduser(data))  # noqa: PTH111  Path.expanduser raises on a name such as ~crops.csv.
    try:
        if path.is_dir():
            return _read_directory(Path(os.path.normpath(path.absolute())), seed)
        if not path.exists():
            raise DataError(f"{path}: there is no such file or directory. Specify {_SUPPORTED_FORMS}.")
    except OSError as error:
        raise DataError(
            f"{error.filename or path}: cannot be read ({error.strerror}). Check its name and permissions."
        ) from error
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise DataError(f"{path}: a {path.suffix} file cannot be DATA. Specify {_SUPPORTED_FORMS}.")
    return read_table(path)


def _read_directory(directory: Path, seed: int) -> Crops:
    if (directory / TABLE_FILE_NAME).exists():
        return read_table(directory / TABLE_FILE_NAME)
    if read_benchmark := detect_benchmark_reader(directory, seed):
        return read_benchmark()
    dataset_directories = _find_nested_datasets(directory, _MAX_NESTING_DEPTH)
    if len(dataset_directories) > 1:
        names = ", ".join(dataset_directory.name for dataset_directory in dataset_directories)
        raise DataError(f"{directory}: contains several datasets ({names}). Specify the directory of one of them.")
    if dataset_directories:
        return _read_directory(dataset_directories[0], seed)
    return read_image_directory(directory)


def _find_nested_datasets(directory: Path, max_depth: int) -> list[Path]:
    """Return the datasets up to `max_depth` levels below `directory`, where extracting an archive puts them."""
    subdirectories = list_subdirectories(directory)
    benchmark_directories = [path for path in subdirectories if detect_benchmark_reader(path, seed=0)]
    if benchmark_directories or len(subdirectories) != 1 or list_image_names(directory):
        return benchmark_directories
    if (subdirectories[0] / TABLE_FILE_NAME).exists():
        return subdirectories
    return _find_nested_datasets(subdirectories[0], max_depth - 1) if max_depth > 1 else []
