"""Tuning the C library's memory allocator for a long run of tiles."""

import ctypes
import sys

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory, for the rest of this process.

    By default it gives each tile's arrays back to the system, and page-faults the next tile's in.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_M_TOP_PAD, 64 * 2**20)  # keeps a thread's further heaps, which a chunk fills


def release_freed_memory() -> None:
    """Give back what glibc has kept, before a stage whose threads could not reuse it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
