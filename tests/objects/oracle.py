"""A slow watershed of a whole volume, pixel by pixel."""

from itertools import product

import numpy as np

EARLIER = [(0, -1, -1), (0, -1, 0), (0, -1, 1), (0, 0, -1), (-1, 0, 0)]


def watershed(heights, prominence, least_peak, least_size):
    """Number the objects in (planes, rows, columns) of integer heights."""
    height = {tuple(at): int(heights[tuple(at)]) for at in np.argwhere(heights).tolist()}

    def peak_of(at):
        around = [(at[0], at[1] + r, at[2] + c) for r, c in product([-1, 0, 1], repeat=2)]
        best = max((height.get(each, 0), each) for each in around)[1]
        return at if best == at else peak_of(best)

    group = {at: peak_of(at) for at in height}  # each is named after its highest pixel
    passes = [
        (min(height[at], height[other]), at, way, other)
        for at in height
        for way, step in enumerate(EARLIER)
        if (other := tuple(a + b for a, b in zip(at, step, strict=True))) in height
    ]
    for level, at, _, other in sorted(passes, reverse=True):
        low, high = sorted([group[at], group[other]], key=height.get)
        if low != high and height[low] - level < prominence:
            group = {pixel: high if own == low else own for pixel, own in group.items()}
    numbers = np.zeros(heights.shape, int)
    for peak in dict.fromkeys(group.values()):
        pixels = [at for at in group if group[at] == peak]
        if height[peak] >= least_peak and len(pixels) >= least_size:
            numbers[tuple(np.transpose(pixels))] = numbers.max() + 1
    return numbers
