"""Output path checks, atomic writes and TOML input."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from resight import limits
from resight.errors import DataError, InputError, StorageError, summarize_error

_MAX_FILE_NAME_LENGTH = 60


def check_output_file(path: Path, *input_paths: Path) -> None:
    """Raise InputError, before any work starts, if `path` cannot be written or is one of `input_paths`."""
    if path.is_dir():
        raise InputError(f"{path} is a directory; give a file name for the output")
    if path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
        raise InputError(f"{path} is also an input and would be overwritten; give another name for the output")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise StorageError(f"{path} cannot be written: {directory} is not a writable directory; choose another path")


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that is synced and renamed to `path` if the block succeeds.

    Raises:
        StorageError: The write failed. An existing file at `path` is unchanged.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise StorageError(
            f"{path} was not written ({summarize_error(error)}); if the disk is full, free some space and retry"
        ) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with open_atomic(path) as file:
        file.write(content)


def sanitize_file_name(name: str) -> str:
    """Return `name` reduced to characters that are safe in one path component."""
    return re.sub(r"[^\w-]+|^-", "_", name)[:_MAX_FILE_NAME_LENGTH]


def _lowercase_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_lowercase_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    lowercased = {key.lower(): _lowercase_keys(item) for key, item in value.items()}
    if len(lowercased) < len(value):
        raise ValueError(f"one of the keys {', '.join(value)} is given twice")
    return lowercased


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a TOML file, with all keys in lower case.

    Raises:
        DataError: The file is unreadable, too large or not valid TOML.
    """
    try:
        limits.check_limit(path, path.stat().st_size, limits.MAX_SETTINGS_BYTES, "bytes", "give a TOML settings file")
        return _lowercase_keys(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise DataError(
            f"{path} cannot be read as TOML in UTF-8 ({error}). Start a title with #, write decimals with a point, "
            "and quote strings (with single quotes if they contain backslashes)"
        ) from error
