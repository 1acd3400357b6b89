"""Colour moments and DCT energies of 4 x 4 blocks, on an image halved again and again.

A level holds, for each block: its shape (means and signed low frequencies), its texture (skew,
coherence and log energies), and the texture of all finer levels averaged over the block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hmfseg._kernels.simd import aligned, padded
from hmfseg.arrays import Floats
from hmfseg.pixels import Planes
from hmfseg.stages.features.describing import (
    BLOCK,
    BRIGHTNESS_ENERGIES,
    BRIGHTNESS_SHAPES,
    DETAILED,
    RATIOS,
    LevelJob,
    describe_pixels,
    describe_planes,
    halve,
)
from hmfseg.stages.features.projection import LazyPlanes, empty_planes
from hmfseg.windows import Shape

ENERGY_FLOOR = 2e-4  # per coefficient, in squared spreads: about the rounding noise of 8 bits


@dataclass(frozen=True, slots=True, eq=False)
class Level:
    """The features of the blocks of one size."""

    features: Floats  # (features, rows, padded columns) float32
    shape: Shape  # in blocks, without the padding
    planes: int

    @property
    def means(self) -> Floats:
        """Each block's mean in each plane, as (planes, rows, columns)."""
        return self.features[: self.planes, :, : self.shape[1]]

    @property
    def log_variance(self) -> Floats:
        """Each block's log variance of brightness, as (rows, columns)."""
        return self.features[self.variance_index, :, : self.shape[1]]

    @property
    def variance_index(self) -> int:
        """The place of `log_variance` among the features."""
        return _counts(self.planes)[0] + RATIOS


def _counts(planes: int) -> tuple[int, int]:
    """Count the features of a block that describe its shape, and those of its texture."""
    colours = min(planes, DETAILED) - 1
    return planes + BRIGHTNESS_SHAPES + 2 * colours, RATIOS + BRIGHTNESS_ENERGIES + colours


def feature_count(planes: int, level: int) -> int:
    """Count the features of a block at one level."""
    shapes, textures = _counts(planes)
    return shapes + (level + 1) * textures


class Role(NamedTuple):
    """How a feature responds to a change in the gain and offset of its plane."""

    kind: str  # "mean", "slope", "ratio", "log energy" or "log spread"
    plane: int
    level: int  # on which it was measured


def feature_roles(planes: int, level: int) -> list[Role]:
    """List the role of each feature of a level."""
    colours = range(1, min(planes, DETAILED))
    roles = [Role("mean", plane, level) for plane in range(planes)]
    roles += [Role("ratio", 0, level)] * BRIGHTNESS_SHAPES
    roles += [Role("slope", plane, level) for plane in colours for _ in range(2)]
    for source in range(level, -1, -1):
        roles += [Role("ratio", 0, source)] * RATIOS
        roles += [
            Role("log energy", plane, source) for plane in [0] * BRIGHTNESS_ENERGIES + [*colours]
        ]
    return roles


def pyramid(
    planes: Planes, depth: int, energy_floor: float = ENERGY_FLOOR, spare: Sequence[int] = ()
) -> list[Level]:
    """Compute `depth` levels, with blocks of 4, 8, 16... pixels and `spare` empty features."""
    count = len(planes.projection.weights if isinstance(planes, LazyPlanes) else planes.values)
    shapes, textures = _counts(count)
    levels, shape = [], _halved(planes.shape)
    for level in range(depth):
        rows, columns = shape = _halved(shape)
        own = feature_count(count, level) + (spare[level] if spare else 0)
        levels.append(Level(aligned((own, rows, padded(columns)), "f"), shape, count))
    for level in range(depth):
        is_last = level + 1 == depth
        coarser = empty_planes(0 if is_last else count, _halved(planes.shape))
        end = 0 if is_last else feature_count(count, level + 1)
        pooled = levels[min(level + 1, depth - 1)].features[shapes + textures : end]
        job = LevelJob(
            planes.shape, shapes, energy_floor, levels[level].features, pooled, coarser.values
        )
        if isinstance(planes, LazyPlanes):
            band = empty_planes(count, (BLOCK, planes.shape[1])).values
            describe_pixels(planes.projection, band, job)
        else:
            describe_planes(planes.values, job)
        planes = coarser
    return levels


def halved(values: Floats, shape: Shape) -> Floats:
    """Average the 2 x 2 squares within `shape` of (planes, rows, columns) values, padded."""
    rows, columns = _halved(shape)
    halve(values, shape, out := np.empty((len(values), rows, padded(columns)), np.float32))
    return out


def _halved(shape: Shape) -> Shape:
    return (shape[0] + 1) // 2, (shape[1] + 1) // 2
