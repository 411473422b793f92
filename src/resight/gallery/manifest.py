"""gallery.json: the current generation, its model and its settings."""

import json
from pathlib import Path

from pydantic import ConfigDict, Field

from resight.config.base import BaseConfig
from resight.errors import StorageError
from resight.files import write_bytes
from resight.gallery.errors import wrap_storage_errors

# Format 3 stores tracks and people. migration.py converts the earlier ones.
FORMAT_VERSION = 3
MANIFEST_FILE_NAME = "gallery.json"


class Manifest(BaseConfig):
    """The content of gallery.json.

    Each alias is a stored key and must not change. A new field needs a default, which older galleries get.

    Attributes:
        format_version: The version of the gallery format.
        generation: The number of the current generation.
        model_id: The id of the model that produced the embeddings.
        embedding_dim: The length of an embedding.
        linked_count: The number of linked entries when the generation was written.
        stores_thumbnails: Whether new entries get a thumbnail.
    """

    model_config = ConfigDict(validate_by_name=True, extra="ignore")  # earlier formats have further keys

    format_version: int = Field(default=FORMAT_VERSION, alias="format_version")
    generation: int = Field(default=0, alias="generation")
    model_id: str = Field(alias="model_id")
    embedding_dim: int = Field(alias="dimensions")
    linked_count: int = Field(default=0, alias="settled")
    stores_thumbnails: bool = Field(default=True, alias="thumbnails")

    def get_generation_directory(self, gallery_directory: Path) -> Path:
        """Return the directory of this manifest's generation."""
        return gallery_directory / f"generation-{self.generation}"


def is_gallery(directory: Path) -> bool:
    """Return whether `directory` has a manifest."""
    return (directory / MANIFEST_FILE_NAME).is_file()


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest of the gallery in `directory`.

    Raises:
        StorageError: The manifest is missing, damaged or of a newer format.
    """
    if not is_gallery(directory):
        raise StorageError(
            f"{directory} is not a gallery, because it has no {MANIFEST_FILE_NAME}; create one with `resight index`"
        )
    with wrap_storage_errors(directory):
        values = json.loads((directory / MANIFEST_FILE_NAME).read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise StorageError(f"{directory} has gallery format {values['format_version']}; upgrade resight to open it")
        return Manifest.model_validate(values)


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Replace the manifest of the gallery in `directory` atomically."""
    write_bytes(directory / MANIFEST_FILE_NAME, manifest.model_dump_json(indent=1, by_alias=True).encode())
