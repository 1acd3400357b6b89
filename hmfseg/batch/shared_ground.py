"""Reading label maps that adjoin and overlap, so that each place on the ground counts once."""

from collections.abc import Callable, Sequence

import numpy as np

from hmfseg.arrays import UNLABELLED, Indices
from hmfseg.batch.overlaps import Overlap, find_neighbours
from hmfseg.io.images.stored import Cache
from hmfseg.measuring.frames import class_index
from hmfseg.measuring.objects import ClassifiedMap
from hmfseg.windows import TILE_STEP, Shape, Window

BAND_PIXELS = 2**22

ReadClasses = Callable[[int, Window], Indices]  # the class indices in a window of a plane


class SharedGround:
    """Some label maps with the same classes. A place belongs to the first that gives it a class."""

    def __init__(self, sources: Sequence[ClassifiedMap]) -> None:
        self._neighbours = find_neighbours([(source.mask, source.mask) for source in sources])

    def reader(self, source: ClassifiedMap) -> ReadClasses:
        """Open one of the maps, which has no class where a place belongs to another."""
        earlier = [one for one in self._neighbours.get(source.mask, []) if one.is_earlier]
        cache, overlap = Cache(), Overlap(source.mask, earlier, source.reading)

        def read(plane: int, window: Window) -> Indices:
            indices = class_index(source.reader(plane, cache)(window))
            if not earlier:
                return indices
            elsewhere = overlap.counted_elsewhere(plane, window, indices != UNLABELLED)
            return np.where(elsewhere, np.uint8(UNLABELLED), indices)

        return read


def bands(shape: Shape) -> list[Window]:
    """Cut a plane into bands of whole rows."""
    rows, columns = shape
    step = max(BAND_PIXELS // columns // TILE_STEP, 1) * TILE_STEP
    return [Window(top, 0, min(top + step, rows), columns) for top in range(0, rows, step)]
