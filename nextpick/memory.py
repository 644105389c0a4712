"""Telling glibc's allocator when to keep freed memory. With any other, these do nothing."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# From malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
KEEPING = {M_TRIM_THRESHOLD: -1, M_MMAP_MAX: 0}
# Setting an option stops glibc from tuning the thresholds; these are where its tuning ends.
USUAL = {M_TRIM_THRESHOLD: 64 << 20, M_MMAP_THRESHOLD: 32 << 20, M_MMAP_MAX: 65_536}


def return_freed_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Else each large tensor is mapped afresh, and page faults take half of a training step."""
    _set(KEEPING)
    try:
        yield
    finally:
        _set(USUAL)
        return_freed_memory()


def _set(options: dict[int, int]) -> None:
    if _GLIBC:
        for option, value in options.items():
            _GLIBC.mallopt(option, value)
