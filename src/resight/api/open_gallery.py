"""`open_gallery`: keep a gallery in memory between calls."""

from pathlib import Path
from typing import TYPE_CHECKING

from resight.backends.device import DeviceLike
from resight.extras import require_extra

if TYPE_CHECKING:
    from resight.gallery.store import Gallery

type GalleryLike = str | Path | Gallery


# Quoted, so that inspect.signature does not evaluate a name that needs an optional extra.
def open_gallery(gallery: GalleryLike, *, device: DeviceLike = "auto") -> "Gallery":  # noqa: UP037
    """Open a gallery. Pass the result as `gallery` to other functions to keep the model and embeddings loaded.

    Args:
        gallery: A gallery directory, or an open gallery.
        device: The device of later calls that leave their `device` at "auto". With "auto" or "cpu", small jobs run
            the exported ONNX encoder on the CPU. An accelerator runs the torch model.

    Returns:
        A thread-safe handle that sees the changes of other processes.

    Raises:
        StorageError: The directory is not a gallery, is damaged, or has a newer format.
    """
    require_extra("gallery")
    from resight.gallery.store import Gallery

    if isinstance(gallery, str | Path):
        gallery = Gallery(gallery)
    return gallery.with_device(device)
