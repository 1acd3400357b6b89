"""Reading a georeferenced mask on the grid of its image."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hmfseg.arrays import Array, Bools, Floats
from hmfseg.errors import InputError
from hmfseg.io.images.ground import on_map, projected, weights
from hmfseg.io.images.header import Grid
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.windows import Window, cut_tiles

Read = Callable[[Window], Array]

_SAME_PLACE = 0.05  # pixels
_NODE_STEP = 32  # pixels between places that are projected exactly, and not interpolated
_BLOCK, _MOST_PIXELS_READ = 512, 2**24


def aligned(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Each pixel of the image gets the mask's pixel under its centre, if both lie on a map."""
    ours, theirs = image.header.grid, mask.header.grid
    if not (ours and theirs and ours.transform and theirs.transform):
        return mask
    lookup, shape = _Lookup(ours, theirs, mask), image.header.shape
    probed = [np.linspace(0, count - 1, min(count, 65)) for count in shape]
    places = lookup.in_mask(*probed)
    own_places = np.array(np.meshgrid(*probed, indexing="ij")) + 0.5
    if shape == mask.header.shape and np.abs(places - own_places).max() < _SAME_PLACE:
        return mask
    known = places.reshape(2, -1)[:, np.isfinite(places).all(axis=0).ravel()]
    ends = np.array(mask.header.shape)
    if not known.size or (known.max(axis=1) < 0).any() or (known.min(axis=1) >= ends).any():
        raise InputError(f"{mask.name}: by its coordinates it lies outside {image.name}")
    header = replace(mask.header, shape=shape, grid=ours)
    return replace(
        mask, header=header, decode=lookup.numbers, footprint=lookup.covered, decode_band=None
    )


@dataclass(frozen=True, slots=True)
class _Lookup:
    ours: Grid
    theirs: Grid
    mask: StoredImage

    def in_mask(self, rows: Floats, columns: Floats) -> Floats:
        """(2, rows, columns): the mask's row and column under each centre; NaN if it has none."""
        points = on_map(self.ours, rows, columns).reshape(-1, 2)
        if self.ours.crs and self.theirs.crs and self.ours.crs != self.theirs.crs:
            points = projected(self.ours.crs, self.theirs.crs, points)[:, :2]
        matrix = np.reshape(np.array(self.theirs.transform), (2, 3))
        places = np.linalg.inv(matrix[:, :2]) @ (points - matrix[:, 2]).T
        return places[::-1].reshape(2, len(rows), len(columns))

    def numbers(self, plane: int, window: Window, cache: Cache) -> Array:
        numbers = np.zeros((*window.shape, self.mask.bands), self.mask.dtype)
        self._gather(window, numbers, lambda held: self.mask.read(plane, held, cache))
        return numbers

    def covered(self, plane: int, window: Window, cache: Cache) -> Bools:
        def read(held: Window) -> Bools:
            own = self.mask.footprint
            return own(plane, held, cache) if own else np.broadcast_to(True, held.shape)

        covered = np.zeros(window.shape, bool)
        self._gather(window, covered, read)
        return covered

    def _gather(self, window: Window, out: Array, read: Read, size: int = _BLOCK) -> None:
        for tile in cut_tiles(window.shape, size):
            top, left = window.top + tile.core.top, window.left + tile.core.left
            block = Window(top, left, top + tile.core.shape[0], left + tile.core.shape[1])
            places = self._places(block)
            inside = ((places >= 0) & (places < np.reshape(self.mask.header.shape, (2, 1, 1)))).all(
                0
            )
            if not inside.any():
                continue
            rows, columns = places[:, inside].astype(np.intp)
            held = Window(*map(int, (rows.min(), columns.min(), rows.max() + 1, columns.max() + 1)))
            if held.area > _MOST_PIXELS_READ:  # a mask far finer than its image
                self._gather(block, out[tile.core.slices], read, max(size // 4, 1))
            else:
                out[tile.core.slices][inside] = read(held)[rows - held.top, columns - held.left]

    def _places(self, block: Window) -> Floats:
        spans = np.arange(block.top, block.bottom), np.arange(block.left, block.right)
        nodes = [
            np.arange(span[0] // _NODE_STEP, span[-1] // _NODE_STEP + 2) * float(_NODE_STEP)
            for span in spans
        ]
        exact = self.in_mask(*nodes)
        if np.isnan(exact).any():  # at the edge of a projection
            return self.in_mask(*(span.astype(float) for span in spans))
        down, across = map(weights, spans, nodes)
        return down @ exact @ across.T + 1e-6  # a centre on an edge falls the same way each time
