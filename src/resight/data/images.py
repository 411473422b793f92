"""Decoding, resizing and thumbnail encoding of images."""

import io
import struct
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from resight import limits
from resight.data.crops import Crops
from resight.errors import DataError, InputError, summarize_error
from resight.parallel import get_thread_count
from resight.progress import track_progress

MAX_IN_MEMORY_BYTES = 2**30  # A larger array of decoded images is memory-mapped.
_ALLOWED_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM", "GIF")  # Some other decoders run external programs.
_BACKGROUND_COLOR = (124, 116, 104, 255)  # ImageNet's mean color
_THUMBNAIL_SIZE = (128, 128)
_DECODE_CHUNK_SIZE = 256
_MAX_REPORTED_ERRORS = 10


class Upload(NamedTuple):
    """An image file from an untrusted client, to which a lower pixel limit applies.

    Attributes:
        name: The file name, for messages.
        content: The encoded image.
    """

    name: str
    content: bytes


type ImageLike = str | Path | Upload | NDArray | Image.Image


def to_image_list(images: ImageLike | Sequence[ImageLike]) -> list[ImageLike]:
    """Return a single image, a sequence of images or an (N, H, W, C) array as a list of images."""
    is_single_image = isinstance(images, str | Path | Upload | Image.Image) or getattr(images, "ndim", 4) < 4
    return [images] if is_single_image else list(images)  # type: ignore[list-item, arg-type]


def open_image(source: ImageLike) -> Image.Image:
    """Return `source` as 8-bit RGB, with its EXIF orientation applied.

    Args:
        source: A path, an upload, a Pillow image, or a uint8 array in grayscale, RGB or RGBA channel order.

    Raises:
        DataError: The file is missing, corrupt or too large, or the array has an unsupported dtype or shape.
    """
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or not source.size or source.ndim < 2 or source.shape[2:] not in ((), (3,), (4,)):
            raise DataError(f"an image is {source.dtype} of shape {source.shape}; pass (height, width, 3) uint8 RGB")
        source = Image.fromarray(source)
    if isinstance(source, Image.Image):
        return _convert_to_rgb(ImageOps.exif_transpose(source))
    if isinstance(source, Upload):
        return _decode_file(io.BytesIO(source.content), source.name, limits.MAX_UPLOAD_PIXELS)
    return _decode_file(source, str(source), limits.MAX_IMAGE_PIXELS)


def _decode_file(file: str | Path | io.BytesIO, name: str, max_pixels: int) -> Image.Image:
    try:
        with Image.open(file, formats=_ALLOWED_FORMATS) as image:
            if image.width * image.height > max_pixels:
                raise ValueError(f"its {image.width:,} x {image.height:,} pixels exceed the limit of {max_pixels:,}")
            exif = image.getexif()
            for tag in set(exif) - {ExifTags.Base.Orientation}:
                del exif[tag]  # exif_transpose serializes the remaining tags, and raises on a malformed one
            ImageOps.exif_transpose(image, in_place=True)
            return _convert_to_rgb(image)
    except FileNotFoundError as error:
        raise DataError(f"the image {name} does not exist") from error
    except Image.UnidentifiedImageError as error:
        formats = ", ".join(_ALLOWED_FORMATS)
        raise DataError(f"the image {name} is unreadable (it is empty, or not one of {formats})") from error
    except (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        raise DataError(f"the image {name} is unreadable ({summarize_error(error)})") from error


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("it has floating-point pixels, whose range is unknown")
    if image.mode.startswith("I"):  # Pillow's conversion would clip 16-bit values to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND_COLOR), image.convert("RGBA"))
    return image.convert("RGB")


def resize_image(image: Image.Image, height: int, width: int, resize: str = "bicubic") -> Image.Image:
    """Return `image` resized by the interpolation that `resize` names, without preserving its aspect ratio."""
    return image.resize((width, height), Image.Resampling[resize.upper()])


def encode_thumbnail(image: Image.Image) -> bytes:
    """Return `image` as a JPEG of at most 128 x 128 pixels, without the metadata of its file."""
    thumbnail = image.copy()
    thumbnail.thumbnail(_THUMBNAIL_SIZE)
    thumbnail.info = {}
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=85)
    return buffer.getvalue()


def map_images[T](crops: Crops, function: Callable[[int, Image.Image], T]) -> list[T]:
    """Decode the image of each crop in a thread pool, and return `function(index, image)` for each, in row order.

    Raises:
        DataError: Images are missing or unreadable. All images are tried first, so that one message reports them.
    """

    def process_chunk(start_index: int) -> tuple[list[T], list[str]]:
        chunk_results = []
        chunk_errors = []
        for index in range(start_index, min(len(crops), start_index + _DECODE_CHUNK_SIZE)):
            try:
                chunk_results.append(function(index, open_image(crops.get_image_path(index))))
            except InputError as error:
                chunk_errors.append(str(error))
        return chunk_results, chunk_errors

    results: list[T] = []
    errors: list[str] = []
    with ThreadPoolExecutor(get_thread_count()) as executor, track_progress("Reading images", len(crops)) as advance:
        for chunk_results, chunk_errors in executor.map(process_chunk, range(0, len(crops), _DECODE_CHUNK_SIZE)):
            results += chunk_results
            errors += chunk_errors
            advance(len(chunk_results))
    if errors:
        summary = "; ".join(errors[:_MAX_REPORTED_ERRORS])
        if len(errors) > _MAX_REPORTED_ERRORS:
            summary += f"; and {len(errors) - _MAX_REPORTED_ERRORS:,} more"
        raise DataError(f"{crops.source}: {summary}. Restore each file, or correct or remove its row")
    return results


def verify_images(crops: Crops) -> None:
    """Raise DataError if the image of any crop is missing or cannot be decoded."""
    map_images(crops, lambda index, image: None)


def decode_images(
    crops: Crops, height: int, width: int, temporary_directory: Path | None = None, *, resize: str = "bicubic"
) -> NDArray:
    """Decode and resize the images of all crops.

    Args:
        crops: N crops.
        height: The output height in pixels.
        width: The output width in pixels.
        temporary_directory: The directory for the anonymous file that backs an array larger than
            MAX_IN_MEMORY_BYTES; the system's by default. The file does not outlive the process.
        resize: The interpolation: "bicubic" or "bilinear".

    Returns:
        (N, height, width, 3) uint8 RGB images.

    Raises:
        DataError: Images are missing or unreadable.
    """
    shape = (len(crops), height, width, 3)
    if np.prod(shape) > MAX_IN_MEMORY_BYTES:
        with tempfile.TemporaryFile(dir=temporary_directory) as file:
            # Allocate every block now: a full disk raises OSError here, but SIGBUS once the file is mapped.
            for _ in range(len(crops)):
                file.write(bytes(3 * height * width))
            file.flush()
            images: NDArray = np.memmap(file, np.uint8, "r+", shape=shape)
    else:
        images = np.empty(shape, np.uint8)

    def store_image(index: int, image: Image.Image) -> None:
        images[index] = resize_image(image, height, width, resize)

    map_images(crops, store_image)
    return images
