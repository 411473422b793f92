"""The record of erased entries, which keeps `index` from adding them again.

The file holds a random key, followed by the sorted keyed hashes of the entry ids. No path can be read from it, and
the hashes of two galleries cannot be compared.
"""

import hashlib
import secrets
from collections.abc import Iterable
from itertools import batched
from pathlib import Path

from resight.files import write_bytes
from resight.gallery.storage import TOMBSTONE_FILE_NAME

_RECORD_SIZE = 16  # bytes, of the key and of each hash


class Tombstones:
    """The set of erased entry ids of the generation in `generation_directory`."""

    def __init__(self, generation_directory: Path) -> None:
        path = generation_directory / TOMBSTONE_FILE_NAME
        content = path.read_bytes() if path.exists() else secrets.token_bytes(_RECORD_SIZE)
        self._key, *digests = map(bytes, batched(content, _RECORD_SIZE, strict=True))
        self._digests = set(digests)

    def __contains__(self, entry_id: object) -> bool:
        return self._compute_digest(str(entry_id)) in self._digests

    def _compute_digest(self, entry_id: str) -> bytes:
        return hashlib.blake2b(entry_id.encode(), key=self._key, digest_size=_RECORD_SIZE).digest()

    def add_entries(self, entry_ids: Iterable[str]) -> None:
        """Add `entry_ids` to the set in memory."""
        self._digests.update(map(self._compute_digest, entry_ids))

    def write_file(self, generation_directory: Path) -> None:
        """Store the set in `generation_directory`."""
        write_bytes(generation_directory / TOMBSTONE_FILE_NAME, b"".join([self._key, *sorted(self._digests)]))
