"""Features that hold a block's own pixels, which tell a network where in it a border runs."""

import numpy as np

from hmfseg._kernels import kernel
from hmfseg._kernels.simd import LANES, exp, load, splat, store
from hmfseg.arrays import Floats
from hmfseg.pixels import Planes
from hmfseg.stages.features.describing import four_columns
from hmfseg.stages.features.pyramid import BLOCK, Level
from hmfseg.stages.features.resampling import resample

BLOCK_PIXELS = BLOCK * BLOCK


def add_block_pixels(planes: Planes, block: int, level: Level, first: int, spread: int) -> None:
    """Write 4 x 4 samples of each plane into a level's features, from feature `first` on.

    Each is less its block's mean, and over the spread of the surroundings. That follows from the
    feature `spread`, which is the block's own spread relative to theirs.
    """
    if block != BLOCK:
        places = ((np.arange(BLOCK * n) + 0.5) * block / BLOCK - 0.5 for n in level.shape)
        planes = resample(planes, *places)
    for number, plane in enumerate(planes.values):
        indices = number, level.variance_index, spread, first + number * BLOCK_PIXELS
        _add_pixels(plane, indices, level.features)


@kernel
def _add_pixels(plane: Floats, indices: tuple[int, ...], features: Floats) -> None:
    """Fill one plane. `indices` are of its mean, log variance, spread and first pixel."""
    (_, rows, columns), (own, variance, spread, first) = features.shape, indices
    size, width = rows * columns, plane.shape[1]
    for r in range(rows):
        for c in range(0, columns, LANES):
            at = r * columns + c
            mean, log_variance = (
                load(features, own * size + at),
                load(features, variance * size + at),
            )
            gain = load(features, spread * size + at) * exp(log_variance * splat(-0.5))
            for down in range(BLOCK):
                start, to = (
                    (BLOCK * r + down) * width + BLOCK * c,
                    (first + BLOCK * down) * size + at,
                )
                for pixel in four_columns(plane, start):
                    store(features, to, (pixel - mean) * gain)
                    to += size
