"""The two sweeps of `lanes.py` on a grid of three dimensions.

Rows are the outer loop, since a brick has few planes. Within a row, a few planes at a time are
visited along diagonals.
"""

import threading
from math import prod
from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.field.lanes import flipped_steps, unrolled
from hmfseg.jit import inline, kernel
from hmfseg.simd import (
    LANES,
    add_at,
    aligned,
    item,
    load,
    magnitude,
    maximum,
    minimum,
    splat,
    splat_at,
    store,
    total,
    where_less,
)

_STRIP = 8  # rows
_ABREAST = 4  # planes

_thread = threading.local()


class VolumeLattice(NamedTuple):
    """The root, at the first corner, is in any state with equal chance.

    A node's draw, times the sum of its edges' `lean`, falls among the edge to the plane before,
    the one above and the one to the left, in that order. An edge that leaves the grid counts as 0.
    """

    lean: Floats  # (3, planes, rows, columns)
    slots: Indices  # (planes, rows, columns): which row of the draws a node takes
    change: Array  # (3, planes, rows, columns)


class _VolumeRoom(NamedTuple):
    # For each node: p(its subtree | state) up to a factor; 1 / their sum, negative if its parent is
    # in the plane before; and its chance of change, negative if its parent is on the left. Those
    # two are 0 past the edge of the grid.
    beliefs: Floats  # (kept rows, planes + 1, columns + 1, states + 2, lanes)
    posterior: Floats  # (1 + planes, columns, states, lanes): of the last row visited
    ratio: Floats  # (states, lanes)
    unrolled: tuple[int, ...]  # see the function


def add_posteriors(
    grid: VolumeLattice,
    draws: Floats,
    weights: Floats,
    axes: tuple[int, ...],
    likelihood: Floats,
    sums: tuple[Floats, Floats],
) -> None:
    """As `lanes.add_posteriors`, with (states, planes, rows, columns) arrays."""
    states, planes, rows, columns = likelihood.shape
    kept = _STRIP + -(-rows // _STRIP)
    room = _VolumeRoom(
        _reused((kept, planes + 1, columns + 1 | 1, states + 2, LANES)),
        aligned((1 + planes, columns, states, LANES), np.float32),
        aligned((states, LANES), np.float32),
        unrolled(states),
    )
    room.beliefs[:, :, columns] = room.beliefs[:, planes] = room.beliefs[0] = room.posterior[:] = 0
    steps = flipped_steps((planes, rows, columns), axes)
    _sweep(grid, (draws, weights), steps, likelihood, room, sums)


def _reused(shape: tuple[int, ...]) -> Floats:
    """The thread's last array again, since the system is slow to hand out so many fresh pages."""
    size = prod(shape)
    if len(getattr(_thread, "room", ())) < size:
        _thread.room = None  # frees the smaller one first
        _thread.room = aligned((size,), np.float32)
    return _thread.room[:size].reshape(shape)


@inline
def _row_start(room: _VolumeRoom, row: int, rows: int) -> int:
    """Where a row's beliefs are kept. The first place is for the row past the last."""
    place = row & _STRIP - 1
    place = 0 if row == rows else place if place else _STRIP + row // _STRIP
    return place * (room.beliefs.size // len(room.beliefs))


@inline
def _message(claim: Any, change: Any, scale: Any, states: Any) -> Any:
    """The two terms of a neighbour's message, which is 1 in lanes where `claim` is not positive."""
    zero, one = splat(0), splat(1)
    gain = (one - states * change) * scale
    return where_less(zero, claim, change, one), where_less(zero, claim, gain, zero)


@inline
def _edge(grid: VolumeLattice, draws: Floats, p: int, r: int, c: int, scale: Any) -> Any:
    """A node's scale and chance of change, with the signs that say where its parent lies."""
    (_, rows, columns), nodes, zero = grid.slots.shape, grid.slots.size, splat(0)
    node = (p * rows + r) * columns + c
    first = splat_at(grid.lean, node) if p else zero
    second = first + splat_at(grid.lean, nodes + node) if r else first
    whole = second + splat_at(grid.lean, 2 * nodes + node) if c else second
    draw = load(draws, item(grid.slots, node) * LANES) * whole
    above, left = splat_at(grid.change, nodes + node), splat_at(grid.change, 2 * nodes + node)
    change = where_less(draw, second, above, zero - left)
    change = where_less(draw, first, splat_at(grid.change, node), change)
    return where_less(draw, first, zero - scale, scale), change


@kernel
def _sweep(
    grid: VolumeLattice,
    trees: tuple[Floats, Floats],
    steps: tuple[int, ...],
    likelihood: Floats,
    room: _VolumeRoom,
    sums: tuple[Floats, Floats],
) -> None:
    """`steps` give a node's offset in `likelihood`: that of the root, then along each axis."""
    (draws, weights), (out, edges), (beliefs, posterior, ratio, unrolled) = trees, sums, room
    states, planes, rows, columns = likelihood.shape
    states = len(unrolled) or states
    size, strips, nodes = states * LANES, (rows + _STRIP - 1) // _STRIP, planes * rows * columns
    weight, zero, one, count = load(weights, 0), splat(0), splat(1), splat(states)
    span = size + 2 * LANES
    line = beliefs.shape[2] * span

    for turn in range(1 - strips, strips):
        top = abs(turn) * _STRIP
        bottom = min(top + _STRIP, rows)
        for r in range(bottom - 1, top - 1, -1):
            own, below = _row_start(room, r, rows), _row_start(room, r + 1, rows)
            for stop in range(planes, 0, -_ABREAST):
                start = max(stop - _ABREAST, 0)
                for diagonal in range(stop + columns - 2, start - 1, -1):
                    for p in range(max(start, diagonal - columns + 1), min(stop, diagonal + 1)):
                        c = diagonal - p
                        at = own + p * line + c * span
                        behind, under, beside = at + line, at - own + below, at + span
                        scale = zero - load(beliefs, behind + size)
                        change = load(beliefs, behind + size + LANES)
                        behind_base, behind_gain = _message(scale, change, scale, count)
                        scale = load(beliefs, under + size)
                        change = load(beliefs, under + size + LANES)
                        claim = minimum(scale, change)
                        under_base, under_gain = _message(claim, change, scale, count)
                        scale = load(beliefs, beside + size)
                        change = zero - load(beliefs, beside + size + LANES)
                        beside_base, beside_gain = _message(change, change, scale, count)
                        place, scale = steps[0] + p * steps[1] + r * steps[2] + c * steps[3], zero
                        for k in range(states):
                            j = k * LANES
                            value = behind_base + behind_gain * load(beliefs, behind + j)
                            value *= under_base + under_gain * load(beliefs, under + j)
                            value *= beside_base + beside_gain * load(beliefs, beside + j)
                            value *= splat_at(likelihood, place + k * nodes)
                            store(beliefs, at + j, value)
                            scale += value
                        scale, change = _edge(grid, draws, p, r, c, one / scale)
                        store(beliefs, at + size, scale)
                        store(beliefs, at + size + LANES, change)
        if turn < 0:
            continue

        for r in range(top, bottom):
            own = _row_start(room, r, rows)
            for start in range(0, planes, _ABREAST):
                stop = min(start + _ABREAST, planes)
                for diagonal in range(start, stop + columns - 1):
                    for p in range(max(start, diagonal - columns + 1), min(stop, diagonal + 1)):
                        c = diagonal - p
                        at, before = own + p * line + c * span, (p * columns + c) * size
                        here, spread = before + columns * size, zero
                        crosses, falls = load(beliefs, at + size), load(beliefs, at + size + LANES)
                        scale, change = magnitude(crosses), magnitude(falls)
                        keep = one - count * change
                        for k in range(states):
                            j = k * LANES
                            left = load(posterior, here - size + j)
                            value = where_less(zero, falls, load(posterior, here + j), left)
                            value = where_less(crosses, zero, load(posterior, before + j), value)
                            value /= change + keep * scale * load(beliefs, at + j)
                            store(ratio, j, value)
                            spread += value
                        spread = spread * change if r or diagonal else one
                        place = steps[0] + p * steps[1] + r * steps[2] + c * steps[3]
                        for k in range(states):
                            value = load(beliefs, at + k * LANES) * scale
                            value *= spread + keep * load(ratio, k * LANES)
                            store(posterior, here + k * LANES, value)
                            add_at(out, place + k * nodes, total(value * weight))
                        if len(edges) and (r or diagonal):
                            _count(room, at, spread, weight, edges, (p * rows + r) * columns + c)


@inline
def _count(room: _VolumeRoom, at: int, spread: Any, weight: Any, edges: Floats, node: int) -> None:
    """Add how often each edge of a node is used, and how often its ends then differ."""
    beliefs, size, nodes, zero = room.beliefs, room.ratio.size, edges.size // 6, splat(0)
    crosses, falls, differ = load(beliefs, at + size), load(beliefs, at + size + LANES), zero
    for j in range(0, size, LANES):
        differ += (spread - magnitude(falls) * load(room.ratio, j)) * load(beliefs, at + j)
    differ = maximum(differ * magnitude(crosses), zero)
    before, left = where_less(crosses, zero, weight, zero), where_less(falls, zero, weight, zero)
    for axis in range(3):
        used = left if axis == 2 else weight - before - left if axis else before
        add_at(edges, axis * nodes + node, total(used))
        add_at(edges, (3 + axis) * nodes + node, total(used * differ))
