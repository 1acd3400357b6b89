"""The two sweeps on 16 Potts trees of one grid at once, one in each vector lane.

Beliefs for a whole tile would not fit in cache. The first sweep up keeps those of one row in each
strip, and each strip's are made again just before the sweep down needs them. Within a strip, nodes
are visited along diagonals: none waits for the one before, so the processor overlaps them.
"""

from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.jit import inline, lean_kernel
from hmfseg.simd import (
    LANES,
    add_at,
    aligned,
    item,
    load,
    magnitude,
    maximum,
    splat,
    splat_at,
    store,
    total,
    where_less,
)

_STRIP = 8  # rows
_UNROLLED = 8  # each number of states up to this is compiled apart, which doubles its speed


class Lattice(NamedTuple):
    """Each array is (rows, columns). The root, at the top left, is in any state with equal chance.

    In tree t a node's parent is the node above if draws[slots[node], t] < lean[node], else the
    node to the left.
    """

    lean: Floats  # 1 in the first column, else 0 in the first row
    slots: Indices
    vertical_change: Floats
    horizontal_change: Floats


class _Room(NamedTuple):
    # For each node: p(its subtree | state) up to a factor, 1 / their sum, and its chance of change,
    # which is negative if its parent is on the left. It is 0 past the edge of the grid.
    beliefs: Floats  # (kept rows, columns + 1, states + 2, lanes)
    posterior: Floats  # (1 + columns, states, lanes): of the last node visited in each column
    ratio: Floats  # (states, lanes)
    unrolled: tuple[int, ...]  # as long as there are states, or empty: a length is part of a type


def add_posteriors(
    grid: Lattice,
    draws: Floats,
    weights: Floats,
    axes: tuple[int, ...],
    likelihood: Floats,
    sums: tuple[Floats, Floats],
) -> None:
    """Add each lane's posterior, times its weight, to the first of `sums`.

    That and `likelihood` are (states, rows, columns), and `grid` is their picture flipped along
    `axes`. The second of `sums` is empty, or is like `grid` and gets the counts of the edges.
    """
    states, rows, columns = likelihood.shape
    kept = _STRIP + -(-rows // _STRIP)
    room = _Room(
        aligned((kept, columns + 1 | 1, states + 2, LANES), np.float32),
        aligned((1 + columns, states, LANES), np.float32),
        aligned((states, LANES), np.float32),
        (0,) * states if states <= _UNROLLED else (),
    )
    room.beliefs[:, columns] = room.beliefs[0] = room.posterior[:] = 0
    down, across = (-columns if -2 in axes else columns), (-1 if -1 in axes else 1)
    origin = (rows - 1) * max(-down, 0) + (columns - 1) * max(-across, 0)
    _sweep(grid, (draws, weights), (origin, down, across), likelihood, room, sums)


@inline
def _row_start(room: _Room, row: int, rows: int) -> int:
    """Where a row's beliefs are kept. The first place is for the row past the last."""
    place = row & _STRIP - 1
    place = 0 if row == rows else place if place else _STRIP + row // _STRIP
    return place * room.beliefs.shape[1] * room.beliefs.shape[2] * LANES


@inline
def _message(beliefs: Floats, at: int, change: Any, states: Any) -> Any:
    """The two terms of a child's message, which is 1 in lanes where `change` is not positive."""
    gain = (splat(1) - states * change) * load(beliefs, at)
    return where_less(splat(0), change, change, splat(1)), where_less(
        splat(0), change, gain, splat(0)
    )


@lean_kernel
def _sweep(
    grid: Lattice,
    trees: tuple[Floats, Floats],
    steps: tuple[int, int, int],
    likelihood: Floats,
    room: _Room,
    sums: tuple[Floats, Floats],
) -> None:
    """`steps` give a node's offset in `likelihood`: that of the root, a row's and a column's."""
    (draws, weights), (out, edges), (beliefs, posterior, ratio, unrolled) = trees, sums, room
    states, rows, columns = likelihood.shape
    states = len(unrolled) or states
    size, strips, nodes = states * LANES, (rows + _STRIP - 1) // _STRIP, rows * columns
    weight, zero, one, count = load(weights, 0), splat(0), splat(1), splat(states)
    span = size + 2 * LANES

    for turn in range(1 - strips, strips):
        top = abs(turn) * _STRIP
        bottom = min(top + _STRIP, rows)
        for diagonal in range(bottom + columns - 2, top - 1, -1):
            for r in range(max(top, diagonal - columns + 1), min(bottom, diagonal + 1)):
                c = diagonal - r
                at, under = (
                    _row_start(room, r, rows) + c * span,
                    _row_start(room, r + 1, rows) + c * span,
                )
                change = load(beliefs, under + size + LANES)
                under_base, under_gain = _message(beliefs, under + size, change, count)
                change = zero - load(beliefs, at + span + size + LANES)
                beside_base, beside_gain = _message(beliefs, at + span + size, change, count)
                place, scale = steps[0] + r * steps[1] + c * steps[2], zero
                for k in range(states):
                    value = under_base + under_gain * load(beliefs, under + k * LANES)
                    value *= beside_base + beside_gain * load(beliefs, at + span + k * LANES)
                    value *= splat_at(likelihood, place + k * nodes)
                    store(beliefs, at + k * LANES, value)
                    scale += value
                node = r * columns + c
                draw, lean = load(draws, item(grid.slots, node) * LANES), splat_at(grid.lean, node)
                up, left = (
                    splat_at(grid.vertical_change, node),
                    splat_at(grid.horizontal_change, node),
                )
                store(beliefs, at + size, one / scale)
                store(beliefs, at + size + LANES, where_less(draw, lean, up, zero - left))
        if turn < 0:
            continue

        for diagonal in range(top, bottom + columns - 1):
            for r in range(max(top, diagonal - columns + 1), min(bottom, diagonal + 1)):
                c = diagonal - r
                at, here, spread = _row_start(room, r, rows) + c * span, (c + 1) * size, zero
                scale, signed = load(beliefs, at + size), load(beliefs, at + size + LANES)
                change = magnitude(signed)
                keep = one - count * change
                for k in range(states):
                    j = k * LANES
                    above, left = load(posterior, here + j), load(posterior, here - size + j)
                    value = where_less(zero, signed, above, left)
                    value /= change + keep * scale * load(beliefs, at + j)
                    store(ratio, j, value)
                    spread += value
                spread, place = (
                    spread * change if diagonal else one,
                    steps[0] + r * steps[1] + c * steps[2],
                )
                for k in range(states):
                    value = load(beliefs, at + k * LANES) * scale
                    value *= spread + keep * load(ratio, k * LANES)
                    store(posterior, here + k * LANES, value)
                    add_at(out, place + k * nodes, total(value * weight))
                if len(edges) and diagonal:
                    differ = zero
                    for j in range(0, size, LANES):
                        differ += (spread - change * load(ratio, j)) * load(beliefs, at + j)
                    differ, used = (
                        maximum(differ * scale, zero),
                        where_less(zero, signed, weight, zero),
                    )
                    for axis in range(2):
                        add_at(edges, axis * nodes + r * columns + c, total(used))
                        add_at(edges, (2 + axis) * nodes + r * columns + c, total(used * differ))
                        used = weight - used
