"""The gallery directory: generations, the write lock and atomic commits.

gallery.json names the current generation. Entries are added to that generation in LanceDB transactions. Any other
change writes the next generation in full and then replaces gallery.json, so a killed process leaves the old state or
the new one, and no old version remains after the change.
"""

import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from resight.errors import InputError, Parameter, StorageError
from resight.files import check_output_file
from resight.gallery import durability
from resight.gallery.manifest import MANIFEST_FILE_NAME, Manifest, is_gallery, read_manifest, write_manifest

log = logging.getLogger(__name__)

# The contents of a generation directory.
MODEL_DIRECTORY_NAME = "model"
ENCODER_FILE_NAME = "encoder.onnx"
TABLE_NAME = "entries"
TABLE_DIRECTORY_NAME = f"{TABLE_NAME}.lance"
PROFILE_FILE_NAME = "profiles.safetensors"
NEXT_PERSON_ID_FILE_NAME = "next-person-id"
TOMBSTONE_FILE_NAME = "tombstones"

_LOCK_FILE_NAME = "writer.lock"
_GENERATION_PATTERN = re.compile(r"generation-\d+")
_INITIAL_LOCK_TIMEOUT_SECONDS = 3.0  # after this time, a blocked writer logs that it is waiting


def _remove_stale_generations(directory: Path) -> None:
    generation_directory = read_manifest(directory).get_generation_directory(directory)
    if not generation_directory.is_dir():  # another generation may then be the only copy of the entries
        raise StorageError(f"{directory} is damaged: {generation_directory.name} is missing; restore it from a backup")
    for path in directory.iterdir():
        if _GENERATION_PATTERN.fullmatch(path.name) and path != generation_directory:
            shutil.rmtree(path)


def has_pending_transaction(directory: Path) -> bool:
    """Return whether an add to the gallery in `directory` is in progress or was interrupted."""
    return durability.has_journal(read_manifest(directory).get_generation_directory(directory) / TABLE_DIRECTORY_NAME)


def copy_generation_files(source_directory: Path, target_directory: Path) -> None:
    """Create the generation directory `target_directory` from `source_directory`, without the table."""
    shutil.copytree(source_directory, target_directory, ignore=shutil.ignore_patterns("*.lance", "__manifest"))


def _roll_back_transaction(directory: Path) -> None:
    # Rolling back in place would reuse version numbers that readers have cached, so it writes a new generation.
    manifest = read_manifest(directory)
    next_manifest = manifest.model_copy(update={"generation": manifest.generation + 1})
    source_directory = manifest.get_generation_directory(directory)
    target_directory = next_manifest.get_generation_directory(directory)
    copy_generation_files(source_directory, target_directory)
    durability.copy_rolled_back_table(source_directory / TABLE_DIRECTORY_NAME, target_directory / TABLE_DIRECTORY_NAME)
    commit_generation(directory, next_manifest)


@contextmanager
def acquire_write_lock(directory: Path) -> Iterator[None]:
    """Block until this is the gallery's only writer.

    On entry, an interrupted add is rolled back. Stale generations are removed on entry, in case a writer was killed,
    and again on exit.
    """
    read_manifest(directory)  # so that no lock file is created outside a gallery
    lock = FileLock(directory / _LOCK_FILE_NAME)
    try:
        lock.acquire(_INITIAL_LOCK_TIMEOUT_SECONDS)
    except Timeout:
        log.info("Waiting for another writer of %s", directory)
        lock.acquire()
    try:
        _remove_stale_generations(directory)
        try:
            if has_pending_transaction(directory):
                _roll_back_transaction(directory)
            yield
        finally:
            _remove_stale_generations(directory)
    finally:
        lock.release()


def commit_generation(directory: Path, manifest: Manifest) -> None:
    """Make `manifest`'s generation current. It is synced first, because the previous one is deleted afterwards."""
    durability.sync_files(durability.list_files(manifest.get_generation_directory(directory)), directory)
    write_manifest(directory, manifest)
    durability.sync_path(directory)


def create_gallery_directory(directory: Path, manifest: Manifest, write_generation: Callable[[Path], None]) -> None:
    """Create a gallery atomically, readable only by its owner. If two processes race, the first one's gallery stays.

    Args:
        directory: A path that does not exist or is an empty directory.
        manifest: The initial manifest.
        write_generation: Writes the initial generation into the directory that it is given.
    """
    directory = directory.resolve()
    if directory.exists() and (directory.is_file() or any(directory.iterdir())) and not is_gallery(directory):
        raise InputError(t"{directory} exists and is not a gallery; choose another {Parameter('gallery')}")
    check_output_file(directory / MANIFEST_FILE_NAME)
    existing_ancestor = next(parent for parent in directory.parents if parent.exists())
    directory.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = Path(tempfile.mkdtemp(dir=directory.parent, prefix=f".{directory.name}.partial-"))
    try:
        write_generation(manifest.get_generation_directory(staging_directory))
        commit_generation(staging_directory, manifest)
        if directory.exists():
            directory.rmdir()
        staging_directory.rename(directory)
    except OSError:
        if not is_gallery(directory):
            raise
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    durability.sync_files([directory], existing_ancestor)
