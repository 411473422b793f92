"""An open gallery: consistent reads of the current generation, and exclusive writes."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from numpy.typing import NDArray

from resight.backends.device import DeviceLike, select_device
from resight.data.images import ImageLike
from resight.embedding.embedder import Embedder
from resight.errors import InputError, StorageError
from resight.gallery import storage
from resight.gallery.errors import wrap_storage_errors
from resight.gallery.generation import Generation
from resight.gallery.manifest import FORMAT_VERSION, Manifest, read_manifest
from resight.gallery.snapshot import Snapshot
from resight.gallery.table import check_fork_safety


class _GenerationCache:
    """Holds the most recently opened generation of the gallery in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._generation: Generation | None = None

    def open_generation(self, manifest: Manifest) -> Generation:
        with self._lock:
            if self._generation is None or self._generation.manifest != manifest:
                self._generation = Generation(self._directory, manifest)
            return self._generation


class Gallery:
    """An open gallery, which keeps the model and the embeddings in memory between calls. It is thread-safe.

    Attributes:
        directory: The gallery's directory.
        device: The device for embedding and rebuilding. "auto" is resolved for each job, because it depends on the
            job's size.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.device: DeviceLike = "auto"
        self._cache = _GenerationCache(self.directory)
        is_outdated = read_manifest(self.directory).format_version < FORMAT_VERSION
        if is_outdated and os.access(self.directory, os.W_OK):
            self.recover_interrupted_write()

    def __repr__(self) -> str:
        return f"Gallery({str(self.directory)!r}, device={getattr(self.device, 'name', self.device)!r})"

    def with_device(self, device: DeviceLike) -> Gallery:
        """Return a gallery that shares this one's caches and computes on `device`. "auto" returns this gallery."""
        if str(device).strip().lower() == "auto":
            return self
        gallery = copy.copy(self)
        gallery.device = select_device(device)
        return gallery

    def read[T](self, operation: Callable[[Generation], T]) -> T:
        """Return the result of `operation` on the current generation.

        Readers take no lock, so `operation` is repeated if a writer replaces the generation while it runs. If it
        fails because a power loss interrupted an add, that add is rolled back and `operation` is repeated.
        """
        check_fork_safety()
        may_recover = True
        while True:
            manifest = read_manifest(self.directory)
            try:
                with wrap_storage_errors(self.directory):
                    result = operation(self._cache.open_generation(manifest))
            except InputError as error:
                if may_recover and isinstance(error, StorageError) and storage.has_pending_transaction(self.directory):
                    may_recover = False
                    self.recover_interrupted_write()
                if read_manifest(self.directory) == manifest:
                    raise
            else:
                if read_manifest(self.directory) == manifest:
                    return result

    def load_snapshot(self) -> Snapshot:
        """Return the entries and people as of the last commit."""
        return self.read(Generation.load_snapshot)

    def load_embedder(self, image_count: int = 1) -> Embedder:
        """Return a cached embedder for the current model, suited to a job of `image_count` images."""
        return self.read(lambda generation: generation.load_embedder(self.device, image_count))

    def read_with_embeddings[T](self, images: Sequence[ImageLike], operation: Callable[[Generation, NDArray], T]) -> T:
        """Like `read`, but also pass `operation` the (Q, D) embeddings of `images` under that generation's model.

        `operation` must not return None. The images are embedded again if an upgrade changes the model meanwhile.
        """

        def run_if_model_matches(model_id: str, embeddings: NDArray, generation: Generation) -> T | None:
            return operation(generation, embeddings) if generation.manifest.model_id == model_id else None

        while True:
            embedder = self.load_embedder()
            embeddings = embedder(images)  # outside `read`, which would report a decoding error as gallery damage
            result = self.read(partial(run_if_model_matches, embedder.model_id, embeddings))
            if result is not None:
                return result

    def count_entries(self) -> int:
        """Return the number of entries."""
        return self.read(lambda generation: generation.table.count_entries())

    @contextmanager
    def acquire_write_lock(self) -> Iterator[Generation]:
        """Block until this is the only writer, and yield the current generation, in the current format."""
        check_fork_safety()
        with wrap_storage_errors(self.directory), storage.acquire_write_lock(self.directory):
            manifest = read_manifest(self.directory)
            if manifest.format_version < FORMAT_VERSION:
                from resight.gallery.migration import migrate_gallery

                migrate_gallery(self.directory, self._cache.open_generation(manifest))
            yield self._cache.open_generation(read_manifest(self.directory))

    def recover_interrupted_write(self) -> None:
        """Clean up after a killed writer and migrate an earlier format, which taking the write lock does."""
        with self.acquire_write_lock():
            pass
