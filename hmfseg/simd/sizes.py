"""The width of a vector, and arrays that suit it."""

from math import prod

import numpy as np
from numpy.typing import DTypeLike

from hmfseg.arrays import Floats

LANES = 16
DEPTH = 4  # a matrix has a multiple of this many rows, so that as many sums run side by side
TILE_ROWS = 8  # of `add_to_rows`
STRIP = 2 * LANES  # samples that go through a layer together
UNIT_STEP = 4  # such a layer has a multiple of this many outputs
LARGEST_INPUT = 2**13  # of a sample's inputs to a layer, once they are scaled to integers


def padded(count: int) -> int:
    """Round up to whole vectors."""
    return -(-count // LANES) * LANES


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Floats:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    spare = np.empty(prod(shape) + LANES, dtype)
    start = -spare.__array_interface__["data"][0] % 64 // spare.itemsize
    return spare[start : start + prod(shape)].reshape(shape)
