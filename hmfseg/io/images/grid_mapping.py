"""Finding the pixels of one georeferenced image that lie under those of another."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Bools, Floats
from hmfseg.io.images.ground import interpolation_matrix, on_map, projected
from hmfseg.io.images.header import Grid
from hmfseg.windows import Shape, Window, cut_tiles

SAME_PLACE = 0.05  # pixels
_NODE_STEP = 32  # pixels between places that are projected exactly, and not interpolated
_BLOCK, _MOST_PIXELS_READ = 512, 2**22


class MappedBlock(NamedTuple):
    """A block of our pixels, and where their centres lie in the other image."""

    window: Window
    inside: Bools  # (rows, columns): whether the other image covers the centre
    places: Floats  # (2, pixels inside): its row and column, with corners at whole numbers


@lru_cache(maxsize=64)
def is_same_system(first: str | None, second: str | None) -> bool:
    """Tell whether two coordinate systems agree. One that is not stated agrees with any."""
    from rasterio import CRS

    return not (first and second) or CRS.from_wkt(first) == CRS.from_wkt(second)


@dataclass(frozen=True, slots=True)
class GridMapping:
    """Maps our pixels to theirs by map coordinates. No place depends on the window asked for."""

    ours: Grid
    theirs: Grid
    their_shape: Shape

    def exact(self, rows: Floats, columns: Floats) -> Floats:
        """Return their row and column under each pixel's centre, as (2, rows, columns).

        A centre that cannot be projected gets NaN.
        """
        points = on_map(self.ours, rows, columns).reshape(-1, 2)
        if not is_same_system(self.ours.crs, self.theirs.crs):
            points = projected(str(self.ours.crs), str(self.theirs.crs), points)[:, :2]
        matrix = np.reshape(np.array(self.theirs.transform), (2, 3))
        places = np.linalg.inv(matrix[:, :2]) @ (points - matrix[:, 2]).T
        return places[::-1].reshape(2, len(rows), len(columns))

    def covers(self, places: Floats) -> Bools:
        """Tell which of (2, rows, columns) places lie inside their image."""
        inside = (places >= 0) & (places < np.reshape(self.their_shape, (2, 1, 1)))
        return inside[0] & inside[1]

    def blocks(self, window: Window, size: int = _BLOCK) -> Iterator[MappedBlock]:
        """Yield the blocks of a window that their image meets."""
        for tile in cut_tiles(window.shape, size):
            top, left = window.top + tile.core.top, window.left + tile.core.left
            block = Window(top, left, top + tile.core.shape[0], left + tile.core.shape[1])
            places = self._interpolated(block)
            inside = self.covers(places)
            if not inside.any():
                continue
            places = np.array([each[inside] for each in places])
            if np.ptp(places, axis=1).prod() > _MOST_PIXELS_READ:  # theirs are far finer
                yield from self.blocks(block, max(size // 4, 1))
            else:
                yield MappedBlock(block, inside, places)

    def _interpolated(self, block: Window) -> Floats:
        spans = np.arange(block.top, block.bottom), np.arange(block.left, block.right)
        nodes = [
            np.arange(span[0] // _NODE_STEP, span[-1] // _NODE_STEP + 2) * float(_NODE_STEP)
            for span in spans
        ]
        exact = self.exact(*nodes)
        if np.isnan(exact).any():  # at the edge of a projection
            return self.exact(*(span.astype(float) for span in spans))
        down, across = map(interpolation_matrix, spans, nodes)
        return down @ exact @ across.T + 1e-6  # a centre on an edge falls the same way each time
