"""Reading of the MATLAB files that contain benchmark annotations."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from resight.errors import DataError, InputError


@contextmanager
def wrap_annotation_errors(path: Path, *extra_error_types: type[Exception]) -> Iterator[None]:
    """Convert the errors that a missing or malformed dataset file causes in the block to DataError.

    Args:
        path: The file that the block reads.
        extra_error_types: Exceptions to convert in addition to OSError, LookupError, TypeError and ValueError.
    """
    if not path.is_file():
        raise DataError(f"{path}: this required file is missing. Copy it from the dataset's archive.")
    error_types: tuple[type[Exception], ...] = (OSError, LookupError, TypeError, ValueError, *extra_error_types)
    try:
        yield
    except InputError:
        raise
    except error_types as error:
        raise DataError(
            f"{path}: does not have the published format ({type(error).__name__}: {error}). "
            "Copy it again from the dataset's archive."
        ) from error


@contextmanager
def open_mat_file(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the variables of a MAT-file. Index them inside the block, so that a structure error names `path`."""
    from scipy.io.matlab import MatReadError, loadmat

    with wrap_annotation_errors(path, MatReadError, NotImplementedError, zlib.error):
        yield loadmat(path)
