"""The perimeter, as scikit-image's `regionprops` estimates it."""

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Floats
from hmfseg.io.images.ground import pixel_sides
from hmfseg.measuring.frames import Frame, class_index, is_class
from hmfseg.measuring.regions import Accumulator, Regions, Table
from hmfseg.measuring.runs import HALO, Runs


def _step_table() -> Floats:
    """Tabulate a pixel's steps down, across and diagonally, by its neighbours on the outline.

    With square pixels these add up to the weights of Benkrid and Crookes, which scikit-image uses.
    """
    table = np.zeros((3, 3, 5, 3))
    for down, across, diagonal in np.ndindex(table.shape[:3]):
        sides = down + across
        if sides in (2, 3) and diagonal <= 2:
            table[down, across, diagonal] = down / sides, across / sides, 0
        elif (sides, diagonal) in ((0, 2), (1, 3)):
            table[down, across, diagonal] = 0, 0, 1
        elif sides == 1 and diagonal in (1, 2):
            table[down, across, diagonal] = down / 2, across / 2, 1 / 2
    return table.reshape(-1, 3).T


_STEPS = _step_table()


class Perimeter(Accumulator):
    """Measures the outline through the centres of the outermost pixels, holes included."""

    @classmethod
    def applies(cls, frame: Frame) -> bool:
        return frame.dimensions == 2

    def of_runs(self, runs: Runs) -> Array:
        flat, stride, ranks = runs.band.ravel(), runs.band.shape[1], self.frame.ranks
        on_outline = np.zeros(len(flat), bool)
        for offset in (1, stride):
            differs = flat[offset:] != flat[:-offset]
            on_outline[offset:] |= differs
            on_outline[:-offset] |= differs
        at = np.flatnonzero(on_outline[HALO * stride : -HALO * stride]) + HALO * stride
        at = at[is_class(flat[at])]
        keys, pattern, is_rarer = flat[at], np.zeros(len(at), np.uint8), {}
        rank = ranks.take(class_index(keys))
        if self.frame.has_ids:  # nothing parts the pixels of one id
            rank[keys > UNLABELLED] = 0
        for offset, weight in (-stride, 15), (stride, 15), (-1, 5), (1, 5):
            beside = at + offset
            theirs = flat[beside]
            pattern += ((theirs == keys) & on_outline[beside]) * np.uint8(weight)
            is_rarer[offset] = ranks.take(class_index(theirs)) < rank
        for down, across in (-stride, -1), (-stride, 1), (stride, -1), (stride, 1):
            beside, is_walled = at + (down + across), is_rarer[down] & is_rarer[across]
            pattern += (flat[beside] == keys) & on_outline[beside] & ~is_walled
        firsts = np.searchsorted(at, runs.starts)  # a run's first pixel is always on the outline
        return np.array([np.add.reduceat(row.take(pattern), firsts) for row in _STEPS])

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        centroid = table["centroid_row"], table["centroid_column"]
        across, down, skew = pixel_sides(self.frame.header, *centroid)
        diagonal = (np.hypot(across + skew, down) + np.hypot(across - skew, down)) / 2
        return {
            "perimeter": values[0] * np.hypot(down, skew)
            + values[1] * across
            + values[2] * diagonal
        }
