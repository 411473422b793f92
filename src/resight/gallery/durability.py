"""Flushing to disk, and the rollback journal that makes an add survive a power loss.

LanceDB writes data files and then a version manifest, and syncs neither. A power loss can therefore leave a manifest
that is empty or that refers to lost data, which makes the whole table unreadable. So the last durable version is
recorded in a journal before each transaction, and the journal is deleted once the transaction's files are synced.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from resight.files import write_bytes

_JOURNAL_FILE_NAME = "rollback-version"
_VERSIONS_DIRECTORY_NAME = "_versions"
_MAX_UINT64 = 2**64 - 1


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's list of entries, to disk."""
    is_directory = path.is_dir()
    if is_directory and os.name == "nt":  # Windows cannot open a directory
        return
    file_descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_RDWR)
    try:
        os.fsync(file_descriptor)
    finally:
        os.close(file_descriptor)


def list_files(directory: Path) -> set[str]:
    """Return the paths of all files under `directory`, as strings, which are much cheaper than `Path` objects."""
    return {f"{parent}{os.sep}{name}" for parent, _, names in os.walk(directory) for name in names}


def sync_files(file_paths: Iterable[str | Path], root_directory: Path) -> None:
    """Flush the files, and then their ancestor directories up to and including `root_directory`."""
    directories: set[Path] = set()
    for path in map(Path, file_paths):
        sync_path(path)
        directories.update(parent for parent in path.parents if parent.is_relative_to(root_directory))
    for directory in sorted(directories, reverse=True):
        sync_path(directory)


def has_journal(table_directory: Path) -> bool:
    """Return whether a transaction on the table is in progress or was interrupted."""
    return (table_directory / _JOURNAL_FILE_NAME).exists()


@contextmanager
def journal_transaction(table_directory: Path, version: int) -> Iterator[None]:
    """Make the block's LanceDB commits durable by the time it exits. The caller holds the write lock.

    Args:
        table_directory: The table's directory.
        version: The table's current version, to which a crash in the block rolls back.
    """
    journal_path = table_directory / _JOURNAL_FILE_NAME
    write_bytes(journal_path, str(version).encode())
    sync_path(table_directory)
    existing_paths = list_files(table_directory)
    try:
        yield
    finally:
        # A LanceDB commit is atomic for a running system, so the table is also consistent after an exception.
        new_paths = {Path(path) for path in list_files(table_directory) - existing_paths}
        version_paths = {path for path in new_paths if path.parent.name == _VERSIONS_DIRECTORY_NAME}
        sync_files(new_paths - version_paths, table_directory)
        sync_files(version_paths, table_directory)
        journal_path.unlink()
        sync_path(table_directory)


def copy_rolled_back_table(source_directory: Path, target_directory: Path) -> None:
    """Copy a table that has a journal, without the journal and the versions after the one that it records."""
    durable_version = int((source_directory / _JOURNAL_FILE_NAME).read_bytes())

    def is_durable_manifest(name: str) -> bool:
        number, _, suffix = name.partition(".")
        if suffix != "manifest":
            return False
        # Lance names a manifest after its version or, so that the newest sorts first, after the complement of it.
        return min(int(number), _MAX_UINT64 - int(number)) <= durable_version

    def list_ignored_names(directory: str, names: list[str]) -> list[str]:
        if Path(directory).name == _VERSIONS_DIRECTORY_NAME:
            return [name for name in names if not is_durable_manifest(name)]
        return [_JOURNAL_FILE_NAME]

    shutil.copytree(source_directory, target_directory, ignore=list_ignored_names)
