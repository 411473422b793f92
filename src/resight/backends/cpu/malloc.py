"""An opt-in allocator setting for training and embedding on the CPU."""

import ctypes
import platform

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_TRIM_THRESHOLD_BYTES = 512 * 2**20
_MMAP_THRESHOLD_BYTES = 32 * 2**20


def configure_malloc() -> None:
    """Make glibc retain freed memory, which speeds up training and embedding on the CPU.

    By default glibc returns large blocks to the kernel as soon as they are freed, and faulting them in again costs a
    sixth of a training step. After this call the process retains up to 512 MiB of free heap.

    The setting applies to the whole process and cannot be undone, so no library function applies it. The `resight`
    command does; a Python program may call this once at startup. It has no effect with another C library.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
