"""Progress of long jobs. Library code reports here, and the bars appear only inside a command."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

progress_display: ContextVar[Progress | None] = ContextVar("progress_display", default=None)


@contextmanager
def track_progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a progress bar that is complete at `total`, and yield a function that advances it by an amount."""
    progress_bars = progress_display.get()
    if progress_bars is None:
        yield lambda amount: None
        return
    task_id = progress_bars.add_task(description, total=total)
    try:
        yield lambda amount: progress_bars.advance(task_id, amount)
    finally:
        progress_bars.remove_task(task_id)
