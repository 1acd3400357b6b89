"""Keeping decoded strips for the next window, in bounded memory.

A row of windows needs the same strips of every band and date, which in a wide series are gigabytes.
"""

import itertools
import threading
import weakref
from typing import Any

from hmfseg.arrays import Array
from hmfseg.io.spool import Spool, unpacking

MOST_MEMORY = 32 * 2**20  # for the strips of all files; further ones wait in temporary files
_SPOOL_BYTES = 128 * 2**20  # of each such file, which is deleted with the last strip in it
_BLOCK_COLUMNS = 512  # are stored together, so that a window reads little more than it needs


class _SpooledStrip:
    """A strip in a temporary file, which is sliced by rows and columns like its array."""

    def __init__(self, strip: Array, spool: Spool, number: int) -> None:
        self._spool, self._number, self._bands = spool, number, strip.shape[2]
        for left in range(0, strip.shape[1], _BLOCK_COLUMNS):
            spool.add((number, 0, left, 0), strip[None, :, left : left + _BLOCK_COLUMNS])

    def __getitem__(self, part: tuple[slice, slice]) -> Array:
        columns, number = part[1], self._number
        first = columns.start // _BLOCK_COLUMNS * _BLOCK_COLUMNS
        corners = ((number, 0, left, 0) for left in range(first, columns.stop, _BLOCK_COLUMNS))
        box = slice(number, number + 1), *part, slice(0, self._bands)
        return self._spool.read(box, corners)[0]


_LOCK, _NUMBERS = threading.Lock(), itertools.count()
_IN_MEMORY: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()
_SPOOLS: "weakref.WeakValueDictionary[str, Spool]" = weakref.WeakValueDictionary()  # by type


def kept(name: str, strip: Array) -> Any:
    """Return a (rows, columns, bands) strip, or a stand-in on the disk if many are in memory."""
    with _LOCK:
        number = next(_NUMBERS)
        if strip.nbytes + sum(each.nbytes for each in _IN_MEMORY.values()) <= MOST_MEMORY:
            _IN_MEMORY[number] = strip
            return strip
        spool = _SPOOLS.get(strip.dtype.str)
        if spool is None or spool.bytes >= _SPOOL_BYTES:
            spool = _SPOOLS[strip.dtype.str] = Spool(strip.dtype)
    with unpacking(name):
        return _SpooledStrip(strip, spool, number)
