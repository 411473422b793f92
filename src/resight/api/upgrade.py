"""`upgrade`: map a gallery's embeddings to a descendant model, without the images."""

from dataclasses import dataclass

from resight.api.open_gallery import GalleryLike, open_gallery
from resight.backends.device import DeviceLike
from resight.embedding.embedder import ModelLike
from resight.extras import require_extra
from resight.models.serialization import load_model
from resight.results import Result


@dataclass(frozen=True, kw_only=True, repr=False)
class UpgradeResult(Result):
    """The result of `upgrade`.

    Attributes:
        entries: The number of entries in the gallery.
        previous: The id of the gallery's model before the call.
        model_id: The id of the gallery's model now.
    """

    entries: int
    previous: str
    model_id: str


def upgrade(*, gallery: GalleryLike, model: ModelLike, device: DeviceLike = "auto") -> UpgradeResult:
    """Switch a gallery to a descendant of its model, atomically and without reading any image.

    Args:
        gallery: A gallery directory, or an open gallery.
        model: A model or its directory. It descends from the gallery's model through any number of `learn` calls
            with `parent`. The gallery's current model changes nothing.
        device: The device that links any recently added entries: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Raises:
        InputError: `model` does not descend from the gallery's model.
        StorageError: The disk is full or the gallery is damaged.
    """
    require_extra("gallery")
    from resight.gallery.rebuild import upgrade_embeddings

    gallery = open_gallery(gallery, device=device)
    target_model = load_model(model)
    previous_model_id, entry_count = upgrade_embeddings(gallery, target_model)
    return UpgradeResult(entries=entry_count, previous=previous_model_id, model_id=target_model.model_id)
