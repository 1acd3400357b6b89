"""The basins of a band of rows, by steepest ascent, and the passes between them.

A pixel climbs to the highest of its eight neighbours. Among equal heights the later pixel, in
raster order, counts as higher. A basin is the pixels that reach one peak. Every array here has a
frame of one pixel around the band.
"""

import numpy as np

from hmfseg._kernels import kernel
from hmfseg.arrays import Array, Indices

PLACE_BITS = 47  # of a pass's key, below its height; they order passes of equal height
_DIRECTIONS = 5  # to the earlier neighbours: four in the plane, and one in the plane before
_SLOTS = 1 << 14  # of the table that finds most repeats of a pair of basins


@kernel
def label_basins(heights: Array, first: int) -> tuple[Indices, Array]:
    """Number the basins from `first`, in the order of their first pixels. Return their peaks too.

    A pixel that would climb into the frame ends a basin.
    """
    (rows, columns), flat = heights.shape, heights.reshape(-1)
    labels, ways = np.zeros(flat.size, np.int32), np.zeros(flat.size, np.uint8)
    steps = np.array([r * columns + c for r in range(-1, 2) for c in range(-1, 2)])
    best = np.empty(columns - 2, np.int32)
    for r in range(1, rows - 1):
        best[:] = 0
        for way in range(9):
            line = flat[r * columns + 1 + steps[way] :]
            for c in range(columns - 2):
                best[c] = max(best[c], np.int32(line[c] * 16 + way))
        own = ways[r * columns + 1 :]
        for c in range(columns - 2):
            way = best[c] & 15
            own[c] = 4 if (r == 1 and way < 3) or (r == rows - 2 and way > 5) else way
    peaks, count = np.empty(flat.size, np.uint16), 0
    for start in range(columns, flat.size - columns):
        if flat[start] and not labels[start]:
            end = start
            while not labels[end] and ways[end] != 4:
                end += steps[ways[end]]
            if not labels[end]:
                labels[end], peaks[count] = first + count, flat[end]
                count += 1
            at = start
            while at != end:
                labels[at] = labels[end]
                at += steps[ways[at]]
    return labels.reshape(rows, columns), peaks[:count].copy()


@kernel
def find_passes(
    labels: Indices, heights: Array, before: tuple[Indices, Array], origin: int
) -> Indices:
    """List pairs of basins that touch, as (passes, 3): a key, and the two basins.

    The key holds the lower of the two pixels' heights, and then their place. `before` has the
    labels and heights of the plane before, or empty arrays. `origin` is the place of the band's
    first pixel in the volume. A pair may be listed more than once, and its highest pass always is.
    """
    rows, columns = labels.shape
    own, tall = labels.reshape(-1), heights.reshape(-1)
    earlier, earlier_tall = before[0].reshape(-1), before[1].reshape(-1)
    passes, count = np.empty((_DIRECTIONS * columns, 3), np.int64), 0
    slots = np.zeros(_SLOTS, np.int64)
    steps = columns + 1, columns, columns - 1, 1, 0
    for r in range(1, rows - 1):
        if count + _DIRECTIONS * columns > len(passes):
            passes = np.concatenate((passes, passes))
        for at in range(r * columns + 1, (r + 1) * columns - 1):
            a = own[at]
            if not a:
                continue
            above = at - columns
            is_inside = (own[above - 1] == a) & (own[above] == a) & (own[above + 1] == a)
            for way in range(4 * (is_inside & (own[at - 1] == a)), 4 + (earlier.size > 0)):
                b = own[at - steps[way]] if way < 4 else earlier[at]
                if not b or b == a:
                    continue
                height = min(tall[at], tall[at - steps[way]] if way < 4 else earlier_tall[at])
                place = origin + at - columns - 2 * r + 1
                key = np.int64(height) << PLACE_BITS | place * _DIRECTIONS + way
                low, high = min(a, b), max(a, b)
                slot = (low * 61 + high) % _SLOTS
                n = slots[slot] - 1
                if n >= 0 and passes[n, 1] == low and passes[n, 2] == high:
                    passes[n, 0] = max(passes[n, 0], key)
                else:
                    passes[count, 0], passes[count, 1], passes[count, 2] = key, low, high
                    count += 1
                    slots[slot] = count
    return passes[:count].copy()
