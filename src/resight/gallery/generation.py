"""One open generation of a gallery: its table, its model and a cached snapshot of its people."""

import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from resight.backends.device import CPU, DeviceLike
from resight.embedding.embedder import Embedder
from resight.errors import InputError
from resight.gallery import table
from resight.gallery.errors import create_storage_error
from resight.gallery.manifest import FORMAT_VERSION, Manifest
from resight.gallery.profiles import read_profile_index
from resight.gallery.schema import Column, column_to_array
from resight.gallery.snapshot import SNAPSHOT_COLUMNS, LinkedEntries, Snapshot
from resight.gallery.storage import ENCODER_FILE_NAME, MODEL_DIRECTORY_NAME
from resight.models.format import read_card, read_time_models

if TYPE_CHECKING:
    from resight.spatiotemporal.model import TransitionTimeModel

_TORCH_THRESHOLD = 2048  # images; the exported encoder finishes fewer before torch has been imported


class Generation:
    """An open generation. It is thread-safe, and each call sees all earlier commits.

    Attributes:
        manifest: The manifest that names this generation.
        directory: The generation's directory.
        model_directory: The directory of the gallery's copy of the model.
        is_onnx_only: Whether the model is an ONNX file, so that `model_directory` does not exist.
        table: The entries.
    """

    def __init__(self, gallery_directory: Path, manifest: Manifest) -> None:
        self.manifest = manifest
        self.directory = manifest.get_generation_directory(gallery_directory)
        self.model_directory = self.directory / MODEL_DIRECTORY_NAME
        self.is_onnx_only = manifest.format_version > 1 and not self.model_directory.exists()
        self.table = table.EntryTable(self.directory)
        self._embedders: dict[tuple[Path, DeviceLike], Embedder] = {}
        self._cache_lock = threading.Lock()
        self._snapshot: Snapshot | None = None
        self._cached_version = -1

    def load_embedder(self, device: DeviceLike, image_count: int = 1) -> Embedder:
        """Return a cached embedder for the gallery's model.

        A small job on "auto" or the CPU uses the exported ONNX encoder, which starts without torch. Any other job
        uses the torch model, if there is one.

        Args:
            device: "auto" or a resolved device.
            image_count: The size of the job.
        """
        encoder_path = self.directory / ENCODER_FILE_NAME
        use_onnx = device in ("auto", CPU) and image_count < _TORCH_THRESHOLD and encoder_path.exists()
        path = encoder_path if use_onnx or self.is_onnx_only else self.model_directory
        if (path, device) not in self._embedders:
            try:
                self._embedders[path, device] = Embedder(path, device=device)
            except InputError as error:  # the file belongs to the gallery, so it is not the caller's input
                raise create_storage_error(self.directory.parent, error.__cause__ or error) from error
        return self._embedders[path, device]

    @cached_property
    def model_site_names(self) -> list[str]:
        """The sites that the model was trained on."""
        if self.is_onnx_only:
            return []
        return [site["name"] for site in read_card(self.model_directory)["sites"]]

    def read_time_models(self) -> dict[str, TransitionTimeModel | None]:
        """Return the transition time model of each of the model's sites, or None for a site that has none."""
        return {} if self.is_onnx_only else read_time_models(self.model_directory)

    @cached_property
    def time_models(self) -> dict[str, TransitionTimeModel]:
        """The transition time models that have a nonzero weight, by site name."""
        time_models = self.read_time_models()
        return {site: time_model for site, time_model in time_models.items() if time_model and time_model.weight}

    @cached_property
    def _linked_entries(self) -> LinkedEntries:
        """The rows that were written with the generation. Later commits only replace them, so they are read once."""
        if self.manifest.format_version < FORMAT_VERSION:
            from resight.gallery.migration import link_in_memory

            return link_in_memory(self)
        is_cached = self.manifest.linked_count <= table.MAX_CACHED_ENTRIES
        columns = (*SNAPSHOT_COLUMNS, Column.EMBEDDING) if is_cached else SNAPSHOT_COLUMNS
        rows = self.table.read_columns(columns, Column.IS_LINKED)
        embeddings = column_to_array(rows[Column.EMBEDDING]) if is_cached else None
        return LinkedEntries(rows.select(SNAPSHOT_COLUMNS), embeddings, read_profile_index(self.directory))

    def load_snapshot(self) -> Snapshot:
        """Return the entries and people as of the last commit."""
        with self._cache_lock:
            version = self.table.version
            if self._snapshot is None or version != self._cached_version:
                linked_entries = self._linked_entries
                unlinked_rows = None
                if self.manifest.format_version == FORMAT_VERSION:
                    columns = (*SNAPSHOT_COLUMNS, Column.EMBEDDING)
                    unlinked_rows = self.table.read_columns(columns, f"NOT {Column.IS_LINKED}")
                self._snapshot = Snapshot(linked_entries, unlinked_rows, self.table)
                self._cached_version = version
            return self._snapshot
