"""Finding the objects of a plane from top to bottom, keeping only those that are not finished.

An object is pixels of one key that touch at a side or a corner. A key's low byte is the index of
its class, and any higher bytes tell apart the pieces of an object that was split.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Floats, Indices
from hmfseg.measuring.blobs import Blobs
from hmfseg.measuring.runs import joined, touching
from hmfseg.windows import TILE_STEP, Shape, Window

ReadKeys = Callable[[Window], Array]
RunAreas = Callable[[Indices, Indices, Indices], Floats]  # from rows, starts and ends

BAND_PIXELS = 2**20  # more would save calls, and take more memory on a speckled map
_OUTSIDE = UNLABELLED - 1  # no class has this index
_RIM = 2  # a step of an outline depends on the neighbours of neighbours


@dataclass(frozen=True, slots=True, eq=False)
class Finished:
    """Whole objects, in the order of their last pixels."""

    blobs: Blobs
    runs: Indices  # (runs, 4), sorted: an index into `blobs`, row, start and end; empty unless kept

    def only(self, kept: Array) -> "Finished":
        runs = self.runs[kept[self.runs[:, 0]]]
        runs[:, 0] = (np.cumsum(kept) - 1)[runs[:, 0]]
        return Finished(self.blobs[kept], runs)


def sweep(
    read: ReadKeys, shape: Shape, keep_runs: bool = False, areas: RunAreas | None = None
) -> Iterator[Finished]:
    stride = shape[1] + 2 * _RIM
    unfinished: Blobs | None = None
    # The runs of the row above: start, end, key, and an index into `unfinished`.
    above = np.zeros((4, 0), np.int64)
    held: list[list[Indices]] = []  # the runs so far of each of `unfinished`
    for top, band in _bands(read, shape):
        height, carried = len(band) - 2 * _RIM, len(unfinished or ())
        starts, ends, keys = _runs(band)
        runs = _as_blobs(band, top, starts, ends, keys, areas)
        own = np.array([starts, ends, keys, carried + np.arange(len(runs))], np.int64)
        every = np.concatenate([above, own], axis=1)
        lower, upper = touching(every[0], every[1], stride, corners=True)
        same = every[2, lower] == every[2, upper]
        count, group = joined(carried + len(runs), every[3, lower[same]], every[3, upper[same]])
        blobs = (unfinished + runs if unfinished else runs).merged(count, group)

        goes_on = (blobs.high[0] == top + height) & (top + height < shape[0])
        done = np.flatnonzero(~goes_on)
        done = done[np.argsort(blobs.high[2, done])]
        place = np.cumsum(goes_on) - 1  # among those that go on; or, if negative, ~place in `done`
        place[done] = ~np.arange(len(done))
        own[3] = place[group[carried:]]
        finished: Indices = np.zeros((0, 4), np.int32)
        if keep_runs:
            new = np.column_stack([own[3], *runs.low, runs.high[1]]).astype(np.int32)
            held, finished = sorted_out(held, place[group[:carried]], new, int(goes_on.sum()))
        above = own[:, starts >= (height + _RIM - 1) * stride]
        above[:2] -= height * stride
        unfinished = blobs[goes_on]
        if len(done):
            yield Finished(blobs[done], finished)


def _bands(read: ReadKeys, shape: Shape) -> Iterator[tuple[int, Array]]:
    """Each band's first row, and its keys with a rim all round. Each row is read once."""
    rows, columns = shape
    height = max(BAND_PIXELS // columns, 1)
    step = -(-height // TILE_STEP) * TILE_STEP
    top, waiting = 0, None
    for start in range(0, rows, step):
        keys = read(Window(start, 0, min(start + step, rows), columns))
        rims = (_RIM * (start == 0), _RIM * (start + step >= rows)), (_RIM, _RIM)
        keys = np.pad(keys, rims, constant_values=_OUTSIDE)
        waiting = keys if waiting is None else np.concatenate([waiting, keys])
        while (count := min(height, len(waiting) - 2 * _RIM)) > 0:
            yield top, waiting[: count + 2 * _RIM]
            top, waiting = top + count, waiting[count:]


def _is_class(keys: Array) -> Array:
    return (keys != UNLABELLED) & (keys != _OUTSIDE)


def _runs(band: Array) -> tuple[Indices, Indices, Array]:
    """The start, end and key of each run of a class, as places in the flattened band."""
    flat = band[_RIM:-_RIM].ravel()
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    keys = flat[changes[:-1]]
    kept = _is_class(keys)
    changes += _RIM * band.shape[1]
    return changes[:-1][kept], changes[1:][kept], keys[kept]


def _as_blobs(
    band: Array, top: int, starts: Indices, ends: Indices, keys: Array, areas: RunAreas | None
) -> Blobs:
    rows, lefts = np.divmod(starts, band.shape[1])
    rows, lefts, lengths = rows + top - _RIM, lefts - _RIM, ends - starts
    pixels, zeros = lengths.astype(float), np.zeros(len(starts))
    return Blobs(
        keys,
        pixels,
        areas(rows, lefts, lefts + lengths) if areas else pixels,
        np.array([rows, lefts + (pixels - 1) / 2]),
        np.array([zeros, zeros, pixels * (pixels**2 - 1) / 12]),
        *_along_outlines(band, starts),
        low=np.array([rows, lefts]),
        high=np.array([rows + 1, lefts + lengths, ends + top * band.shape[1]]),
    )


def _step_table() -> Floats:
    """(3, 45): a pixel's steps down, across and diagonally, by its neighbours on the outline.

    With square pixels these add up to the weights of Benkrid and Crookes, which scikit-image uses.
    """
    table = np.zeros((3, 3, 5, 3))
    for down, across, diagonal in np.ndindex(table.shape[:3]):
        sides = down + across
        if sides in (2, 3) and diagonal <= 2:
            table[down, across, diagonal] = down / sides, across / sides, 0
        elif (sides, diagonal) in ((0, 2), (1, 3)):
            table[down, across, diagonal] = 0, 0, 1
        elif sides == 1 and diagonal in (1, 2):
            table[down, across, diagonal] = down / 2, across / 2, 1 / 2
    return table.reshape(-1, 3).T


_STEPS = _step_table()


def _along_outlines(band: Array, starts: Indices) -> tuple[Floats, Floats]:
    """`Blobs.steps` and `Blobs.contacts` of each run."""
    flat, stride = band.ravel(), band.shape[1]
    on_outline = np.zeros(len(flat), bool)
    for offset in (1, stride):
        differs = flat[offset:] != flat[:-offset]
        on_outline[offset:] |= differs
        on_outline[:-offset] |= differs
    at = np.flatnonzero(on_outline[_RIM * stride : -_RIM * stride]) + _RIM * stride
    at = at[_is_class(flat[at])]
    keys, pattern = flat[at], np.zeros(len(at), np.uint8)
    gaps, others = np.zeros((2, len(at)), np.uint8)
    for offset, weight in ((stride, 15), (1, 5), (stride - 1, 1), (stride + 1, 1)):
        for beside in (at - offset, at + offset):
            theirs = flat[beside]
            pattern += ((theirs == keys) & on_outline[beside]) * np.uint8(weight)
            if weight > 1:
                gaps += theirs == UNLABELLED
                others += _is_class(theirs) & (theirs.astype(np.uint8) != keys.astype(np.uint8))
    firsts = np.searchsorted(at, starts)  # a run's first pixel is always on the outline
    sums = [
        np.add.reduceat(row, firsts, dtype=float) for row in (*_STEPS[:, pattern], gaps, others)
    ]
    return np.array(sums[:3]), np.array(sums[3:])


def sorted_out(
    held: list[list[Indices]], places: Indices, new: Indices, unfinished: int
) -> tuple[list[list[Indices]], Indices]:
    """The runs of each object that goes on, and `Finished.runs`.

    `places` and the first column of `new` say where each of `held` and each new run belongs.
    """
    lists: list[list[Indices]] = [[] for _ in range(unfinished)]
    finished = [new[new[:, 0] < 0]]
    for place, chunks in zip(places.tolist(), held, strict=True):
        if place >= 0:
            shorter, lists[place] = sorted((lists[place], chunks), key=len)
            lists[place] += shorter
        else:
            for chunk in chunks:
                chunk[:, 0] = place
            finished += chunks
    new = new[new[:, 0] >= 0]
    new = new[np.argsort(new[:, 0])]
    bounds = np.searchsorted(new[:, 0], np.arange(unfinished + 1)).tolist()
    for place, chunks in enumerate(lists):
        chunks.append(new[bounds[place] : bounds[place + 1]].copy())
    runs = np.concatenate(finished)
    runs[:, 0] = ~runs[:, 0]
    return lists, runs[np.lexsort(runs[:, 2::-1].T)]
