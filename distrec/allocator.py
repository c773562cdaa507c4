"""Keeping a step's memory for the next step."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc hands a step's tensors back to the system, and faulting them in again costs a tenth of a step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 28)
        libc.mallopt(_MMAP_THRESHOLD, 1 << 25)
