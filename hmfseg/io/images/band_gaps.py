"""The gaps of each band on its own, and images that are made of several files."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Array, Bools, Indices
from hmfseg.io.images.header import Header
from hmfseg.io.images.planes import CUSTOMARY_NODATA, LARGEST_VALUE, Plane
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.stored import Cache, StoredImage, reading
from hmfseg.windows import Window

# What a band holds at a pixel, from best to worst. Only a mosaic uses BLACK, for possible collars.
DATA, OBSCURED, BLACK, MISSING = np.arange(4, dtype=np.uint8)
_PIECE_PIXELS, _PIECE_STEP = 2**19, 256


class BandValues(NamedTuple):
    """A window in which each band has its own gaps."""

    values: Array  # (rows, columns, bands); anything at a gap
    gaps: Indices  # (bands, rows, columns): DATA, OBSCURED or MISSING


def marked_gaps(stored: StoredImage, plane: int, window: Window, cache: Cache) -> Indices:
    """Return the gaps that masks and quality files mark, as a new (bands, rows, columns)."""
    gaps = np.zeros((stored.bands, *window.shape), np.uint8)
    with reading(stored.name):
        if stored.band_gaps:
            gaps[:] = stored.band_gaps(plane, window, cache)
            return gaps if stored.obscured else gaps * (gaps != OBSCURED)
        if stored.obscured:
            gaps[:] = stored.obscured(plane, window, cache) * OBSCURED
        if stored.footprint:
            gaps |= ~stored.footprint(plane, window, cache) * MISSING
    return gaps


class BandReader:
    """Reads a plane like a `Raster`, but keeps the other bands of a pixel that lacks some."""

    def __init__(self, plane: Plane, convert: Callable[[StoredImage], Raster]) -> None:
        """Read `plane` through the raster that `convert` makes of its image."""
        self._plane, self._last = plane, threading.local()
        self._stored = replace(plane.stored, decode=self._decode)
        self.raster = convert(self._stored)

    def _decode(self, plane: int, window: Window, cache: Cache) -> Array:
        """Decode a window once for its values and for its gaps."""
        return _remembered(self._last, self._plane.stored.decode, plane, window, cache)

    def read(self, window: Window, zeros_are_gaps: bool = False) -> BandValues:
        """Read a window.

        A nodata value of 0 or 255 marks a gap only in all bands at once, unless `zeros_are_gaps`.
        """
        stored, plane, pixels = self._stored, self._plane, self.raster.read(window)
        shape = self.raster.channels, *window.shape
        nodata = stored.nodata
        if stored.nodata_is_unknown and stored.dtype.kind in "if":
            nodata = CUSTOMARY_NODATA
        if nodata in (0, 255) and not zeros_are_gaps:
            nodata = None
        if pixels.valid is None and nodata not in (0, 255):
            return BandValues(pixels.values, np.zeros(shape, np.uint8))
        numbers = stored.read(plane.index, window, plane.cache)
        gaps = marked_gaps(stored, plane.index, window, plane.cache)
        with np.errstate(over="ignore"):
            if nodata is not None:
                gaps |= np.moveaxis(numbers == nodata, 2, 0) * MISSING
            if stored.dtype.kind == "f":
                gaps |= np.moveaxis(~(np.abs(numbers) < LARGEST_VALUE), 2, 0) * MISSING
        gaps = np.broadcast_to(gaps[: shape[0]], shape)  # without alpha; a palette has one band
        if pixels.valid is not None:  # a gap that no band explains, such as a collar, is in all
            gaps = gaps | ~(pixels.valid | gaps.any(axis=0)) * MISSING
        return BandValues(pixels.values, gaps)


def column_pieces(window: Window) -> list[Window]:
    """Cut a large window into pieces, which bound the memory that reading it takes on the way.

    They are upright, so that all need the same strips of a file, and share none of its tiles.
    """
    width = max(_PIECE_PIXELS // window.shape[0] // _PIECE_STEP, 1) * _PIECE_STEP
    if window.shape[1] <= width + _PIECE_STEP:
        return [window]
    edges = window.left, *range((window.left // width + 1) * width, window.right, width)
    ends = zip(edges, (*edges[1:], window.right), strict=True)
    return [Window(window.top, left, window.bottom, right) for left, right in ends]


def _remembered(last: threading.local, read: Callable[..., Any], *arguments: Any) -> Any:
    """Call `read`, unless this thread's last call had the same arguments."""
    if getattr(last, "arguments", None) != arguments:
        last.arguments = last.result = None
        last.result = read(*arguments)
        last.arguments = arguments
    return last.result


@dataclass(frozen=True, slots=True, eq=False)
class _OpenParts:
    """What an image of several files keeps while it is open."""

    cache: Cache = field(default_factory=Cache)
    last: threading.local = field(default_factory=threading.local)


def composite(
    name: str,
    header: Header,
    bands: int,
    dtype: np.dtype,
    read: Callable[[int, Window, Cache], BandValues],
) -> StoredImage:
    """Make an image of a function that reads a plane's window, and has its cache to itself."""

    def in_pieces(plane: int, window: Window, cache: Cache) -> BandValues:
        if len(pieces := column_pieces(window)) == 1:
            return read(plane, window, cache)
        values = np.empty((*window.shape, bands), dtype)
        gaps = np.empty((bands, *window.shape), np.uint8)
        for piece in pieces:
            columns = piece.within(window).slices[1]
            values[:, columns], gaps[..., columns] = read(plane, piece, cache)
        return BandValues(values, gaps)

    def both(plane: int, window: Window, cache: Cache) -> BandValues:
        new: Any = _OpenParts
        parts: Any = cache.whole(new)
        return _remembered(parts.last, in_pieces, plane, window, parts.cache)

    return StoredImage(
        name,
        header,
        bands,
        dtype,
        lambda *place: both(*place).values,
        windowed=True,
        orientation=1,
        footprint=lambda *place: (both(*place).gaps != MISSING).all(axis=0),
        obscured=lambda *place: (both(*place).gaps == OBSCURED).any(axis=0),
        band_gaps=lambda *place: both(*place).gaps,
    )


def with_more_gaps(
    scene: StoredImage, open_mask: Callable[[], Callable[[int, Window], Bools]], kind: np.uint8
) -> StoredImage:
    """Give a scene gaps of this `kind`, wherever the function that `open_mask` returns is true."""

    def read(plane: int, window: Window, cache: Cache) -> BandValues:
        new: Callable[[], Any] = lambda: (Cache(), open_mask())  # noqa: E731
        own, covers = cache.whole(new)
        gaps = marked_gaps(scene, plane, window, own) | covers(plane, window) * kind
        return BandValues(scene.read(plane, window, own), gaps)

    whole = composite(scene.name, scene.header, scene.bands, scene.dtype, read)
    parts = "decode", "decode_band", "orientation", "footprint", "obscured", "band_gaps"
    return replace(scene, **{name: getattr(whole, name) for name in parts})
