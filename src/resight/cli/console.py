"""Output that all commands share: progress and warnings on stderr, the result on stdout."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from resight.progress import progress_display


def is_main_process() -> bool:
    """Return whether this process prints. Under torchrun, only rank 0 does."""
    return os.environ.get("RANK", "0") == "0"


class _DeduplicatingHandler(logging.Handler):
    """Prints each distinct message once."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console
        self.logged_messages: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self.logged_messages:
            self.logged_messages.add(message)
            self.console.out(message, highlight=False)


@contextmanager
def command_context() -> Iterator[None]:
    """Show progress bars and log messages on stderr, and keep stdout free for the result."""
    console = Console(stderr=True, quiet=not is_main_process())
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    progress_bars = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    handler = _DeduplicatingHandler(console)
    logger = logging.getLogger("resight")
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with progress_display.set(progress_bars), progress_bars, redirect_stdout(sys.stderr):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def _format_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_format_value(item)}" for name, item in value.items())
    if isinstance(value, list):
        return " ".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:.2f}" if abs(value) > 1 else f"{value:.3f}"
    return str(value)


def print_result(result: Mapping[str, Any], as_json: bool, text: str | None = None) -> None:
    """Print `result` as JSON if `as_json`; otherwise print `text`, or one line for each non-empty value."""
    if not is_main_process():
        return
    if as_json:
        print(json.dumps(result))
        return
    lines = (f"{name}: {_format_value(value)}" for name, value in result.items() if value not in (None, []))
    print(text or "\n".join(lines))
