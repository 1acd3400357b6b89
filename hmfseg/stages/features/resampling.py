"""Stretching and mirroring planes, with Catmull-Rom's cubic, which keeps fine texture."""

import numpy as np

from hmfseg._kernels import kernel
from hmfseg.arrays import Floats, Indices
from hmfseg.pixels import Planes
from hmfseg.stages.features.projection import empty_planes

_CUBIC = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2


def resample(planes: Planes, rows: Floats, columns: Floats) -> Planes:
    """Sample the planes on a grid of positions, where 0 is the centre of the first pixel."""
    out = empty_planes(len(planes.values), (len(rows), len(columns)))
    down = _taps(rows, planes.shape[0], out.values.shape[1])
    across = _taps(columns, planes.shape[1], out.values.shape[2])
    _resample(planes.values, *down, *across, out.values)
    return out


def _taps(positions: Floats, size: int, padded: int) -> tuple[Indices, Floats]:
    positions = positions[np.minimum(np.arange(padded), len(positions) - 1)]
    whole = np.floor(positions)
    sources = np.minimum(np.maximum(whole[:, None] + np.arange(-1, 3), 0), size - 1)
    weights = np.vander(positions - whole, 4, increasing=True) @ _CUBIC
    return sources.astype(np.uint32), weights.astype(np.float32)


@kernel
def _resample(
    planes: Floats, rows: Indices, down: Floats, columns: Indices, across: Floats, out: Floats
) -> None:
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
