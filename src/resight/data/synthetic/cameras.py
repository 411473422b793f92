"""Synthetic cameras: their backgrounds, photometric distortions and rendered crops."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from resight.data.synthetic.appearance import Appearance, convert_hsv_to_rgb
from resight.data.synthetic.figure import Canvas, draw_person

_CROP_HEIGHT = 128
_CROP_WIDTH = 64
_BACKGROUND_WIDTH = 4 * _CROP_WIDTH
_SUPERSAMPLING_FACTOR = 2  # Pillow does not antialias shapes, so they are drawn larger and downsampled.
_HAZE_INTENSITY = 150
_VIEWPOINTS = ("front", "back", "side")
_TEXTURES = ("bricks", "boards", "siding", "foliage")


@dataclass(frozen=True, kw_only=True)
class Camera:
    """The rendering parameters of one camera.

    Attributes:
        background: An image wider than a crop, so that the visible region moves along a track.
        channel_gains: (3,) product of the color cast and the brightness.
        haze_fraction: The weight of a uniform gray in the output.
        noise_std: The standard deviation of the sensor noise, in 8-bit levels.
        viewpoint: "front", "back" or "side".
        person_scale: The relative size of a person in the crop.
    """

    background: Image.Image
    channel_gains: NDArray
    haze_fraction: float
    noise_std: float
    viewpoint: str
    person_scale: float


def sample_cameras(camera_count: int, rng: Generator) -> list[Camera]:
    """Return `camera_count` random cameras."""
    # Parameters are evenly spaced and then permuted, so that no seed yields two similar cameras.
    hues = rng.random() + np.arange(camera_count) / camera_count
    brightness = rng.permutation(np.linspace(0.8, 1.1, camera_count))
    viewpoint_order = rng.permutation(len(_VIEWPOINTS))
    texture_order = rng.permutation(len(_TEXTURES))
    return [
        Camera(
            background=_render_background(_TEXTURES[texture_order[index % len(_TEXTURES)]], rng),
            channel_gains=brightness[index] * (1 + 0.12 * np.cos(2 * np.pi * (hues[index] + np.arange(3) / 3))),
            haze_fraction=rng.uniform(0, 0.2),
            noise_std=rng.uniform(2, 6),
            viewpoint=_VIEWPOINTS[viewpoint_order[index % len(_VIEWPOINTS)]],
            person_scale=rng.uniform(0.88, 1.0),
        )
        for index in range(camera_count)
    ]


def render_crop(appearance: Appearance, camera: Camera, position: float, rng: Generator) -> Image.Image:
    """Return a 128 x 64 crop of a person at the horizontal `position`, from 0 to 1, in the background of `camera`."""
    width = _CROP_WIDTH * _SUPERSAMPLING_FACTOR
    height = _CROP_HEIGHT * _SUPERSAMPLING_FACTOR
    left = round(position * (camera.background.width - width))
    image = camera.background.crop((left, 0, left + width, height))
    draw = ImageDraw.Draw(image)
    for _ in range(rng.integers(3)):
        x = rng.uniform(-10, width)
        y = rng.uniform(0, height)
        clutter_color = convert_hsv_to_rgb(rng.random(), rng.uniform(0, 0.4), rng.uniform(0.3, 0.8))
        draw.rectangle((x, y, x + rng.uniform(6, 22), y + rng.uniform(10, 60)), fill=clutter_color)

    scale = _SUPERSAMPLING_FACTOR * camera.person_scale * rng.uniform(0.96, 1.04)
    foreshortening = 0.8 if camera.viewpoint == "side" else 1
    signed_width_scale = appearance.width_scale * foreshortening * rng.choice([-1, 1])
    origin = (width / 2 + rng.normal(0, 4), height / 2 + rng.normal(0, 3))
    canvas = Canvas(draw, origin, (scale * signed_width_scale, scale))
    draw_person(canvas, appearance, camera.viewpoint, gait_phase=rng.uniform(-1, 1))
    return _apply_photometric_distortion(image.reduce(_SUPERSAMPLING_FACTOR), camera, rng)


def _apply_photometric_distortion(image: Image.Image, camera: Camera, rng: Generator) -> Image.Image:
    intensities = np.asarray(image, dtype=np.float32)
    intensities *= (camera.channel_gains * (1 - camera.haze_fraction) * rng.uniform(0.94, 1.06)).astype(np.float32)
    noise = camera.noise_std * rng.standard_normal((_CROP_HEIGHT, _CROP_WIDTH, 1), dtype=np.float32)
    intensities += _HAZE_INTENSITY * camera.haze_fraction + noise
    return Image.fromarray(intensities.clip(0, 255).astype(np.uint8))


def _render_background(texture: str, rng: Generator) -> Image.Image:
    """Return a wall with `texture` above a uniform ground plane."""
    width = _BACKGROUND_WIDTH * _SUPERSAMPLING_FACTOR
    height = _CROP_HEIGHT * _SUPERSAMPLING_FACTOR
    hue = rng.random()
    saturation = rng.uniform(0.1, 0.4)
    value = rng.uniform(0.45, 0.8)
    background = Image.new("RGB", (width, height), convert_hsv_to_rgb(hue, saturation, value * 0.8))
    draw = ImageDraw.Draw(background)
    tile_size = int(rng.integers(14, 26))
    tile_width, tile_height = {
        "bricks": (2 * tile_size, tile_size),
        "boards": (tile_size, height),
        "siding": (width, tile_size),
        "foliage": (tile_size, tile_size),
    }[texture]
    for row_index, y in enumerate(range(0, height, tile_height)):
        for x in range(-(row_index % 2) * tile_width // 2, width, tile_width):
            tile_color = convert_hsv_to_rgb(hue, saturation, value * rng.uniform(0.9, 1.1))
            if texture == "foliage":
                left = x + rng.normal(0, 5)
                top = y + rng.normal(0, 5)
                draw.ellipse((left, top, left + tile_size, top + tile_size), fill=tile_color)
            else:
                draw.rectangle((x, y, x + tile_width - 3, y + tile_height - 3), fill=tile_color)
    ground_color = convert_hsv_to_rgb(rng.random(), rng.uniform(0, 0.25), rng.uniform(0.35, 0.75))
    draw.rectangle((0, height * rng.uniform(0.5, 0.85), width, height), fill=ground_color)
    return background
