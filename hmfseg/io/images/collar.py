"""The zeros around a scene's swath, where no tag calls them nodata."""

import threading
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from hmfseg.arrays import Array, Bools
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.windows import Window

_CHUNK = 512
# Pixels along the image's edge. Fewer would take shadows there for a collar; more would miss
# the tip of one.
_SHORTEST_RUN = 12


def all_zero(numbers: Array) -> Bools:
    """Return (rows, columns): whether every band of a pixel is 0."""
    zero = numbers[..., 0] == 0
    zero[zero] = ~numbers[zero].any(axis=1)
    return zero


class Collar:
    """Pixels that are 0 in every band, and joined by others to a run of them along the edge.

    It is found once, when first asked for, by flooding inwards a chunk at a time.
    """

    def __init__(self, stored: StoredImage) -> None:
        self._stored, self._whole = stored, Window.whole(stored.header.shape)
        self._chunks: dict[Window, bytes] = {}  # compressed bits, of those that the flood reached
        self._is_flooded, self._lock = False, threading.Lock()

    def __call__(self, window: Window) -> Bools:
        with self._lock:
            if not self._is_flooded:
                self._flood()
                self._is_flooded = True
        return self._reached(window)

    def _chunks_in(self, window: Window) -> Iterator[Window]:
        for top in range(window.top // _CHUNK * _CHUNK, window.bottom, _CHUNK):
            for left in range(window.left // _CHUNK * _CHUNK, window.right, _CHUNK):
                yield Window(top, left, top + _CHUNK, left + _CHUNK).overlap(self._whole)

    def _reached(self, window: Window) -> Bools:
        reached = np.zeros(window.shape, bool)
        for chunk in filter(self._chunks.__contains__, self._chunks_in(window)):
            packed = np.frombuffer(zlib.decompress(self._chunks[chunk]), np.uint8)
            bits = np.unpackbits(packed, count=chunk.area).reshape(chunk.shape)
            shared = chunk.overlap(window)
            reached[shared.within(window).slices] = bits[shared.within(chunk).slices]
        return reached

    def _edges(self, window: Window) -> list[Any]:
        """List the sides of a window that lie on the image's edge."""
        rows, columns = self._whole.shape
        touches = window.top == 0, window.bottom == rows, window.left == 0, window.right == columns
        sides = np.s_[0, :], np.s_[-1, :], np.s_[:, 0], np.s_[:, -1]
        return [side for side, is_edge in zip(sides, touches, strict=True) if is_edge]

    def _flood(self) -> None:
        from scipy import ndimage

        cache, waiting = Cache(), set(filter(self._edges, self._chunks_in(self._whole)))
        while waiting:
            chunk = min(waiting, key=lambda chunk: (chunk.top, chunk.left))  # to reuse strips
            waiting.remove(chunk)
            padded = chunk.grown(1, self._whole.shape)
            zero, known = all_zero(self._stored.read(0, padded, cache)), self._reached(padded)
            seeds = known.copy()
            for side in self._edges(padded):
                seeds[side] |= ndimage.binary_erosion(zero[side], np.ones(_SHORTEST_RUN))
            if not seeds.any():
                continue
            regions, count = ndimage.label(zero)
            is_collar = np.zeros(count + 1, bool)
            is_collar[regions[seeds]] = True
            collar, core = is_collar[regions], chunk.within(padded).slices
            if (collar != known)[core].any():
                self._chunks[chunk] = zlib.compress(np.packbits(collar[core]).tobytes(), 1)
                for other in self._chunks_in(padded):
                    rim = other.overlap(padded).within(padded).slices
                    if other != chunk and (collar != known)[rim].any():
                        waiting.add(other)
