"""The head of the U-Net: class logits for each cell, and for each of its 4 x 4 pixels.

A pixel's logits are the cells' logits, interpolated bilinearly, plus a correction from a sub-pixel
layer (Shi and others, 2016). A cell's 16 pixels lie in the lanes of one vector.
"""

import numpy as np

from hmfseg._kernels import helper, inline, kernel
from hmfseg._kernels.simd import (
    LANES,
    add_at,
    exp,
    item,
    load,
    magnitude,
    maximum,
    splat,
    splat_at,
    store,
    where_less,
)
from hmfseg.arrays import Array, Floats, Indices
from hmfseg.nn import layers
from hmfseg.nn.perceptron import add_product

SIDE = 4
_LOWEST = -30.0  # of a logit below the peak; it keeps clear of float32's slow subnormals
# The weights of the cells before, at and after a pixel, for each of its places in the cell.
_LINE = np.array([[3, 1, 0, 0], [5, 7, 7, 5], [0, 0, 1, 3]]) / 8
_TAPS = np.kron(_LINE, _LINE).astype(np.float32)  # (3 x 3 cells, 4 x 4 pixels)
_TAPS_TRANSPOSED = np.ascontiguousarray(np.pad(_TAPS, [(0, LANES - 9), (0, 0)]).T)


@kernel
def cell_logits(hidden: Floats, layer: Floats, out: Floats) -> None:
    """Fill (classes, rows, columns) with a layer's first outputs on each cell of an activation."""
    classes, rows, columns = out.shape
    line = np.empty((columns, layer.shape[1]), np.float32)
    for r in range(rows):
        layers.dense(hidden[r + 1, 1:], layer, line)
        for k in range(classes):
            for c in range(columns):
                out[k, r, c] = line[c, k]


@inline
def _neighbours(index: int, count: int) -> tuple[int, int, int]:
    return max(index - 1, 0), index, min(index + 1, count - 1)


@helper
def _pixel_logits(
    hidden: Floats, layer: Floats, logits: Floats, r: int, first: int, out: Floats
) -> None:
    """Fill (cells, classes x 16) for the cells of row `r` from column `first` on."""
    classes, rows, columns = logits.shape
    layers.dense(hidden[r + 1, first + 1 :], layer, out)
    above, own, below = _neighbours(r, rows)
    taps = _TAPS.copy()
    for c in range(len(out)):
        left, middle, right = _neighbours(first + c, columns)
        for k in range(classes):
            value, tap = load(out, (c * classes + k) * LANES), 0
            for row in (above, own, below):
                start = (k * rows + row) * columns
                value += (
                    splat_at(logits, start + left) * load(taps, tap)
                    + splat_at(logits, start + middle) * load(taps, tap + LANES)
                    + splat_at(logits, start + right) * load(taps, tap + 2 * LANES)
                )
                tap += 3 * LANES
            store(out, (c * classes + k) * LANES, value)


@inline
def _exponentiate(values: Floats, start: int, stop: int) -> tuple[Array, Array]:
    """Replace one cell's logits by their odds against the likeliest class.

    Return that class, and its probability, for each pixel.
    """
    peak, winner, number, total = splat(-np.inf), splat(0), splat(0), splat(0)
    for at in range(start, stop, LANES):
        value = load(values, at)
        winner, peak = where_less(peak, value, number, winner), maximum(peak, value)
        number += splat(1)
    for at in range(start, stop, LANES):
        value = exp(maximum(load(values, at) - peak, splat(_LOWEST)))
        store(values, at, value)
        total += value
    return winner, splat(1) / total


@kernel
def classify(
    hidden: Floats,
    layer: Floats,
    logits: Floats,
    corner: tuple[int, int],
    indices: Indices,
    confidence: Floats,
    probabilities: Floats,
) -> None:
    """Label the pixels of whole cells, from the cell at `corner` on.

    `probabilities` is (rows, columns, classes), or empty if they are not wanted.
    """
    classes, cells = len(logits), indices.shape[1] // SIDE
    width = classes * LANES
    odds, found = np.empty((cells, width), np.float32), np.empty((2, cells, LANES), np.float32)
    for r in range(len(indices) // SIDE):
        _pixel_logits(hidden, layer, logits, corner[0] + r, corner[1], odds)
        for c in range(cells):
            winner, share = _exponentiate(odds, c * width, (c + 1) * width)
            store(found, c * LANES, winner)
            store(found, (cells + c) * LANES, share)
        for down in range(SIDE):
            winners, shares = indices[SIDE * r + down], confidence[SIDE * r + down]
            for c in range(np.uint64(cells)):
                for across in range(SIDE):
                    at, to = c * LANES + down * SIDE + across, np.uint64(SIDE * c + across)
                    winners[to] = np.int32(item(found, at))
                    shares[to] = item(found, cells * LANES + at)
            for column in range(probabilities.shape[1]):
                at = column // SIDE * width + down * SIDE + column % SIDE
                for k in range(classes):
                    value = item(odds, at + k * LANES) * shares[column]
                    probabilities[SIDE * r + down, column, k] = value


@kernel
def cross_entropy_backward(
    hidden: Floats,
    head: tuple[Floats, Floats],
    transposed: tuple[Floats, Floats],
    gradient: tuple[Floats, Floats],
    labels: Indices,
    weights: Floats,
    errors: Floats,
) -> None:
    """Backpropagate the weighted cross-entropy of the pixels to `errors`, which are `hidden`'s.

    Each pair is of the cells' layer and the sub-pixel layer. `labels` and `weights` are
    (rows, columns) of pixels, in whole cells.
    """
    rows, columns, width = len(hidden) - 2, hidden.shape[1] - 2, head[1].shape[1]
    classes, padded = width // LANES, head[0].shape[1]
    logits = np.empty((classes, rows, columns), np.float32)
    cell_logits(hidden, head[0], logits)
    cell_errors = np.zeros((rows + 2, columns + 2, padded), np.float32)
    slopes, taps = np.empty((columns, width), np.float32), _TAPS_TRANSPOSED.copy()
    by_tap = np.empty((columns * classes, LANES), np.float32)
    targets = np.empty((2, columns, LANES), np.float32)
    layers.clear(errors, 0, errors.size)
    for r in range(rows):
        _pixel_logits(hidden, head[1], logits, r, 0, slopes)
        for down in range(SIDE):
            start = (SIDE * r + down) * SIDE * columns
            for c in range(np.uint64(columns)):
                for across in range(SIDE):
                    lane, at = np.uint64(down * SIDE + across), start + SIDE * c + across
                    targets[0, c, lane], targets[1, c, lane] = item(labels, at), item(weights, at)
        for c in range(columns):
            _, share = _exponentiate(slopes, c * width, (c + 1) * width)
            label, weight = load(targets, c * LANES), load(targets, (columns + c) * LANES)
            for at in range(c * width, (c + 1) * width, LANES):
                truth = where_less(magnitude(label), splat(0.5), splat(1), splat(0))
                store(slopes, at, (load(slopes, at) * share - truth) * weight)
                label -= splat(1)
        own = errors[r + 1, 1 : columns + 1]
        layers.dense_backward(hidden[r + 1, 1:], slopes, transposed[1], gradient[1], own)
        layers.clear(by_tap, 0, by_tap.size)
        left = layers.strided(slopes, 0, (columns * classes, LANES), (LANES, 1))
        add_product(by_tap, left, taps, layers.LINEAR)
        _scatter(by_tap, r, cell_errors)
    layers.dense_backward(hidden, cell_errors, transposed[0], gradient[0], errors)


@helper
def _scatter(by_tap: Floats, r: int, errors: Floats) -> None:
    """Add the errors of one row's pixels to the 3 x 3 cells that they were interpolated from."""
    rows, columns, padded = len(errors) - 2, errors.shape[1] - 2, errors.shape[2]
    classes, tap = len(by_tap) // columns, 0
    for row in _neighbours(r, rows):
        for c in range(columns):
            own = tap
            for column in _neighbours(c, columns):
                to = ((row + 1) * (columns + 2) + column + 1) * padded
                for k in range(classes):
                    add_at(errors, to + k, item(by_tap, (c * classes + k) * LANES + own))
                own += 1
        tap += 3
