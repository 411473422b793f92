"""Numba compilation with an on-disk cache."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compile_kernel[Kernel: Callable[..., Any]](**options: Any) -> Callable[[Kernel], Kernel]:
    """Return `numba.njit(**options)`, with caching if a cache directory is writable.

    Numba's own `cache=True` raises at import time when both the installation and the home directory are read-only.
    """

    def decorate(function: Kernel) -> Kernel:
        dispatcher: Any = numba.njit(**options)(function)
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        return dispatcher

    return decorate
