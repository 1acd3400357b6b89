"""Gaussian blur of heights, in integers, so that a window has the same values as the whole."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hmfseg._kernels import kernel
from hmfseg.arrays import Array, Indices
from hmfseg.windows import Shape, Window

Read = Callable[[Window], Array]  # the uint8 heights in a window of one plane

TOP = 255 << 8  # the greatest height after the blur, which keeps 8 more bits
_WEIGHT_BITS = 12
_REACH = 2.5  # standard deviations


def gaussian_weights(sigma: float) -> Indices:
    """Return an odd number of integer weights, whose sum is a fixed power of two."""
    reach = math.floor(_REACH * sigma + 0.25)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / max(sigma, 1e-3)) ** 2)
    totals = np.rint(np.cumsum(bell) / bell.sum() * 2**_WEIGHT_BITS)
    return np.diff(totals, prepend=0).astype(np.int32)


def smoothed(
    reads: Sequence[Read], shape: Shape, place: int, rows: range, sigmas: Sequence[float]
) -> Array:
    """Return uint16 heights for whole rows of one plane, with a frame of zeros one pixel wide.

    `sigmas` are along the planes, rows and columns. The blur repeats the volume's edges. Pixels
    outside objects stay 0, and those inside stay above 0.
    """
    through, down, across = map(gaussian_weights, sigmas)
    wanted = Window(rows.start, 0, rows.stop, shape[1])
    window = wanted.grown(len(down) // 2, shape)
    own, out = reads[place](window), np.zeros((len(rows) + 2, shape[1] + 2), np.uint16)
    if not own.any():
        return out
    near = np.clip(np.arange(len(through)) + place - len(through) // 2, 0, len(reads) - 1)
    planes = np.stack([own if each == place else reads[each](window) for each in near])
    _blur(planes, wanted.top - window.top, (through, down, across), out)
    return out


@kernel
def _blur(planes: Array, top: int, weights: tuple[Indices, Indices, Indices], out: Array) -> None:
    (through, down, across), (count, rows, columns) = weights, planes.shape
    mixed, line = np.empty((rows, columns), np.uint16), np.empty(columns, np.int32)
    for r in range(rows):
        line[:] = 0
        for p in range(count):
            weight, source = through[p], planes[p, r]
            for c in range(columns):
                line[c] += weight * source[c]
        for c in range(columns):
            mixed[r, c] = line[c] >> (_WEIGHT_BITS - 8)
    reach = len(across) // 2
    wide = np.empty(columns + 2 * reach, np.uint16)
    for r in range(len(out) - 2):
        line[:] = 0
        for tap in range(len(down)):
            weight, row = down[tap], mixed[min(max(top + r + tap - len(down) // 2, 0), rows - 1)]
            for c in range(columns):
                line[c] += weight * row[c]
        row = wide[reach:]
        for c in range(columns):
            row[c], line[c] = line[c] >> _WEIGHT_BITS, 0
        wide[:reach], wide[reach + columns :] = row[0], row[columns - 1]
        for tap in range(len(across)):
            weight, row = across[tap], wide[tap:]
            for c in range(columns):
                line[c] += weight * row[c]
        source, row = planes[count // 2, top + r], out[r + 1, 1:]
        for c in range(columns):
            row[c] = max(line[c] >> _WEIGHT_BITS, 1) * (source[c] > 0)
