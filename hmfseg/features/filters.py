"""Each pixel's brightness, slope and curvature at five scales, relative to its surroundings.

None depends on direction. They are computed for runs of 16 pixels in a row, one in each lane.
"""

from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.features.pyramid import Role
from hmfseg.features.relative import CELL, surroundings
from hmfseg.features.stretching import blend, rows_around, widened
from hmfseg.jit import inline, lean_kernel
from hmfseg.simd import LANES, aligned, load, log, prefetch, root, splat, store
from hmfseg.stages import FeatureMaps

SCALES = 5  # of blur, from 0.7 to 13 pixels
COLOUR_SCALES = 2  # the first of them, for each of the two planes after brightness
_EDGE = 16  # columns repeated on each side of a blurred plane: the widest step of any filter


def filter_roles(planes: int) -> list[Role]:
    """The planes, the blurred colours, the surroundings, the pixel, and then each scale."""
    roles = [Role("mean", plane, 0) for plane in range(planes)]
    colours = range(1, min(planes, 3))
    roles += [Role("mean", plane, 0) for plane in colours for _ in range(COLOUR_SCALES)]
    roles += [Role("mean", 0, 0), Role("log spread", 0, 0), Role("ratio", 0, 0)]
    return roles + [Role("ratio", 0, scale) for scale in range(SCALES) for _ in range(4)]


class Filters(NamedTuple):
    """What the filters are made from. Rows are as wide as those of the planes."""

    planes: Floats
    blurred: Floats  # (brightness at each scale and then the colours, rows, columns with edges)
    around: Floats  # (3, rows of cells, columns): the mean, the log spread, and 1 / spread
    cells: Floats  # (layers, rows of blocks, columns): interpolated along with the filters
    block: int

    @classmethod
    def of(cls, maps: FeatureMaps, cells: Floats) -> "Filters":
        assert maps.planes
        planes, block = maps.planes.values, maps.features.stride
        count, rows, columns = planes.shape
        scales = [SCALES] + [COLOUR_SCALES] * min(count - 1, 2)
        blurred = aligned((sum(scales), rows, columns + 2 * _EDGE), np.float32)
        line = aligned(blurred.shape[2:], np.float32)
        for plane, outs in zip(planes, np.split(blurred, np.cumsum(scales)[:-1]), strict=False):
            for scale, out in enumerate(outs):
                _blur(outs[scale - 1] if scale else plane, 1 << scale, line, out)
        around = surroundings(maps.levels)
        around = np.vstack([around, np.exp(-around[1:])])
        around, cells = widened(around, CELL, columns), widened(cells, block, columns)
        return cls(planes, blurred, around, cells, block)

    def along(self, rows: Indices, runs: Indices) -> Floats:
        """(filters and then the logs of the cells, 16 pixels for each run of a row)."""
        count = len(self.planes) + len(self.blurred) + 3 * SCALES + 3 + len(self.cells)
        out = np.empty((count, len(rows) * LANES), np.float32)
        _filter_runs(self, rows, runs, out)
        return out

    def at(self, rows: Indices, columns: Indices) -> Floats:
        """(pixels, filters and then the logs of the cells)."""
        stride = self.planes.shape[2] // LANES
        runs, which = np.unique(rows * stride + columns // LANES, return_inverse=True)
        return self.along(*np.divmod(runs, stride)).T[which * LANES + columns % LANES]


@lean_kernel
def _blur(source: Floats, step: int, line: Floats, out: Floats) -> None:
    """Weights of 1, 2 and 1, `step` pixels apart, down and across."""
    rows, width = out.shape
    columns, skip = width - 2 * _EDGE, (source.shape[1] - width) // 2 + _EDGE
    for r in range(rows):
        above, here, below = source[max(r - step, 0)], source[r], source[min(r + step, rows - 1)]
        for c in range(0, columns, LANES):
            middle, sides = load(here, skip + c), load(above, skip + c) + load(below, skip + c)
            store(line, _EDGE + c, sides + middle + middle)
        store(line, 0, splat(line[_EDGE]))
        store(line, _EDGE + columns, splat(line[_EDGE + columns - 1]))
        row = out[r]
        for c in range(_EDGE, _EDGE + columns, LANES):
            middle, sides = load(line, c), load(line, c - step) + load(line, c + step)
            store(row, c, (sides + middle + middle) * splat(1 / 16))
        store(row, 0, splat(row[_EDGE]))
        store(row, _EDGE + columns, splat(row[_EDGE + columns - 1]))


@lean_kernel
def _filter_runs(source: Filters, rows: Indices, runs: Indices, out: Floats) -> None:
    for n in range(len(rows)):
        filter_run(source, rows[n], runs[n] * LANES, out, n * LANES)


@inline
def filter_run(source: Filters, r: int, c: int, out: Floats, to: int) -> None:
    """Write the run that starts at a pixel to the rows of `out`, from column `to` on."""
    planes, blurred, around, cells, block = source
    (count, height, columns), width, size = planes.shape, blurred.shape[2], out.shape[1]
    for p in range(count):
        store(out, to + p * size, load(planes, (p * height + r) * columns + c))
        prefetch(planes, (p * height + r + 2) * columns + c)
    to += count * size
    for p in range(SCALES, len(blurred)):
        store(out, to, load(blurred, (p * height + r) * width + _EDGE + c))
        to += size

    near = rows_around(around, r, CELL)
    mean, gain = blend(around, near, 0, c), blend(around, near, 2, c)
    store(out, to, mean)
    store(out, to + size, blend(around, near, 1, c))
    store(out, to + 2 * size, (load(planes, r * columns + c) - mean) * gain)
    to += 3 * size
    for scale in range(SCALES):
        step, start = max(1 << scale >> 1, 1), scale * height * width + _EDGE + c
        at, up = start + r * width, start + max(r - step, 0) * width
        down = start + min(r + step, height - 1) * width
        here, north, south = load(blurred, at), load(blurred, up), load(blurred, down)
        prefetch(blurred, down + 2 * width)
        west, east = load(blurred, at - step), load(blurred, at + step)
        twist = load(blurred, down + step) + load(blurred, up - step)
        twist = (twist - load(blurred, down - step) - load(blurred, up + step)) * splat(0.5)
        fall, slide, bend = south - north, east - west, north + south - west - east
        store(out, to, (here - mean) * gain)
        store(out, to + size, root(fall * fall + slide * slide) * gain)
        store(out, to + 2 * size, (north + south + west + east - here * splat(4)) * gain)
        store(out, to + 3 * size, root(bend * bend + twist * twist) * gain)
        to += 4 * size
    near = rows_around(cells, r, block)
    for k in range(len(cells)):
        store(out, to + k * size, log(blend(cells, near, k, c)))
