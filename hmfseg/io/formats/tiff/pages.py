"""Reading a window of a TIFF from the tiles or strips that it touches."""

import math
from collections.abc import Sequence
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg import limits
from hmfseg.arrays import Array, Bools, Indices
from hmfseg.io.formats.tiff.colour import segment_decoder
from hmfseg.io.images.stored import Cache, check_decodable, damaged_error
from hmfseg.windows import Window

_LEAST_CACHE_BYTES = 16 * 2**20
# A row of upright windows crosses every strip of a file that is stored on its side.
_SIDEWAYS_CACHE_BYTES = 512 * 2**20


class Pages:
    """TIFF pages of one shape and encoding. A segment is a tile or a strip."""

    def __init__(
        self,
        path: Path,
        keyframe: Any,
        offsets: Indices,
        lengths: Indices,
        fill: float,
        sideways: bool,
    ) -> None:
        """Check and keep the places of the pages' segments.

        `keyframe` is a tifffile page; `offsets` and `lengths` are (pages, segments), in bytes. A
        segment that was left out of the file holds `fill`.
        """
        self.path, self.offsets, self.lengths, self.fill = path, offsets, lengths, fill
        self.layers, _, self.rows, self.columns, self.samples = keyframe.shaped
        self.bands = self.layers * self.samples
        self.dtype = np.dtype(keyframe.dtype)
        self.file_dtype = self.dtype.newbyteorder(keyframe.parent.byteorder)
        self.height = (
            keyframe.tilelength if keyframe.is_tiled else min(keyframe.rowsperstrip, self.rows)
        )
        self.width = keyframe.tilewidth if keyframe.is_tiled else self.columns
        self.down, self.across = -(-self.rows // self.height), -(-self.columns // self.width)
        self.pixel_bytes = self.samples * self.dtype.itemsize
        self.is_raw = (
            (keyframe.compression, keyframe.predictor, keyframe.fillorder) == (1, 1, 1)
            and keyframe.bitspersample == 8 * self.dtype.itemsize
            and not keyframe.is_tiled
        )
        self.windowed = self.is_raw or self.down * self.across > 1
        self.least_cache = _LEAST_CACHE_BYTES
        if sideways and not keyframe.is_tiled:
            self.least_cache = _SIDEWAYS_CACHE_BYTES
        self.decode = segment_decoder(keyframe)
        self._check()

    def _check(self) -> None:
        """Refuse segments that are missing, too large, or beyond the end of the file.

        Some codecs decode a cut stream without complaint, so compare with the file's size.
        """
        name, size = str(self.path), self.path.stat().st_size
        if not self.is_raw:
            check_decodable(name, self.height * self.width, self.pixel_bytes)
        if self.offsets.shape[1] < self.layers * self.down * self.across:
            raise damaged_error(
                name, f"too few strips or tiles for {self.columns} x {self.rows} pixels"
            )
        end = int((self.offsets + self.lengths).max())
        if self.is_raw and self.lengths.all():
            end = max(end, self.rows * self.columns * self.pixel_bytes * self.layers)
        if end > size:
            raise damaged_error(name, f"it has {size:,} bytes of {end:,}")
        is_huge = self.rows * self.columns > limits.MAX_DECODED_PIXELS
        if not self.lengths.any() and (is_huge or self.lengths.size == 1):
            raise damaged_error(name, "it holds no pixels")

    def read(self, pages: Sequence[int], window: Window, cache: Cache) -> Array:
        """Read a window as (rows, columns, bands), with the bands of `pages` in turn."""
        layers = [(page, layer) for page in pages for layer in range(self.layers)]
        # Layer by layer, so that each copy is of whole rows.
        numbers = np.empty((len(layers), *window.shape, self.samples), self.dtype)
        with FileIO(self.path) as file:
            if self.is_raw:
                for (page, layer), target in zip(layers, numbers, strict=True):
                    self._read_rows(file, page, layer, window, target)
                if not self.file_dtype.isnative:
                    numbers.byteswap(inplace=True)
            else:
                self._read_segments(file, layers, window, cache, numbers)
        return np.moveaxis(numbers, 0, 2).reshape(*window.shape, -1)

    def omitted(self, pages: Sequence[int], window: Window) -> Bools:
        """Return (rows, columns): where all bands of `pages` were left out of the file."""
        down = np.arange(window.top, window.bottom) // self.height
        across = np.arange(window.left, window.right) // self.width
        lengths = self.lengths[:, : self.layers * self.down * self.across]
        grid = lengths.reshape(-1, self.layers, self.down, self.across)
        held: Any = grid[pages, :, down[0] : down[-1] + 1, across[0] : across[-1] + 1].any(
            axis=(0, 1)
        )
        return ~held[down - down[0]][:, across - across[0]]

    def _strips(self, window: Window) -> range:
        return range(window.top // self.height, -(-window.bottom // self.height))

    def _read_rows(self, file: FileIO, page: int, layer: int, window: Window, out: Array) -> None:
        """Read uncompressed rows straight from the file, however large their strip."""
        row_bytes = self.columns * self.pixel_bytes
        for strip in self._strips(window):
            first, index = strip * self.height, layer * self.down + strip
            top, bottom = max(first, window.top), min(first + self.height, window.bottom)
            rows = out[top - window.top : bottom - window.top]
            if not self.lengths[page, index]:
                rows[:] = np.array(self.fill, self.file_dtype).view(self.dtype)
                continue
            start = int(self.offsets[page, index]) + (top - first) * row_bytes
            start += window.left * self.pixel_bytes
            is_one_run = window.shape[1] == self.columns and rows.nbytes < 2**30
            for count, run in enumerate([rows] if is_one_run else rows):
                file.seek(start + count * row_bytes)
                if file.readinto(run.data) != run.nbytes:
                    raise EOFError("its pixels end early")

    def _read_segments(
        self, file: FileIO, layers: list[tuple[int, int]], window: Window, cache: Cache, out: Array
    ) -> None:
        targets, chunks = list(zip(layers, out, strict=True)), {}
        for row in self._strips(window):
            for column in range(window.left // self.width, -(-window.right // self.width)):
                top, left = row * self.height, column * self.width
                place = Window(top, left, top + self.height, left + self.width)
                for (page, layer), target in targets:
                    index = (layer * self.down + row) * self.across + column
                    chunks[self, page, index] = place, target
        shape = (self.height, self.width, self.samples)

        def decode(key: tuple["Pages", int, int]) -> Array:
            _, page, index = key
            if not self.lengths[page, index]:  # left out of a sparse file
                return np.broadcast_to(np.array(self.fill, self.dtype), shape)
            file.seek(self.offsets[page, index])
            return self.decode(file.read(self.lengths[page, index]), index)

        size = math.prod(shape) * self.dtype.itemsize
        cache.assemble(window, chunks, decode, size, self.least_cache)
