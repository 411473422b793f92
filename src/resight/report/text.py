"""Plain-text formatting of tables and durations."""

from collections.abc import Sequence
from typing import Any


def format_table(rows: Sequence[Sequence[Any]]) -> str:
    """Return aligned lines: the first column to the left, the others to the right, and floats with one decimal."""
    cells = [[f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned_rows = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in aligned_rows)


def format_duration(seconds: float) -> str:
    """Return a signed duration in seconds below 2 minutes, in minutes below 2 hours, and otherwise in hours."""
    if abs(seconds) < 120:
        return f"{round(seconds)} s"
    if abs(seconds) < 7200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"
