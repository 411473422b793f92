"""Sampling of the appearance of synthetic identities."""

import colorsys
from dataclasses import dataclass

from numpy.random import Generator

_TOP_PATTERNS = ("plain", "stripes", "band", "halves", "jacket", "yoke", "checks")
_SKIN_COLORS = ((241, 200, 170), (214, 165, 125), (165, 115, 80), (105, 70, 50))
_HAIR_COLORS = ((25, 22, 20), (85, 55, 35), (205, 170, 95), (150, 70, 35), (190, 190, 190))
_GRAY_LEVELS = (0.1, 0.5, 0.93)

type Color = tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """The attributes of one identity that are the same in every camera. `bag_color` is None if there is no bag."""

    top_color: Color
    pattern_color: Color
    bottom_color: Color
    shoe_color: Color
    skin_color: Color
    hair_color: Color
    bag_color: Color | None
    top_pattern: str
    legwear: str
    is_bag_backpack: bool
    has_long_sleeves: bool
    has_long_hair: bool
    width_scale: float


def convert_hsv_to_rgb(hue: float, saturation: float, value: float) -> Color:
    """Return the 8-bit RGB color for HSV components in [0, 1]."""
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value))


def sample_appearance(rng: Generator) -> Appearance:
    """Return a random appearance."""
    return Appearance(
        top_color=_sample_clothing_color(rng),
        pattern_color=_sample_clothing_color(rng),
        bottom_color=_sample_clothing_color(rng),
        shoe_color=_sample_clothing_color(rng),
        skin_color=_SKIN_COLORS[rng.integers(len(_SKIN_COLORS))],
        hair_color=_HAIR_COLORS[rng.integers(len(_HAIR_COLORS))],
        bag_color=_sample_clothing_color(rng) if rng.random() < 0.5 else None,
        top_pattern=str(rng.choice(_TOP_PATTERNS)),
        legwear=str(rng.choice(["trousers", "shorts", "skirt"], p=[0.55, 0.25, 0.2])),
        is_bag_backpack=rng.random() < 0.5,
        has_long_sleeves=rng.random() < 0.5,
        has_long_hair=rng.random() < 0.35,
        width_scale=rng.uniform(0.85, 1.2),
    )


def _sample_clothing_color(rng: Generator) -> Color:
    if rng.random() < 0.2:
        return convert_hsv_to_rgb(0, 0, _GRAY_LEVELS[rng.integers(len(_GRAY_LEVELS))])
    return convert_hsv_to_rgb(rng.random(), rng.uniform(0.5, 1), rng.uniform(0.4, 1))
