"""Reading the thumbnails of gallery entries. It requires the `gallery` extra."""

from collections.abc import Sequence

from resight.api.open_gallery import GalleryLike, open_gallery
from resight.gallery.schema import Column


def read_thumbnails(entries: Sequence[str], *, gallery: GalleryLike) -> dict[str, bytes]:
    """Return the JPEG thumbnails of the entry ids `entries` by id, without those that do not exist or have none."""
    if not entries:
        return {}
    rows = open_gallery(gallery).read(lambda generation: generation.table.read_by_ids([Column.THUMBNAIL], entries))
    thumbnails = zip(entries, rows[Column.THUMBNAIL].to_pylist(), strict=True)
    return {entry_id: thumbnail for entry_id, thumbnail in thumbnails if thumbnail}
