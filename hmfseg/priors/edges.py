"""What the network of borders sees of the edge between two blocks."""

from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.features.pyramid import DETAILED
from hmfseg.features.relative import CELL, surroundings
from hmfseg.features.stretching import blend, repeat_ends, rows_around, widened
from hmfseg.field.softmax import tempered
from hmfseg.jit import inline, lean_kernel
from hmfseg.simd import (
    LANES,
    aligned,
    exp,
    load,
    load_some,
    log,
    magnitude,
    maximum,
    minimum,
    root,
    splat,
    store,
    store_some,
)
from hmfseg.stages import FeatureMaps

EDGE_INPUTS = 8
FROM_CLASSES = slice(3, 5)  # the inputs that compare the two blocks' class probabilities
FLOOR_PPM = 1000  # in millionths: added before a logarithm, and squared for a probability
FLOOR = FLOOR_PPM / 1e6
# The layers of a sheet: the contrast to the block above and on the left, the log variance, and
# then the probabilities and the means.
_VARIANCE, _CHANCES = 2, 3


def edge_inputs(maps: FeatureMaps, logits: Floats) -> Floats:
    """(EDGE_INPUTS, 2, rows, columns), for each block's edge to the block above, and on its left.

    They are the contrast at the edge, beyond it and beside it; how far the two blocks' classes
    differ, in two measures; the rougher and the smoother block's variance; and the direction.
    """
    finest, factor = maps.levels[0], CELL // maps.features.stride
    log_spread = widened(surroundings(maps.levels)[1:], factor, finest.shape[1])
    layers = _CHANCES + len(logits) + min(finest.planes, DETAILED)
    sheets = aligned((3, layers, finest.features.shape[2] + 2 * LANES), np.float32)
    out = np.empty((EDGE_INPUTS, 2, *finest.shape), np.float32)
    blocks = finest.features, finest.variance_index, tempered(logits, 0.5)
    _describe_edges(blocks, log_spread, factor, sheets, out)
    return out


@inline
def _sheet(sheets: Floats, row: int, rows: int) -> int:
    """Where a row's values start. Three rows are kept, each with its ends repeated."""
    return min(max(row, 0), rows - 1) % 3 * sheets.shape[1] * sheets.shape[2] + LANES


@inline
def _fill_sheet(blocks: Any, log_spread: Floats, factor: int, sheets: Floats, r: int) -> None:
    (features, variance_index, chances), (_, layers, step) = blocks, sheets.shape
    (classes, rows, columns), width = chances.shape, features.shape[2]
    here, above = _sheet(sheets, r, rows), _sheet(sheets, r - 1, rows)
    for layer in range(_CHANCES, layers):
        k, to = layer - _CHANCES, here + layer * step
        for c in range(0, columns, LANES):
            if k < classes:
                store(sheets, to + c, load_some(chances, (k * rows + r) * columns + c, columns - c))
            else:
                store(sheets, to + c, load(features, ((k - classes) * rows + r) * width + c))
        repeat_ends(sheets, to, columns)
    around = rows_around(log_spread, r, factor)
    for c in range(0, columns, LANES):
        down, across, spread = splat(0), splat(0), blend(log_spread, around, 0, c)
        for at in range((_CHANCES + classes) * step + c, layers * step, step):
            own = load(sheets, here + at)
            fall, slide = own - load(sheets, above + at), own - load(sheets, here + at - 1)
            down, across = down + fall * fall, across + slide * slide
        gain, variance = (
            exp(splat(0) - spread),
            load(features, (variance_index * rows + r) * width + c),
        )
        store(sheets, here + c, root(down) * gain)
        store(sheets, here + step + c, root(across) * gain)
        store(sheets, here + _VARIANCE * step + c, variance - spread - spread)
    for layer in range(_CHANCES):
        repeat_ends(sheets, here + layer * step, columns)


@lean_kernel
def _describe_edges(
    blocks: Any, log_spread: Floats, factor: int, sheets: Floats, out: Floats
) -> None:
    (classes, rows, columns), step, floor = blocks[2].shape, sheets.shape[2], splat(FLOOR)
    for r in range(-1, rows):
        if r + 1 < rows:
            _fill_sheet(blocks, log_spread, factor, sheets, r + 1)
        above, here = _sheet(sheets, r - 1, rows), _sheet(sheets, r, rows)
        below = _sheet(sheets, r + 1, rows)
        for axis in range(2 if r >= 0 else 0):
            other, opposite = (here - 1, here + 1) if axis else (above, below)
            one_side, other_side = (above, below) if axis else (here - 1, here + 1)
            for c in range(0, columns, LANES):
                at, apart, unlike = axis * step + c, splat(0), splat(1)
                contrast = load(sheets, here + at)
                beyond = maximum(load(sheets, other + at), load(sheets, opposite + at))
                beside = (load(sheets, one_side + at) + load(sheets, other_side + at)) * splat(0.5)
                for at in range(_CHANCES * step + c, (_CHANCES + classes) * step, step):
                    own, theirs = load(sheets, here + at), load(sheets, other + at)
                    apart, unlike = apart + magnitude(own - theirs), unlike - own * theirs
                at = _VARIANCE * step + c
                own, theirs = load(sheets, here + at), load(sheets, other + at)
                inputs = (
                    log(contrast + floor),
                    log(beyond + floor),
                    log(beside + floor),
                    log(apart + floor),
                    log(unlike + floor),
                    maximum(own, theirs),
                    minimum(own, theirs),
                    splat(axis),
                )
                for n in range(EDGE_INPUTS):
                    to = ((2 * n + axis) * rows + r) * columns + c
                    store_some(out, to, inputs[n], columns - c)
