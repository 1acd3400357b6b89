"""The two sweeps on 16 Potts trees of one grid at once, one in each vector lane.

Beliefs for a whole tile would not fit in cache, so the grid is cut into patches. The first sweep up
keeps only each patch's first row and column, from which its neighbours' beliefs are made again just
before the sweep down needs them. Within a patch, nodes are visited along diagonals: none waits for
the one before, so the processor overlaps them.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.jit import inline, kernel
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

_ROWS, _COLUMNS = 16, 32  # of a patch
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


class _Job(NamedTuple):
    grid: Lattice
    draws: Floats
    weights: Floats
    steps: tuple[int, ...]  # in the next two: the root's offset, a row's and a column's
    likelihood: Floats
    out: Floats
    edges: Floats


class _Room(NamedTuple):
    # A node has p(its subtree | state) up to a factor, 1 / their sum, and its chance of change,
    # which is negative if its parent is on the left. Past the edge of the grid, all are 0.
    patch: Floats  # (rows, columns, states + 2, lanes), with its neighbours below and on the right
    first_rows: Floats  # (patches down + 1, columns, ...)
    first_columns: Floats  # (patches across + 1, rows, ...)
    posterior: Floats  # (columns + rows of a patch, states, lanes): of the last node in each
    ratio: Floats  # (states, lanes)
    unrolled: tuple[int, ...]  # see the function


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
    node = states + 2, LANES
    room = _Room(
        aligned((_ROWS + 1, _COLUMNS + 2, *node), np.float32),
        aligned((-(-rows // _ROWS) + 1, columns, *node), np.float32),
        aligned((-(-columns // _COLUMNS) + 1, rows, *node), np.float32),
        aligned((columns + _ROWS, states, LANES), np.float32),
        aligned((states, LANES), np.float32),
        unrolled(states),
    )
    room.first_rows[-1] = room.first_columns[-1] = room.posterior[:] = 0
    steps = flipped_steps((rows, columns), axes)
    _sweep(_Job(grid, draws, weights, steps, likelihood, *sums), room)


def unrolled(states: int) -> tuple[int, ...]:
    """As long as there are states, or empty. A length is part of a type, and so of a kernel."""
    return (0,) * states if states <= _UNROLLED else ()


def flipped_steps(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    """In a packed array seen flipped along `axes`: the first node's offset, then each step."""
    strides = {axis: prod(shape[axis:][1:]) for axis in range(-len(shape), 0)}
    origin = sum((shape[axis] - 1) * strides[axis] for axis in axes)
    return origin, *(-step if axis in axes else step for axis, step in strides.items())


@kernel
def _sweep(job: _Job, room: _Room) -> None:
    states, rows, columns = job.likelihood.shape
    across = (columns + _COLUMNS - 1) // _COLUMNS
    span, patch = ((len(room.unrolled) or states) + 2) * LANES, room.patch
    line = (_COLUMNS + 2) * span
    count = (rows + _ROWS - 1) // _ROWS * across
    for turn in range(1 - count, count):
        i, j = divmod(abs(turn), across)
        top, left = i * _ROWS, j * _COLUMNS
        height, width = min(_ROWS, rows - top), min(_COLUMNS, columns - left)
        row, column = (i * columns + left) * span, (j * rows + top) * span
        _copy(room.first_rows, row + columns * span, patch, height * line, width * span)
        for r in range(height):
            _copy(
                room.first_columns, column + (rows + r) * span, patch, r * line + width * span, span
            )
        _collect(job, room, top, left, height, width)
        if turn >= 0:
            _distribute(job, room, top, left, height, width)
            continue
        _copy(patch, 0, room.first_rows, row, width * span)
        for r in range(height):
            _copy(patch, r * line, room.first_columns, column + r * span, span)


@inline
def _copy(source: Floats, start: int, target: Floats, to: int, count: int) -> None:
    for n in range(0, count, LANES):
        store(target, to + n, load(source, start + n))


@inline
def _message(change: Any, scale: Any, states: int) -> Any:
    """A child's message is base + gain * belief, which is 1 where `change` is not positive."""
    gain, zero = (splat(1) - splat(states) * change) * scale, splat(0)
    return where_less(zero, change, change, splat(1)), where_less(zero, change, gain, zero)


@inline
def _collect(job: _Job, room: _Room, top: int, left: int, height: int, width: int) -> None:
    (states, rows, columns), grid, patch = job.likelihood.shape, job.grid, room.patch
    states = len(room.unrolled) or states
    size, span = states * LANES, (states + 2) * LANES
    for diagonal in range(height + width - 2, -1, -1):
        for r in range(max(0, diagonal - width + 1), min(height, diagonal + 1)):
            c = diagonal - r
            at = (r * (_COLUMNS + 2) + c) * span
            under, beside = at + (_COLUMNS + 2) * span, at + span
            change = load(patch, under + size + LANES)
            under_base, under_gain = _message(change, load(patch, under + size), states)
            change = splat(0) - load(patch, beside + size + LANES)
            beside_base, beside_gain = _message(change, load(patch, beside + size), states)
            place = job.steps[0] + (top + r) * job.steps[1] + (left + c) * job.steps[2]
            node, odds = (top + r) * columns + left + c, splat(0)
            for k in range(states):
                value = under_base + under_gain * load(patch, under + k * LANES)
                value *= beside_base + beside_gain * load(patch, beside + k * LANES)
                value *= splat_at(job.likelihood, place + k * rows * columns)
                store(patch, at + k * LANES, value)
                odds += value
            draw, lean = load(job.draws, item(grid.slots, node) * LANES), splat_at(grid.lean, node)
            up, aside = splat_at(grid.vertical_change, node), splat_at(grid.horizontal_change, node)
            store(patch, at + size, splat(1) / odds)
            store(patch, at + size + LANES, where_less(draw, lean, up, splat(0) - aside))


@inline
def _distribute(job: _Job, room: _Room, top: int, left: int, height: int, width: int) -> None:
    (states, rows, columns), (patch, _, _, posterior, ratio, unrolled) = job.out.shape, room
    states, nodes, weight, zero = (
        len(unrolled) or states,
        rows * columns,
        load(job.weights, 0),
        splat(0),
    )
    size = states * LANES
    for diagonal in range(height + width - 1):
        is_root = top + left + diagonal == 0
        for r in range(max(0, diagonal - width + 1), min(height, diagonal + 1)):
            c = diagonal - r
            at = (r * (_COLUMNS + 2) + c) * (states + 2) * LANES
            above, beside, spread = (left + c) * size, (columns + r) * size, zero
            scale, signed = load(patch, at + size), load(patch, at + size + LANES)
            change = magnitude(signed)
            keep = splat(1) - splat(states) * change
            for k in range(states):
                j = k * LANES
                value = where_less(
                    zero, signed, load(posterior, above + j), load(posterior, beside + j)
                )
                value /= change + keep * scale * load(patch, at + j)
                store(ratio, j, value)
                spread += value
            spread = splat(1) if is_root else spread * change
            place = job.steps[0] + (top + r) * job.steps[1] + (left + c) * job.steps[2]
            for k in range(states):
                j = k * LANES
                value = (spread + keep * load(ratio, j)) * load(patch, at + j) * scale
                store(posterior, above + j, value)
                store(posterior, beside + j, value)
                add_at(job.out, place + k * nodes, total(value * weight))
            if len(job.edges) and not is_root:
                node, differ = (top + r) * columns + left + c, zero
                for j in range(0, size, LANES):
                    differ += (spread - change * load(ratio, j)) * load(patch, at + j)
                differ, used = maximum(differ * scale, zero), where_less(zero, signed, weight, zero)
                for axis in range(2):
                    add_at(job.edges, axis * nodes + node, total(used))
                    add_at(job.edges, (2 + axis) * nodes + node, total(used * differ))
                    used = weight - used
