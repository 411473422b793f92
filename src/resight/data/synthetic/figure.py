"""Drawing of a person from geometric primitives."""

from dataclasses import dataclass

from PIL import ImageDraw

from resight.data.synthetic.appearance import Appearance, Color

type Point = tuple[float, float]


@dataclass(frozen=True)
class Canvas:
    """A drawing surface in body coordinates: the waist is the origin, the head ends at y = -60 and the feet at y = 60.

    Attributes:
        draw: The drawing context of the target image.
        origin: The pixel coordinates of the waist.
        scale: Pixels per body unit along x and y. A negative x mirrors the figure.
    """

    draw: ImageDraw.ImageDraw
    origin: Point
    scale: tuple[float, float]

    def _to_pixel_coordinates(self, x: float, y: float) -> Point:
        return self.origin[0] + x * self.scale[0], self.origin[1] + y * self.scale[1]

    def draw_polygon(self, color: Color, *vertices: Point) -> None:
        """Fill the polygon with `vertices`."""
        self.draw.polygon([self._to_pixel_coordinates(*vertex) for vertex in vertices], fill=color)

    def draw_rectangle(self, color: Color, left: float, top: float, right: float, bottom: float) -> None:
        """Fill an axis-aligned rectangle."""
        self.draw_polygon(color, (left, top), (right, top), (right, bottom), (left, bottom))

    def draw_ellipse(self, color: Color, x: float, y: float, x_radius: float, y_radius: float) -> None:
        """Fill an axis-aligned ellipse centered at (`x`, `y`)."""
        center_x, center_y = self._to_pixel_coordinates(x, y)
        half_width = abs(x_radius * self.scale[0])
        half_height = y_radius * self.scale[1]
        bounds = (center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height)
        self.draw.ellipse(bounds, fill=color)

    def draw_segment(
        self, color: Color, start: Point, end: Point, half_width: float, length_fraction: float = 1
    ) -> None:
        """Fill a thick line from `start` over `length_fraction` of the distance to `end`."""
        start_x, start_y = start
        end_x = start_x + length_fraction * (end[0] - start_x)
        end_y = start_y + length_fraction * (end[1] - start_y)
        self.draw_polygon(
            color,
            (start_x - half_width, start_y),
            (start_x + half_width, start_y),
            (end_x + half_width, end_y),
            (end_x - half_width, end_y),
        )


def draw_person(canvas: Canvas, appearance: Appearance, viewpoint: str, *, gait_phase: float) -> None:
    """Draw a person from `viewpoint`, with the limbs displaced in proportion to `gait_phase`, from -1 to 1."""
    limb_offset = gait_phase * (10 if viewpoint == "side" else 2)
    for side in (-1, 1):
        hip = (side * 6.5, 0)
        foot = (side * (6.5 + limb_offset), 55 + 2 * side * gait_phase)
        canvas.draw_segment(appearance.skin_color, hip, foot, 4)
        canvas.draw_segment(appearance.bottom_color, hip, foot, 6, 1 if appearance.legwear == "trousers" else 0.48)
        canvas.draw_ellipse(appearance.shoe_color, foot[0], foot[1] + 1, 7, 3.5)
    if appearance.legwear == "skirt":
        canvas.draw_polygon(appearance.bottom_color, (-13, 0), (13, 0), (19, 33), (-19, 33))

    canvas.draw_rectangle(appearance.skin_color, -3, -45, 3, -38)
    _draw_torso(canvas, appearance)
    for side in (-1, 1):
        shoulder = (side * 16, -39)
        hand = (side * (19 - limb_offset / 2), 3 - 2 * side * gait_phase)
        canvas.draw_segment(appearance.skin_color, shoulder, hand, 3)
        canvas.draw_segment(appearance.top_color, shoulder, hand, 4, 0.9 if appearance.has_long_sleeves else 0.35)

    if appearance.has_long_hair:
        canvas.draw_rectangle(appearance.hair_color, -9, -52, 2 if viewpoint == "side" else 9, -34)
    canvas.draw_ellipse(appearance.hair_color, 0, -52, 8.5, 9)
    if viewpoint != "back":
        canvas.draw_ellipse(appearance.skin_color, 3 if viewpoint == "side" else 0, -49, 6.5, 7)
    if appearance.bag_color is not None:
        _draw_bag(canvas, appearance.bag_color, viewpoint, is_backpack=appearance.is_bag_backpack)


def _draw_torso(canvas: Canvas, appearance: Appearance) -> None:
    canvas.draw_rectangle(appearance.top_color, -14, -40, 14, 3)
    rectangles_by_pattern = {
        "plain": [],
        "stripes": [(-14, y, 14, y + 4) for y in range(-36, 0, 9)],
        "band": [(-14, -26, 14, -13)],
        "halves": [(-14, -16, 14, 3)],
        "jacket": [(-5, -40, 5, 3)],
        "yoke": [(-14, -40, 14, -28)],
        "checks": [(x, y, x + 7, y + 8) for y in range(-40, 0, 8) for x in range(-14 + y // 8 % 2 * 7, 14, 14)],
    }
    for rectangle in rectangles_by_pattern[appearance.top_pattern]:
        canvas.draw_rectangle(appearance.pattern_color, *rectangle)


def _draw_bag(canvas: Canvas, color: Color, viewpoint: str, *, is_backpack: bool) -> None:
    if not is_backpack:
        canvas.draw_segment(color, (-10, -40), (16, -2), 1.5)
        canvas.draw_rectangle(color, 11, -4, 25, 12)
    elif viewpoint == "front":
        canvas.draw_rectangle(color, -11, -40, -7, -16)
        canvas.draw_rectangle(color, 7, -40, 11, -16)
    else:
        canvas.draw_ellipse(color, -19 if viewpoint == "side" else 0, -23, 9, 13)
