"""What the decoder keeps on disk: the basin of every pixel, and the heights of one plane."""

from pathlib import Path

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.io.spool import Spool
from hmfseg.windows import Shape


class BasinStore:
    """Holds the bands of one plane after another, each in a frame of one pixel.

    A band starts with the last row of the band before, so that any two neighbours in a plane share
    a band. Basins are stored as runs.
    """

    def __init__(self, shape: Shape, step: int, folder: Path | None) -> None:
        (rows, self.columns), self.step, self._folder = shape, step, folder
        self.bands = [range(max(top - 1, 0), min(top + step, rows)) for top in range(0, rows, step)]
        self._runs = Spool(np.dtype(np.int32), folder)
        self._heights: dict[int, Spool] = {}  # of the last two planes

    @property
    def planes(self) -> int:
        return len(self._runs.blocks) // len(self.bands)

    def add(self, labels: Indices, heights: Array | None, first: int, count: int) -> Indices:
        """Store the next band, which has `count` basins from `first` on, and any heights.

        Return the pixels of each basin, without the row that the band repeats.
        """
        (place, band), flat = divmod(len(self._runs.blocks), len(self.bands)), labels.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        values, lengths = flat[starts], np.diff(starts, append=flat.size)
        _put(self._runs, np.array([values, lengths]))
        if heights is not None:
            if not band:
                self._heights.pop(place - 2, None)
                self._heights[place] = Spool(heights.dtype, self._folder)
            _put(self._heights[place], heights)
        is_new = (values > 0) & (starts >= 2 * labels.shape[1] * min(band, 1))
        return np.bincount(values[is_new] - first, lengths[is_new], count)

    def labels(self, place: int, band: int, table: Indices | None = None) -> Indices:
        """Return a band's basins, or each basin's entry in a `table`."""
        values, lengths = _get(self._runs, place * len(self.bands) + band)
        values = values if table is None else table[values]
        return np.repeat(values, lengths).reshape(-1, self.columns + 2)

    def before(self, place: int, band: int) -> tuple[Indices, Array]:
        """Return a band's basins and heights in the plane before, or empty arrays in the first."""
        if not place:
            return np.zeros((0, 0), np.int32), np.zeros((0, 0), np.uint16)
        return self.labels(place - 1, band), _get(self._heights[place - 1], band)


def _put(spool: Spool, table: Array) -> None:
    spool.add((len(spool.blocks), 0, 0), table[None])


def _get(spool: Spool, index: int) -> Array:
    _, (_, rows, columns) = spool.blocks[corner := (index, 0, 0)]
    return spool.read((slice(index, index + 1), slice(0, rows), slice(0, columns)), [corner])[0]
