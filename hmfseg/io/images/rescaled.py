"""An image or a mask at another size, a window at a time.

A window has the same values as that part of the whole would have.
"""

import math
from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Floats, Indices
from hmfseg.io.images.raster import LabelRaster, Raster
from hmfseg.pixels import Pixels, stored_as
from hmfseg.windows import Shape, Window

_REACH = 3  # pixels of the coarser side that the Lanczos filter reads in each direction
_MOST_PIXELS_READ = 2**22


@dataclass(frozen=True, slots=True)
class Resizing:
    """Two grids of pixels over the same picture."""

    source: Shape
    target: Shape

    @property
    def steps(self) -> tuple[float, float]:
        """Source pixels to a target pixel, down and across."""
        return self.source[0] / self.target[0], self.source[1] / self.target[1]

    def needed(self, window: Window, reach: float = _REACH) -> Window:
        """Return the source pixels that a window of the target depends on."""
        down, across = self.steps
        top, left = math.floor(window.top * down), math.floor(window.left * across)
        covered = Window(
            top, left, math.ceil(window.bottom * down), math.ceil(window.right * across)
        )
        return covered.grown(math.ceil(reach * max(down, across, 1)), self.source)

    def resample(self, values: Array, held: Window, window: Window, sharp: bool = False) -> Floats:
        """Resample one channel from the source's window `held` to the target's `window`.

        The filter is Lanczos if `sharp`, and else bilinear.
        """
        from PIL import Image

        down, across = self.steps
        box = (
            max(window.left * across - held.left, 0),
            max(window.top * down - held.top, 0),
            min(window.right * across - held.left, held.shape[1]),
            min(window.bottom * down - held.top, held.shape[0]),
        )
        picture = Image.fromarray(np.ascontiguousarray(values, np.float32))
        method = Image.Resampling.LANCZOS if sharp else Image.Resampling.BILINEAR
        return np.asarray(picture.resize(window.shape[::-1], method, box))

    def nearest(self, values: Array, held: Window, window: Window) -> Array:
        """Resample from the source's window `held` to `window`, by nearest neighbour."""
        rows, columns = self._places(held, window, 0.5)
        return values[rows][:, columns]

    def least(self, values: Array, held: Window, window: Window) -> Array:
        """Return the least source value in each target pixel. `held` has no more than those."""
        rows, columns = self._places(held, window, 0)
        return np.minimum.reduceat(np.minimum.reduceat(values, rows), columns, axis=1)

    def _places(self, held: Window, window: Window, part: float) -> tuple[Indices, Indices]:
        down, across = self.steps
        rows = ((np.arange(window.top, window.bottom) + part) * down).astype(int)
        columns = ((np.arange(window.left, window.right) + part) * across).astype(int)
        return rows - held.top, columns - held.left

    def bands(self, window: Window) -> list[Window]:
        """Cut a window into bands of rows, each of which needs little of the source."""
        count = -(-self.needed(window).area // _MOST_PIXELS_READ)
        height = -(-window.shape[0] // count)
        return [
            Window(top, window.left, min(top + height, window.bottom), window.right)
            for top in range(window.top, window.bottom, height)
        ]


def at_size(raster: Raster, shape: Shape) -> Raster:
    """Return a raster that is resampled to `shape` as it is read."""
    return raster if shape == raster.shape else _Rescaled(raster, shape)


class _Rescaled:
    def __init__(self, source: Raster, shape: Shape) -> None:
        self.source, self.resizing = source, Resizing(source.shape, shape)
        self.name, self.channels, self.dtype = source.name, source.channels, source.dtype
        self.shape = shape

    def read(self, window: Window) -> Pixels:
        values = np.empty((*window.shape, self.channels), self.dtype)
        valid = np.ones(window.shape, bool)
        for band in self.resizing.bands(window):
            part = band.within(window).slices
            self._fill(band, values[part], valid[part])
        return Pixels(values, None if valid.all() else valid)

    def _fill(self, window: Window, values: Array, valid: Array) -> None:
        """Resample a window into `values` and `valid`.

        Beside a gap, a pixel is the weighted mean of the data that it covers.
        """
        held, resample = self.resizing.needed(window), self.resizing.resample
        pixels = self.source.read(held)
        if pixels.valid is not None:
            weight = resample(pixels.valid, held, window)
            near_gap = resample(~pixels.valid, held, window, sharp=True) != 0
            valid[:] = weight > 0
        for channel in range(self.channels):
            known = pixels.values[..., channel]
            known = known if pixels.valid is None else np.where(pixels.valid, known, 0)
            found = resample(known, held, window, sharp=True)
            if pixels.valid is not None:
                mean = resample(known, held, window) / np.where(valid, weight, 1)
                found = np.where(near_gap, mean, found)
            values[..., channel] = stored_as(found, self.dtype)


@dataclass(frozen=True, slots=True)
class RescaledLabels:
    """A `LabelRaster` at another size.

    A stroke that passes between the centres of larger pixels still counts.
    """

    source: LabelRaster
    resizing: Resizing

    def read(self, window: Window) -> Indices:
        parts = []
        for band in self.resizing.bands(window):
            held = self.resizing.needed(band, reach=0)
            labels = self.source.read(held)
            centres = self.resizing.nearest(labels, held, band)
            any_class = self.resizing.least(labels, held, band)
            parts.append(np.where(centres == UNLABELLED, any_class, centres))
        return np.concatenate(parts)
