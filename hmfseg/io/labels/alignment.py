"""Reading a georeferenced mask on the grid of its image."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.errors import InputError
from hmfseg.io.images.ground import interpolation_matrix, on_map, projected
from hmfseg.io.images.header import Grid
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.resampling import Lookup, NearestNeighbour
from hmfseg.windows import Shape, Window, cut_tiles

_SAME_PLACE = 0.05  # pixels
_NODE_STEP = 32  # pixels between places that are projected exactly, and not interpolated
_BLOCK, _MOST_PIXELS_READ = 512, 2**24


def aligned(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Resample a mask to its image's grid by nearest neighbour, if both are georeferenced."""
    ours, theirs = image.header.grid, mask.header.grid
    if not (ours and theirs and ours.transform and theirs.transform):
        return mask
    mapping, shape = _GridMapping(ours, theirs, mask.header.shape), image.header.shape
    probed = [np.linspace(0, count - 1, min(count, 65)) for count in shape]
    places = mapping.in_mask(*probed)
    own_places = np.array(np.meshgrid(*probed, indexing="ij")) + 0.5
    if shape == mask.header.shape and np.abs(places - own_places).max() < _SAME_PLACE:
        return mask
    known = places.reshape(2, -1)[:, np.isfinite(places).all(axis=0).ravel()]
    ends = np.array(mask.header.shape)
    if not known.size or (known.max(axis=1) < 0).any() or (known.min(axis=1) >= ends).any():
        raise InputError(f"{mask.name}: by its coordinates it lies outside {image.name}")
    header = replace(mask.header, shape=shape, grid=ours)
    lookup = NearestNeighbour(mask, mapping.lookups)
    return replace(
        mask, header=header, decode=lookup.numbers, footprint=lookup.covered, decode_band=None
    )


@dataclass(frozen=True, slots=True)
class _GridMapping:
    """Finds the pixels of a mask that lie under those of an image, by their map coordinates."""

    ours: Grid
    theirs: Grid
    mask_shape: Shape

    def in_mask(self, rows: Floats, columns: Floats) -> Floats:
        """Return the mask's row and column under each pixel's centre, as (2, rows, columns).

        A centre that cannot be projected gets NaN.
        """
        points = on_map(self.ours, rows, columns).reshape(-1, 2)
        if self.ours.crs and self.theirs.crs and self.ours.crs != self.theirs.crs:
            points = projected(self.ours.crs, self.theirs.crs, points)[:, :2]
        matrix = np.reshape(np.array(self.theirs.transform), (2, 3))
        places = np.linalg.inv(matrix[:, :2]) @ (points - matrix[:, 2]).T
        return places[::-1].reshape(2, len(rows), len(columns))

    def lookups(self, plane: int, window: Window) -> Iterator[Lookup]:
        """Yield the mask's pixels under a window of the image, a block at a time."""
        return self._in_blocks(plane, window, window, _BLOCK)

    def _in_blocks(self, plane: int, window: Window, part: Window, size: int) -> Iterator[Lookup]:
        for tile in cut_tiles(part.shape, size):
            top, left = part.top + tile.core.top, part.left + tile.core.left
            block = Window(top, left, top + tile.core.shape[0], left + tile.core.shape[1])
            places = self._places(block)
            inside = ((places >= 0) & (places < np.reshape(self.mask_shape, (2, 1, 1)))).all(0)
            if not inside.any():
                continue
            rows, columns = places[:, inside].astype(np.intp)
            lookup = Lookup(block.within(window).slices, inside, plane, rows, columns)
            if lookup.source.area > _MOST_PIXELS_READ:  # a mask far finer than its image
                yield from self._in_blocks(plane, window, block, max(size // 4, 1))
            else:
                yield lookup

    def _places(self, block: Window) -> Floats:
        spans = np.arange(block.top, block.bottom), np.arange(block.left, block.right)
        nodes = [
            np.arange(span[0] // _NODE_STEP, span[-1] // _NODE_STEP + 2) * float(_NODE_STEP)
            for span in spans
        ]
        exact = self.in_mask(*nodes)
        if np.isnan(exact).any():  # at the edge of a projection
            return self.in_mask(*(span.astype(float) for span in spans))
        down, across = map(interpolation_matrix, spans, nodes)
        return down @ exact @ across.T + 1e-6  # a centre on an edge falls the same way each time
