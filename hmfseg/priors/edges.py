"""What the network of borders sees of the edge between two blocks."""

from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.emissions.packed import PackedLayers, finish_strip
from hmfseg.features.pyramid import DETAILED
from hmfseg.features.relative import CELL, surroundings
from hmfseg.features.stretching import blend, repeat_ends, rows_around, widened
from hmfseg.field.softmax import tempered
from hmfseg.jit import inline, kernel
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
from hmfseg.simd.sizes import STRIP
from hmfseg.stages import FeatureMaps

EDGE_INPUTS = 8
FROM_CLASSES = slice(3, 5)  # the inputs that compare the two blocks' class probabilities
FLOOR_PPM = 1000  # in millionths: added before a logarithm, and squared for a probability
FLOOR = FLOOR_PPM / 1e6
SUREST = 12  # log odds of a border, or of none
# The layers of a sheet: the contrast to the block above and on the left, the log variance, and
# then the probabilities and the means.
_VARIANCE, _CHANCES = 2, 3
_NO_NETWORK = PackedLayers.of([np.zeros((EDGE_INPUTS, 2), "f")], [np.zeros(2, "f")], exact=False)


def edge_inputs(maps: FeatureMaps, logits: Floats) -> Floats:
    """(EDGE_INPUTS, 2, rows, columns), for each block's edge to the block above, and on its left.

    They are the contrast at the edge, beyond it and beside it; how far the two blocks' classes
    differ, in two measures; the rougher and the smoother block's variance; and the direction.
    """
    return _visit(maps, logits, _NO_NETWORK, EDGE_INPUTS)


def edge_weights(maps: FeatureMaps, logits: Floats, borders: PackedLayers) -> Floats:
    """(2, 2, rows, columns): `BorderPrior.edges` of `edge_inputs`, which are never stored."""
    return _visit(maps, logits, borders, 2)


def _visit(maps: FeatureMaps, logits: Floats, network: PackedLayers, outputs: int) -> Floats:
    finest, factor = maps.levels[0], CELL // maps.features.stride
    log_spread = widened(surroundings(maps.levels)[1:], factor, finest.shape[1])
    layers = _CHANCES + len(logits) + min(finest.planes, DETAILED)
    sheets = aligned((3, layers, finest.features.shape[2] + 2 * LANES), np.float32)
    out = np.empty((outputs, 2, *finest.shape), np.float32)
    blocks = finest.features, finest.variance_index, tempered(logits, 0.5)
    _describe_edges(blocks, log_spread, factor, (sheets, network.room()), network, out)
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


@kernel
def _describe_edges(
    blocks: Any,
    log_spread: Floats,
    factor: int,
    rooms: tuple[Floats, Floats],
    network: PackedLayers,
    out: Floats,
) -> None:
    """The two edges of 16 blocks make a strip. `out` takes its inputs if it has room for them."""
    (classes, rows, columns), (sheets, room) = blocks[2].shape, rooms
    for r in range(-1, rows):
        if r + 1 < rows:
            _fill_sheet(blocks, log_spread, factor, sheets, r + 1)
        starts = _sheet(sheets, r - 1, rows), _sheet(sheets, r, rows), _sheet(sheets, r + 1, rows)
        for c in range(0, columns if r >= 0 else 0, LANES):
            _fill_strip(sheets, starts, c, classes, room)
            if len(out) < EDGE_INPUTS:
                _weigh(network, classes, room)
            for n in range(2 * len(out)):
                store_some(out, (n * rows + r) * columns + c, load(room, n * LANES), columns - c)


@inline
def _fill_strip(sheets: Floats, starts: Any, c: int, classes: int, room: Floats) -> None:
    (above, here, below), step, floor = starts, sheets.shape[2], splat(FLOOR)
    for axis in range(2):
        other, opposite = (here - 1, here + 1) if axis else (above, below)
        one_side, other_side = (above, below) if axis else (here - 1, here + 1)
        at, to, apart, unlike = axis * step + c, axis * LANES, splat(0), splat(1)
        beyond = maximum(load(sheets, other + at), load(sheets, opposite + at))
        beside = (load(sheets, one_side + at) + load(sheets, other_side + at)) * splat(0.5)
        store(room, to, log(load(sheets, here + at) + floor))
        store(room, to + STRIP, log(beyond + floor))
        store(room, to + 2 * STRIP, log(beside + floor))
        for at in range(_CHANCES * step + c, (_CHANCES + classes) * step, step):
            own, theirs = load(sheets, here + at), load(sheets, other + at)
            apart, unlike = apart + magnitude(own - theirs), unlike - own * theirs
        store(room, to + 3 * STRIP, log(apart + floor))
        store(room, to + 4 * STRIP, log(unlike + floor))
        at = _VARIANCE * step + c
        own, theirs = load(sheets, here + at), load(sheets, other + at)
        store(room, to + 5 * STRIP, maximum(own, theirs))
        store(room, to + 6 * STRIP, minimum(own, theirs))
        store(room, to + 7 * STRIP, splat(axis))


@inline
def _weigh(network: PackedLayers, classes: int, room: Floats) -> None:
    """Replace a strip's inputs with each edge's chance of change, and its likeness."""
    contrasts, others = (load(room, 0), load(room, LANES)), splat(max(classes - 1, 1))
    found = finish_strip(network, 0, room, 0)
    for axis in range(2):
        at = axis * LANES
        against = load(room, found + at) - load(room, found + STRIP + at)
        odds = exp(minimum(maximum(against, splat(-SUREST)), splat(SUREST)))
        store(room, at, splat(1) / (others + others * odds))
        store(room, STRIP + at, exp(contrasts[axis] * splat(-2)))
