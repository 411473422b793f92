"""`index`: add crops to a gallery."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resight import limits
from resight.api.open_gallery import GalleryLike, open_gallery
from resight.backends.device import DeviceLike
from resight.data.images import Upload
from resight.data.loader import DataLike, read_crops
from resight.data.times import parse_time
from resight.embedding.embedder import Embedder, ModelLike
from resight.errors import InputError, Parameter
from resight.extras import require_extra
from resight.gallery.manifest import is_gallery
from resight.results import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class IndexResult(Result):
    """The result of `index`.

    Attributes:
        added: The number of new entries.
        updated: The number of entries that were replaced because their file, metadata or model changed.
        unchanged: The number of files in `data` that were not embedded again.
        skipped: The number of files in `data` that were not added because `forget` had erased them.
        entries: The number of entries in the gallery.
        people: The number of people in the gallery.
        model_id: The id of the gallery's model.
    """

    added: int
    updated: int
    unchanged: int
    skipped: int
    entries: int
    people: int
    model_id: str


def index(
    data: DataLike,
    *,
    gallery: GalleryLike,
    model: ModelLike | None = None,
    site: str | None = None,
    thumbnails: bool | None = None,
    restore_erased: bool = False,
    device: DeviceLike = "auto",
) -> IndexResult:
    """Add the crops of `data` that are new or have changed to a gallery, and link them to its people.

    Args:
        data: The crops. An entry is identified by the absolute path of its file.
        gallery: A gallery directory, which is created if necessary, or an open gallery.
        model: Any model that `Embedder` accepts. It is required to create a gallery, which stores a copy with its
            preprocessing, and must otherwise be the gallery's model.
        site: The site of the crops, within which they are linked and which selects the model's transition times. By
            default, the site name of `data`.
        thumbnails: Whether to store a thumbnail of each crop for the web page. The gallery remembers it for later
            entries, and a new gallery stores them.
        restore_erased: Also add the crops that `forget` has erased.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps". Without `model`, "auto" embeds fewer than 2,048 crops with
            the gallery's ONNX encoder on the CPU.

    Raises:
        InputError: An image is unreadable, or `model` is missing or is not the gallery's. Nothing has been written.
        StorageError: The disk is full or the gallery is damaged.
    """
    require_extra("gallery")
    from resight.gallery import ingestion
    from resight.gallery.changes import StoredState, find_changes
    from resight.gallery.rebuild import create_gallery
    from resight.video.clip_store import read_crop_boxes

    crops = read_crops(data)
    limits.check_limit(crops.source, len(crops), limits.MAX_GALLERY_ENTRIES, "crops", "split them among galleries")
    site = site or crops.site
    boxes = read_crop_boxes(crops)

    embedder: Embedder | None
    if isinstance(gallery, str | Path) and not is_gallery(Path(gallery)):
        if model is None:
            raise InputError(t"{gallery} is not a gallery yet; to create it, give {Parameter('model')}")
        embedder = Embedder(model, device=device)
        model_id = embedder.model_id
        changes = find_changes(crops, boxes, site, model_id, StoredState(), with_thumbnails=thumbnails is not False)
        gallery = create_gallery(Path(gallery), embedder).with_device(device)
    else:
        gallery = open_gallery(gallery, device=device)
        embedder = None if model is None else Embedder(model, device=gallery.device)
        model_id = embedder.model_id if embedder else gallery.read(lambda generation: generation.manifest.model_id)
        gallery.recover_interrupted_write()  # entries that will be rolled back must not count as unchanged
        stored = ingestion.read_stored_state(gallery, model_id)
        if restore_erased:
            stored = stored._replace(erased_ids=())
        if thumbnails is None:
            thumbnails = gallery.read(lambda generation: generation.manifest.stores_thumbnails)
        changes = find_changes(crops, boxes, site, model_id, stored, with_thumbnails=thumbnails)
    if thumbnails is not None:
        ingestion.set_thumbnail_storage(gallery, thumbnails)
    if changes.skipped_count:
        log.warning("%d crops were erased earlier, and are not added again.", changes.skipped_count)
    ingestion.warn_if_site_is_unknown(gallery, crops, site)
    added_count = ingestion.apply_changes(gallery, changes, embedder)
    return IndexResult(
        added=added_count,
        updated=len(changes.entries) - added_count,
        unchanged=changes.unchanged_count,
        skipped=changes.skipped_count,
        entries=gallery.count_entries(),
        people=gallery.read(lambda generation: generation.table.count_people()),
        model_id=model_id,
    )


def index_uploads(
    uploads: Sequence[Upload],
    *,
    gallery: GalleryLike,
    camera: str = "",
    time: str | float | None = None,
    recording: str = "",
    site: str | None = None,
) -> list[dict[str, Any]]:
    """Add images that have no file. The same image with the same name and metadata is the same entry.

    Args:
        uploads: The names and contents of the images.
        gallery: A gallery directory, or an open gallery.
        camera: The camera that took the images.
        time: Their time, as seconds or as a date and time.
        recording: Their recording.
        site: Their site. By default, the gallery's largest site that has `camera`, or else its largest site.

    Returns:
        Each distinct entry, with the keys of a search hit up to `person`.
    """
    gallery = open_gallery(gallery)
    from resight.gallery.ingestion import add_uploads

    seconds = math.nan if time is None else parse_time(time, "time")
    return add_uploads(gallery, uploads, site, camera, recording, seconds)
