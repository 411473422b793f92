import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import resight
from resight.data import images
from resight.data.images import Upload, encode_thumbnail, open_image

GRADIENT = np.linspace(0, 255, 32).astype(np.uint8)[:, None].repeat(16, axis=1)
RGB_IMAGE = np.stack([GRADIENT, GRADIENT[::-1], np.full_like(GRADIENT, 90)], axis=2)
GRAY_IMAGE = np.stack([GRADIENT] * 3, axis=2)


def create_palette_image():
    image = Image.fromarray(np.indices(GRADIENT.shape, np.uint8)[0])
    image.putpalette(RGB_IMAGE[:, 0].tobytes())
    return image


def create_rotated_image():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(RGB_IMAGE)), {"exif": exif, "quality": 98, "subsampling": 0}


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("gray.png", Image.fromarray(GRADIENT), {}, GRAY_IMAGE),
        ("palette.PNG", create_palette_image(), {}, RGB_IMAGE),
        ("alpha.png", Image.fromarray(RGB_IMAGE).convert("RGBA"), {}, RGB_IMAGE),
        ("transparent.png", Image.new("RGBA", (16, 32), (255, 0, 0, 0)), {}, np.full(RGB_IMAGE.shape, (124, 116, 104))),
        ("cmyk.JPG", Image.fromarray(RGB_IMAGE).convert("CMYK"), {"quality": 98}, RGB_IMAGE),
        ("16_bit.png", Image.fromarray(GRADIENT.astype(np.uint16) * 257), {}, GRAY_IMAGE),
        ("16_bit.tif", Image.fromarray(GRADIENT.astype(np.uint16) * 257), {}, GRAY_IMAGE),
        ("16_bit.pgm", Image.fromarray(GRADIENT.astype(np.int32) * 257), {}, GRAY_IMAGE),
        ("rotated.jpg", *create_rotated_image(), RGB_IMAGE),
        ("single_pixel.bmp", Image.fromarray(RGB_IMAGE[:1, :1]), {}, RGB_IMAGE[:1, :1]),
    ],
)
def test_open_image_converts_every_mode_to_rgb(tmp_path, name, image, options, expected):
    image.save(tmp_path / name, **options)
    assert_allclose(np.asarray(open_image(tmp_path / name), int), expected, atol=4)


def create_oversized_png(side_length):
    """Return a 1 x 1 PNG whose header declares a square of `side_length` pixels."""
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "PNG")
    header = b"IHDR" + struct.pack(">II", side_length, side_length) + buffer.getvalue()[24:29]
    return buffer.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + buffer.getvalue()[33:]


def test_check_reports_every_invalid_image_and_ignores_other_files(tmp_path):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(128, 64, 3), dtype=np.uint8)).save(buffer, "JPEG")
    valid_jpeg = buffer.getvalue()
    invalid_files = {
        "truncated.jpg": valid_jpeg[: len(valid_jpeg) // 2],
        "empty.jpg": b"",
        "over_limit.png": create_oversized_png(9000),
        "over_pillow_limit.png": create_oversized_png(10**5),
    }
    for name, content in {**invalid_files, "good.jpg": valid_jpeg, "Thumbs.db": b"x", "._good.jpg": b"x"}.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(resight.InputError) as error_info:
        resight.check(tmp_path)
    assert [name in str(error_info.value) for name in [*invalid_files, "good", "Thumbs"]] == [True] * 4 + [False] * 2


def test_upload_has_lower_pixel_limit():
    with pytest.raises(resight.InputError, match=r"a\.png .* limit of 16,000,000"):
        open_image(Upload("a.png", create_oversized_png(4001)))


def test_thumbnail_has_no_metadata():
    buffer = io.BytesIO()
    Image.fromarray(RGB_IMAGE).resize((300, 600)).save(buffer, "JPEG", comment="secret")
    thumbnail = encode_thumbnail(open_image(Upload("a.jpg", buffer.getvalue())))
    assert b"secret" not in thumbnail
    assert Image.open(io.BytesIO(thumbnail)).size == (64, 128)


def test_map_images_sizes_pool_by_thread_count(tmp_path, monkeypatch):
    Image.fromarray(RGB_IMAGE).save(tmp_path / "a.png")
    executor_spy = mock.Mock(wraps=ThreadPoolExecutor)
    monkeypatch.setattr(images, "ThreadPoolExecutor", executor_spy)
    monkeypatch.setattr(images, "get_thread_count", lambda: 3)
    assert images.map_images(resight.read_crops(tmp_path), lambda index, image: image.size) == [(16, 32)]
    executor_spy.assert_called_once_with(3)


def test_malformed_exif_tag_does_not_prevent_rotation(tmp_path):
    orientation_entry = struct.pack(">HHIHH", 0x0112, 3, 1, 6, 0)
    text_resolution_entry = struct.pack(">HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + orientation_entry + text_resolution_entry + bytes(4)
    Image.new("RGB", (8, 4)).save(tmp_path / "rotated.jpg", exif=exif)
    assert open_image(tmp_path / "rotated.jpg").size == (4, 8)
