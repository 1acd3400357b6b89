"""The Euclidean distance transform of many touching objects at once."""

from collections.abc import Sequence

import numpy as np

from hmfseg._kernels import kernel
from hmfseg.arrays import Floats, Indices

UNKNOWN = -1  # in place of an object's number, where the mask says nothing


def distance_to_outline(numbers: Indices, spacing: Sequence[float]) -> Floats:
    """Return each pixel's distance to the nearest that is not of its object, or 0 outside objects.

    `numbers` is (planes, rows, columns). The array's edge is no outline, and nor is an UNKNOWN
    pixel in another plane, since people label only some planes. With no outline it is infinite.
    """
    squares = np.where(numbers > 0, np.float32(np.inf), np.float32(0))
    for axis in 2, 1, 0:
        if numbers.shape[axis] > 1:
            own = np.ascontiguousarray(np.moveaxis(numbers, axis, 2), np.int32)
            before = np.ascontiguousarray(np.moveaxis(squares, axis, 2))
            squares = np.moveaxis(_along_rows(own, before, float(spacing[axis]), not axis), 2, axis)
    return np.sqrt(squares, order="C")


@kernel
def _along_rows(numbers: Indices, before: Floats, step: float, is_across_planes: bool) -> Floats:
    """Lower each squared distance to the least by way of another pixel of its row."""
    after, columns = before.copy(), numbers.shape[2]
    for p, r in np.ndindex(numbers.shape[:2]):
        own, old, new, end = numbers[p, r], before[p, r], after[p, r], 0
        while end < columns:
            start = end
            while end < columns and own[end] == own[start]:
                end += 1
            if own[start] <= 0:
                continue
            first = start > 0 and not (is_across_planes and own[start - 1] == UNKNOWN)
            last = end < columns and not (is_across_planes and own[end] == UNKNOWN)
            is_known = old[start:end].min() < np.inf
            for c in range(start, end):
                away = min(c - start + 1 if first else np.inf, end - c if last else np.inf)
                best = min(old[c], (away * step) ** 2)
                for k in range(1, (end - start) * is_known):
                    if (k * step) ** 2 >= best:
                        break
                    nearer = min(old[max(c - k, start)], old[min(c + k, end - 1)])
                    best = min(best, nearer + (k * step) ** 2)
                new[c] = best
    return after
