"""Runs: stretches of equal pixels along a row. A label map has far fewer of them than pixels."""

from bisect import bisect_left

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hmfseg.arrays import Array, Indices
from hmfseg.windows import Window


def ranges(starts: Indices, counts: Indices) -> Indices:
    """`counts[i]` numbers from each `starts[i]`, one range after another."""
    return np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)


def touching(starts: Indices, ends: Indices, stride: int, corners: bool) -> tuple[Indices, Indices]:
    """Each run, with each that it touches in the row above.

    The runs are in order, as places in rows of `stride` whose last place is empty.
    """
    return overlapping(starts - stride - corners, ends - stride + corners, starts, ends)


def overlapping(
    starts: Indices, ends: Indices, their_starts: Indices, their_ends: Indices
) -> tuple[Indices, Indices]:
    """Each span, with each of their runs that it overlaps. Theirs are in order."""
    first = np.searchsorted(their_ends, starts, "right")
    counts = np.maximum(np.searchsorted(their_starts, ends) - first, 0)
    return np.repeat(np.arange(len(starts)), counts), ranges(first, counts)


def joined(count: int, first: Indices, second: Indices) -> tuple[int, Indices]:
    """How many groups these pairs make of `count` things, and the group of each."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)


def runs_of(values: Array) -> Indices:
    """(runs, 4): the value, row, start and end of each run that is not 0."""
    stride = values.shape[1] + 2
    flat = np.pad(values, ((0, 0), (1, 1))).ravel()
    changes = np.flatnonzero(flat[1:] != flat[:-1])
    held = flat[changes[:-1] + 1]
    rows, starts = np.divmod(changes[:-1], stride)
    return np.column_stack([held, rows, starts, starts + np.diff(changes)])[held != 0]


def painted(runs: Indices, window: Window) -> Array:
    """A window of the picture that `runs_of` describes, as uint32. The runs are in row order."""
    first, last = (bisect_left(runs[:, 1], row) for row in (window.top, window.bottom))
    values, rows, starts, ends = runs[first:last].T.astype(np.int64)
    starts, ends = (np.clip(side, window.left, window.right) for side in (starts, ends))
    places = (rows - window.top) * window.shape[1] + starts - window.left
    picture = np.zeros(window.area, np.uint32)
    picture[ranges(places, ends - starts)] = np.repeat(values, ends - starts)
    return picture.reshape(window.shape)
