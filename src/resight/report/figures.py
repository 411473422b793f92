"""The style that all figures share, and their encoding as PNG.

No figure uses pyplot or rcParams, so the caller's Matplotlib state is unchanged.
"""

import io
import math
import warnings

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def create_subplots(
    subplot_count: int, *, column_count: int = 3, subplot_size: tuple[float, float] = (3.4, 2.4)
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its empty subplots, in row-major order.

    Args:
        subplot_count: The number of subplots.
        column_count: The number of subplots in a row.
        subplot_size: The width and height of one subplot, in inches.
    """
    width, height = subplot_size
    row_count = math.ceil(subplot_count / column_count)
    figure = Figure(figsize=(width * column_count, height * row_count), layout="constrained")
    subplots = [figure.add_subplot(row_count, column_count, index + 1) for index in range(subplot_count)]
    for axes in subplots:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        axes.set_axisbelow(True)
        axes.tick_params(labelsize=9)
    return figure, subplots


def format_label(text: str, max_length: int = 40) -> str:
    """Return user-supplied text as a label: on one line, truncated to `max_length`, and with mathtext escaped."""
    text = " ".join(text.split())
    if len(text) > max_length:
        # Names often differ only at one end, so the middle is removed.
        end_length = (max_length - 1) // 2
        text = f"{text[:end_length]}…{text[-end_length:]}"
    return text.replace("$", r"\$")


def encode_png(figure: Figure) -> bytes:
    """Return the figure encoded as PNG."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # Characters that the bundled font lacks are drawn as boxes, which the user cannot fix.
        warnings.filterwarnings("ignore", message="Glyph .* missing from", category=UserWarning)
        # The default metadata contains a URL.
        figure.savefig(buffer, format="png", dpi=120, metadata={"Software": None})
    return buffer.getvalue()
