"""Temporary directories for crops that are not yet in the table."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from resight.errors import StorageError

_PREFIX = ".partial-"


@contextmanager
def _lock_and_remove(staging_directory: Path) -> Iterator[None]:
    """Hold the lock of `staging_directory`, and then remove both. Raise TimeoutError if the lock is held."""
    # The lock is outside the directory, so that it can be acquired before the directory exists.
    lock_path = staging_directory.with_name(f".staging-{staging_directory.name.removeprefix(_PREFIX)}.lock")
    lock = FileLock(lock_path, blocking=False)
    lock.acquire()
    try:
        yield
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            lock_path.unlink()


def _remove_abandoned_directories(directory: Path) -> None:
    """The operating system releases a killed process's lock, so an unlocked directory has no writer."""
    for staging_directory in directory.glob(f"{_PREFIX}*/"):
        with suppress(TimeoutError, PermissionError), _lock_and_remove(staging_directory):
            pass


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory in `directory`, after removing those of killed processes.

    If `directory` is created and stays empty, it is removed.

    Raises:
        StorageError: The block raised an OSError, such as that of a full disk.
    """
    is_new = not directory.exists()
    staging_directory = directory / f"{_PREFIX}{uuid.uuid4().hex}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_directories(directory)
        with _lock_and_remove(staging_directory):
            staging_directory.mkdir()
            yield staging_directory
    except OSError as error:
        raise StorageError(
            f"{directory}: the crops were not written ({error.strerror or error}); if the disk is full, free some "
            "space and retry"
        ) from error
    finally:
        if is_new:
            with suppress(OSError):  # not empty
                directory.rmdir()
