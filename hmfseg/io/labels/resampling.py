"""Reading a mask on the grid of its image, by nearest neighbour."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Array, Bools, Indices
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.windows import Window


class Lookup(NamedTuple):
    """Some pixels in a window of the image, and the pixel of the mask under each."""

    part: tuple[slice, slice]  # of the window
    pixels: Any  # a NumPy index into that part
    plane: int  # of the mask
    rows: Indices
    columns: Indices

    @property
    def source(self) -> Window:
        """The smallest window of the mask that holds all these pixels."""
        rows, columns = self.rows, self.columns
        return Window(*map(int, (rows.min(), columns.min(), rows.max() + 1, columns.max() + 1)))


@dataclass(frozen=True, slots=True, eq=False)
class NearestNeighbour:
    """Gives each pixel of an image the mask's pixel under its centre."""

    mask: StoredImage
    lookups: Callable[[int, Window], Iterable[Lookup]]  # for a plane and a window of the image

    def numbers(self, plane: int, window: Window, cache: Cache) -> Array:
        """Return the mask's numbers in a window of the image, with 0 outside the mask."""
        numbers = np.zeros((*window.shape, self.mask.bands), self.mask.dtype)
        return self._gather(self.mask.read, plane, window, cache, numbers)

    def covered(self, plane: int, window: Window, cache: Cache) -> Bools:
        """Return where the mask has data in a window of the image."""
        footprint = self.mask.footprint or _everywhere
        return self._gather(footprint, plane, window, cache, np.zeros(window.shape, bool))

    def _gather(
        self, read: Callable[..., Array], plane: int, window: Window, cache: Cache, out: Array
    ) -> Array:
        for lookup in self.lookups(plane, window):
            source = lookup.source
            places = lookup.rows - source.top, lookup.columns - source.left
            out[lookup.part][lookup.pixels] = read(lookup.plane, source, cache)[places]
        return out


def _everywhere(plane: int, window: Window, cache: Cache) -> Bools:
    return np.broadcast_to(True, window.shape)
