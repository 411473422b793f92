"""A cache of extracted crops. It is outside the dataset directory, which may be shared or read-only."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from resight.errors import StorageError

logger = logging.getLogger(__name__)


def extract_to_cache(name: str, source_paths: Sequence[Path], extract: Callable[[Path], None]) -> Path:
    """Return the cache directory of a dataset's crops, creating it atomically if it does not exist.

    Args:
        name: The prefix of the directory name.
        source_paths: The files whose path, size and modification time form the cache key.
        extract: A function that writes the crops to the empty directory that it receives.

    Raises:
        StorageError: The cache is not writable.
    """
    fingerprints = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in source_paths]
    cache_key = hashlib.sha256(repr(fingerprints).encode()).hexdigest()[:16]
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "resight"
    output_directory = cache_root / f"{name}-{cache_key}"
    if output_directory.is_dir():
        return output_directory
    logger.info("Extracting the crops of %s to %s. Later runs reuse them.", name, output_directory)
    try:
        cache_root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_root, prefix=".partial-") as temporary_directory:
            staging_directory = Path(temporary_directory, name)
            staging_directory.mkdir()
            extract(staging_directory)
            staging_directory.rename(output_directory)
    except OSError as error:
        if not output_directory.is_dir():  # If it exists, a concurrent process completed the extraction.
            raise StorageError(
                f"{cache_root}: cannot write the extracted crops ({error.strerror or error}). "
                "Set XDG_CACHE_HOME to a writable directory with free space."
            ) from error
    return output_directory
