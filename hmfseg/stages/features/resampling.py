"""Stretching and mirroring planes, with Catmull-Rom's cubic, which keeps fine texture."""

import numpy as np

from hmfseg._kernels import helper, kernel
from hmfseg.arrays import Floats, Indices
from hmfseg.pixels import Planes
from hmfseg.stages.features.projection import empty_planes
from hmfseg.windows import Shape

_CUBIC = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2


def resample(planes: Planes, rows: Floats, columns: Floats) -> Planes:
    """Sample the planes on a grid of positions, where 0 is the centre of the first pixel."""
    out = empty_planes(len(planes.values), (len(rows), len(columns)))
    rows, columns = np.ascontiguousarray(rows, float), np.ascontiguousarray(columns, float)
    _resample(planes.values, planes.shape, rows, columns, out.values)
    return out


@helper
def _taps(positions: Floats, size: int, padded: int) -> tuple[Indices, Floats]:
    """Return the four sources of each position, and their weights. The last position repeats."""
    sources, weights = np.empty((padded, 4), np.uint32), np.empty((padded, 4), np.float32)
    for n in range(padded):
        position = positions[min(n, len(positions) - 1)]
        whole = int(np.floor(position))
        t = position - whole
        for tap in range(4):
            sources[n, tap] = min(max(whole + tap - 1, 0), size - 1)
            a, b, c, d = _CUBIC[0, tap], _CUBIC[1, tap], _CUBIC[2, tap], _CUBIC[3, tap]
            weights[n, tap] = a + t * (b + t * (c + t * d))
    return sources, weights


@kernel
def _resample(
    planes: Floats, shape: Shape, down_to: Floats, across_to: Floats, out: Floats
) -> None:
    rows, down = _taps(down_to, shape[0], out.shape[1])
    columns, across = _taps(across_to, shape[1], out.shape[2])
    line = np.empty(planes.shape[2], np.float32)
    for p in range(len(planes)):
        for r in range(len(rows)):
            first, second = planes[p, rows[r, 0]], planes[p, rows[r, 1]]
            third, fourth = planes[p, rows[r, 2]], planes[p, rows[r, 3]]
            a, b, d, e = down[r, 0], down[r, 1], down[r, 2], down[r, 3]
            for c in range(len(line)):
                line[c] = first[c] * a + second[c] * b + third[c] * d + fourth[c] * e
            for c in range(len(columns)):
                value = np.float32(0)
                for tap in range(4):
                    value += line[columns[c, tap]] * across[c, tap]
                out[p, r, c] = value
