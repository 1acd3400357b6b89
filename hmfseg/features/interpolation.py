"""Bringing coarse levels down to the finest, by doubling bilinearly one level at a time.

Segmenting doubles whole levels after the network's first layer; training picks single blocks
before it. The layer is linear, so the two agree.
"""

from collections.abc import Sequence

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.features.pyramid import Level
from hmfseg.jit import inline, kernel
from hmfseg.simd import LANES, load, maximum, splat, store
from hmfseg.windows import Shape


@inline
def _parents(index: int, size: int) -> tuple[int, int]:
    """The coarse cell that holds a fine cell (weight 3/4), and its nearer neighbour (1/4)."""
    near = index >> 1
    return near, min(max(near + 2 * (index & 1) - 1, 0), size - 1)


@kernel
def add_doubled(coarse: Floats, first_row: int, columns: int, floor: float, fine: Floats) -> None:
    """Add a level, doubled, to some rows of the next finer one, and raise the sums to `floor`.

    Both are (rows, padded columns, units) with whole vectors of units; `coarse` has `columns`
    real columns, and `fine` starts at `first_row` of its level.
    """
    units, lowest = fine.shape[2], splat(floor)
    line = np.empty(columns * units, np.float32)
    for r in range(len(fine)):
        near, far = _parents(first_row + r, len(coarse))
        near_row, far_row, out = coarse[near], coarse[far], fine[r]
        for at in range(0, len(line), LANES):
            store(line, at, load(near_row, at) * splat(0.75) + load(far_row, at) * splat(0.25))
        for c in range(min(fine.shape[1], 2 * columns)):
            near, far = _parents(c, columns)
            for u in range(0, units, LANES):
                value = load(out, c * units + u) + load(line, near * units + u) * splat(0.75)
                value += load(line, far * units + u) * splat(0.25)
                store(out, c * units + u, maximum(value, lowest))


def pick_features(levels: Sequence[Level], rows: Indices, columns: Indices) -> Floats:
    """The features of all levels, side by side, at some blocks of the first."""
    widths = [len(level.features) for level in levels]
    out = np.empty((len(rows), sum(widths)), np.float32)
    out[:, : widths[0]] = levels[0].features[:, rows, columns].T
    sizes = np.array([level.shape for level in levels]).T.copy()
    for up in range(1, len(levels)):
        cells = np.ascontiguousarray(levels[up].features.transpose(1, 2, 0))
        row_taps, column_taps = _taps(sizes[0, : up + 1]), _taps(sizes[1, : up + 1])
        _pick(cells, up, (rows, row_taps), (columns, column_taps), sum(widths[:up]), out)
    return out


@kernel
def _taps(sizes: Indices) -> Floats:
    """Each first-level cell's weights on three last-level cells, centred on its own."""
    weights = np.zeros((sizes[-1], 3), np.float32)
    for i in range(sizes[-1]):
        weights[i, 1] = 1
    for level in range(len(sizes) - 2, -1, -1):
        coarse, weights = weights, np.zeros((sizes[level], 3), np.float32)
        up = len(sizes) - 2 - level
        for i in range(sizes[level]):
            near, far = _parents(i, sizes[level + 1])
            shift = (far >> up) - (near >> up)
            for tap in range(3):
                weights[i, tap] += np.float32(0.75) * coarse[near, tap]
                if 0 <= tap + shift < 3:
                    weights[i, tap + shift] += np.float32(0.25) * coarse[far, tap]
    return weights


@kernel
def _pick(
    cells: Floats,
    up: int,
    down: tuple[Indices, Floats],
    across: tuple[Indices, Floats],
    start: int,
    out: Floats,
) -> None:
    (rows, row_taps), (columns, column_taps) = down, across
    _, stride, width = cells.shape
    for n in range(len(rows)):
        r, c = rows[n], columns[n]
        for f in range(0, width, LANES):
            first = min(f, width - LANES)  # the last vector overlaps the one before
            value = splat(0)
            for i in range(3):
                for j in range(3):
                    weight = row_taps[r, i] * column_taps[c, j]
                    if weight > 0:
                        cell = ((r >> up) + i - 1) * stride + (c >> up) + j - 1
                        value += load(cells, cell * width + first) * splat(weight)
            store(out, n * out.shape[1] + start + first, value)


@inline
def between(pixel: int, block: int, blocks: int) -> tuple[int, int, np.float32]:
    """The two blocks whose centres lie on either side of a pixel, and the weight of the second."""
    place = max(
        (np.float32(pixel) + np.float32(0.5)) / np.float32(block) - np.float32(0.5), np.float32(0)
    )
    first = min(int(place), blocks - 1)
    return first, min(first + 1, blocks - 1), place - np.float32(first)


@kernel
def stretched(cells: Floats, factor: int, shape: Shape, keep_rows: bool = False) -> Floats:
    """(layers, *shape), bilinear between the centres of cells that span `factor` places each."""
    (layers, height, width), (rows, columns) = cells.shape, shape
    sides, shares = np.empty((2, columns), np.uint32), np.empty(columns, np.float32)
    for c in range(columns):
        sides[0, c], sides[1, c], shares[c] = between(c, factor, width)
    wide = np.empty((layers, height, columns), np.float32)
    for k in range(layers):
        for r in range(height):
            for c in range(columns):
                first = cells[k, r, sides[0, c]]
                wide[k, r, c] = first + (cells[k, r, sides[1, c]] - first) * shares[c]
    if keep_rows:
        return wide
    out = np.empty((layers, rows, columns), np.float32)
    for k in range(layers):
        for r in range(rows):
            upper, lower, share = between(r, factor, height)
            for c in range(columns):
                out[k, r, c] = wide[k, upper, c] + (wide[k, lower, c] - wide[k, upper, c]) * share
    return out
