"""The network's windows on an image, the cache of their tokens, and blending across them.

The windows follow from the image's size alone, so a tile gets the same tokens as the whole image.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.windows import Shape, Window

SIDE = 32  # the most tokens along a window; attention costs more for each token of a larger one
OVERLAP = 4  # tokens over which one window fades into the next


class TokenWindow(NamedTuple):
    """The tokens from one run of the network."""

    cells: Window  # in tokens from the corner of the image
    tokens: Floats  # (rows, columns, width) float16


def token_windows(shape: Shape, cell: int, wanted: Window) -> list[Window]:
    """List, in tokens, the windows of an image that hold any of the `wanted` pixels."""

    def spans(pixels: int, first: int, end: int) -> list[tuple[int, int]]:
        length = -(-pixels // cell)
        count = max(-(-(length - OVERLAP) // (SIDE - OVERLAP)), 1)
        side = -(-(length + (count - 1) * OVERLAP) // count)
        starts = np.arange(count) * (length - side) // max(count - 1, 1)
        starts = starts[(starts * cell < end) & ((starts + side) * cell > first)]
        return [(start, start + side) for start in starts.tolist()]

    rows = spans(shape[0], wanted.top, wanted.bottom)
    columns = spans(shape[1], wanted.left, wanted.right)
    return [Window(top, left, low, right) for (top, low), (left, right) in product(rows, columns)]


def blended(cells: Sequence[Window], values: Sequence[Floats]) -> tuple[Window, Floats]:
    """Blend windows of (rows, columns, n) values into their extent and (n, rows, columns)."""
    whole = Window(cells[0].top, cells[0].left, cells[-1].bottom, cells[-1].right)
    sums = np.zeros((values[0].shape[2], *whole.shape), np.float32)
    total = np.zeros(whole.shape, np.float32)
    for window, own in zip(cells, values, strict=True):
        inwards = (np.minimum(np.arange(n), np.arange(n)[::-1]) + 0.5 for n in window.shape)
        weights = np.outer(*(each.clip(max=OVERLAP).astype("f") for each in inwards))
        rows, columns = window.within(whole).slices
        sums[:, rows, columns] += own.transpose(2, 0, 1) * weights
        total[rows, columns] += weights
    return whole, sums / total


@dataclass(slots=True)
class _Entry:
    lock: threading.Lock
    tokens: Floats | None = None


class TokenCache:
    """The most recently used windows, which neighbouring tiles and the painter see again."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._lock = capacity, threading.Lock()
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}
        self._used = 0

    def get(self, key: Hashable, compute: Callable[[], Floats]) -> Floats:
        """Return the tokens under a key, computing them once if they are missing."""
        with self._lock:
            entry = self._entries.setdefault(key, _Entry(threading.Lock()))
            self._entries.move_to_end(key)
        with entry.lock:  # a second thread waits for the first
            if entry.tokens is None:
                entry.tokens = compute()
                self._keep(key, entry, entry.tokens.nbytes)
            return entry.tokens

    def _keep(self, key: Hashable, entry: _Entry, size: int) -> None:
        with self._lock:
            if self._entries.get(key) is entry:
                self._sizes[key], self._used = size, self._used + size
            while self._used > self.capacity:
                self._used -= self._sizes.pop(self._entries.popitem(last=False)[0], 0)


CACHE = TokenCache(256 * 2**20)  # bytes: some 20 megapixels, with the windows' overlap
