"""The gallery's errors. LanceDB has no exception types, so storage failures are recognized by their messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from resight.errors import InputError, StorageError, summarize_error

_DISK_FULL_MESSAGES = ("No space left", "File too large", "Disk quota exceeded")
_OUT_OF_MEMORY_MESSAGES = (
    "Cannot allocate memory",  # ENOMEM
    "can't allocate memory",  # torch on the CPU
    "out of memory",  # torch on an accelerator
    "bad_alloc",  # C++
    "Failed to allocate",  # ONNX Runtime and DataFusion
    "can't start new thread",  # no memory for its stack
)


class NotFoundError(InputError):
    """The gallery has no entry, track or person with the given id."""


def _has_message(error: BaseException | None, messages: tuple[str, ...]) -> bool:
    """Return whether `error` or one of its causes contains one of `messages`."""
    if error is None:
        return False
    return any(message in str(error) for message in messages) or _has_message(error.__cause__, messages)


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` was caused by a full disk, a quota or a file size limit."""
    return _has_message(error, _DISK_FULL_MESSAGES)


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or _has_message(error, _OUT_OF_MEMORY_MESSAGES)


def create_storage_error(directory: Path, error: BaseException) -> StorageError:
    """Return the error that reports `error` for the gallery in `directory`."""
    if is_disk_full(error):
        return StorageError(f"{directory}: the disk is full; free some space and retry. No entry is lost")
    if _is_out_of_memory(error):
        return StorageError(f"{directory}: there is not enough memory; free some and retry. No entry is lost")
    return StorageError(
        f"{directory} is damaged or cannot be used ({summarize_error(error)}); restore it from a backup"
    )


@contextmanager
def wrap_storage_errors(directory: Path) -> Iterator[None]:
    """Convert the failures of reading or writing the gallery in `directory` to `StorageError`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, MemoryError, RuntimeError, ValueError, KeyError, TypeError) as error:
        raise create_storage_error(directory, error) from error
