"""Colour moments and DCT energies of 4 x 4 blocks, on an image halved again and again.

A level holds, for each block: its shape (means and signed low frequencies), its texture (skew,
coherence and log energies), and the texture of all finer levels averaged over the block.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.features.planes import empty_planes
from hmfseg.jit import inline, lean_kernel
from hmfseg.pixels import Planes
from hmfseg.simd import LANES, aligned, evens, load, log, odds, padded, root, splat, store
from hmfseg.windows import Shape

BLOCK = 4
DETAILED = 4  # planes after these give only their means
_BRIGHTNESS_SHAPES = 5
_BRIGHTNESS_ENERGIES = 9
_RATIOS = 2  # skew and coherence, which take no logarithm
ENERGY_FLOOR = 2e-4  # per coefficient, in squared spreads: about the rounding noise of 8 bits


@dataclass(frozen=True, slots=True, eq=False)
class Level:
    features: Floats  # (features, rows, padded columns) float32
    shape: Shape  # in blocks, without the padding
    planes: int

    @property
    def means(self) -> Floats:
        """(planes, rows, columns)"""
        return self.features[: self.planes, :, : self.shape[1]]

    @property
    def log_variance(self) -> Floats:
        """(rows, columns), of brightness."""
        return self.features[self.variance_index, :, : self.shape[1]]

    @property
    def variance_index(self) -> int:
        return _counts(self.planes)[0] + _RATIOS


def _counts(planes: int) -> tuple[int, int]:
    """How many features of a block describe its shape, and how many its texture."""
    colours = min(planes, DETAILED) - 1
    return planes + _BRIGHTNESS_SHAPES + 2 * colours, _RATIOS + _BRIGHTNESS_ENERGIES + colours


def feature_count(planes: int, level: int) -> int:
    shapes, textures = _counts(planes)
    return shapes + (level + 1) * textures


class Role(NamedTuple):
    """How a feature answers to a change in the gain and level of its plane."""

    kind: str  # "mean", "slope", "ratio", "log energy" or "log spread"
    plane: int
    level: int  # on which it was measured


def feature_roles(planes: int, level: int) -> list[Role]:
    colours = range(1, min(planes, DETAILED))
    roles = [Role("mean", plane, level) for plane in range(planes)]
    roles += [Role("ratio", 0, level)] * _BRIGHTNESS_SHAPES
    roles += [Role("slope", plane, level) for plane in colours for _ in range(2)]
    for source in range(level, -1, -1):
        roles += [Role("ratio", 0, source)] * _RATIOS
        roles += [
            Role("log energy", plane, source) for plane in [0] * _BRIGHTNESS_ENERGIES + [*colours]
        ]
    return roles


def pyramid(
    planes: Planes, depth: int, energy_floor: float = ENERGY_FLOOR, spare: Sequence[int] = ()
) -> list[Level]:
    """Levels 0 to depth - 1, with blocks of 4, 8, 16... pixels, and room for `spare` features."""
    count = len(planes.values)
    shapes, textures = _counts(count)
    levels: list[Level] = []
    for level in range(depth):
        if level:
            finer, planes = planes, empty_planes(count, _halved(planes.shape))
            _halve(finer.values, *finer.shape, planes.values)
        rows, columns = _halved(_halved(planes.shape))
        own = feature_count(count, level)
        features = aligned((own + (spare[level] if spare else 0), rows, padded(columns)), "f")
        _describe_blocks(planes.values, shapes, energy_floor, features)
        if level:
            pooled = features[shapes + textures : own]
            _halve(levels[-1].features[shapes:], *levels[-1].shape, pooled)
        levels.append(Level(features, (rows, columns), count))
    return levels


def halved(values: Floats, shape: Shape) -> Floats:
    """The means of 2 x 2 squares of (planes, rows, padded columns) values, padded again."""
    rows, columns = _halved(shape)
    _halve(values, *shape, out := np.empty((len(values), rows, padded(columns)), np.float32))
    return out


def _halved(shape: Shape) -> Shape:
    return (shape[0] + 1) // 2, (shape[1] + 1) // 2


@lean_kernel
def _halve(source: Floats, rows: int, columns: int, out: Floats) -> None:
    """Average 2 x 2 squares of the first rows and columns, and repeat the edge to fill `out`."""
    whole, last = columns // (2 * LANES) * LANES, (columns - 1) // 2
    for p in range(len(out)):
        for r in range(out.shape[1]):
            first = min(2 * r, (rows - 1) // 2 * 2)
            upper, lower, line = source[p, first], source[p, min(first + 1, rows - 1)], out[p, r]
            for c in range(0, whole, LANES):
                left = load(upper, 2 * c) + load(lower, 2 * c)
                right = load(upper, 2 * c + LANES) + load(lower, 2 * c + LANES)
                store(line, c, (evens(left, right) + odds(left, right)) * splat(0.25))
            for c in range(whole, last + 1):
                a, b = 2 * c, min(2 * c + 1, columns - 1)
                line[c] = (upper[a] + lower[a] + upper[b] + lower[b]) * np.float32(0.25)
            for c in range(last + 1, len(line)):
                line[c] = line[last]


@inline
def _four_columns(planes: Floats, at: int) -> Any:
    """One row of 16 blocks, as a vector for each of the block's columns."""
    a, b = load(planes, at), load(planes, at + LANES)
    c, d = load(planes, at + 2 * LANES), load(planes, at + 3 * LANES)
    even_ab, even_cd, odd_ab, odd_cd = evens(a, b), evens(c, d), odds(a, b), odds(c, d)
    return (
        evens(even_ab, even_cd),
        evens(odd_ab, odd_cd),
        odds(even_ab, even_cd),
        odds(odd_ab, odd_cd),
    )


@inline
def _dct(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The orthonormal DCT-II of four values."""
    outer, inner, half = a - d, b - c, splat(0.5)
    big, small = splat(0.6532814824), splat(0.2705980501)
    return (
        (a + d + b + c) * half,
        outer * big + inner * small,
        (a + d - b - c) * half,
        outer * small - inner * big,
    )


@inline
def _squares(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a * a + b * b + c * c + d * d


@inline
def _cubes(row: Any, mean: Any) -> Any:
    a, b, c, d = row[0] - mean, row[1] - mean, row[2] - mean, row[3] - mean
    return a * a * a + b * b * b + c * c * c + d * d * d


@inline
def _diagonal_steps(upper: Any, lower: Any) -> Any:
    """Sums of squared steps along each diagonal between two rows, and of their product."""
    a, b, c = lower[1] - upper[0], lower[2] - upper[1], lower[3] - upper[2]
    d, e, f = lower[0] - upper[1], lower[1] - upper[2], lower[2] - upper[3]
    return a * a + b * b + c * c, d * d + e * e + f * f, a * d + b * e + c * f


@lean_kernel
def _describe_blocks(planes: Floats, shapes: int, energy_floor: float, out: Floats) -> None:
    """Write each block's shape and texture, 16 blocks at a time."""
    count, height, width = planes.shape
    _, rows, columns = out.shape
    step, floor = rows * columns, splat(energy_floor)
    for p in range(count):
        for r in range(rows):
            for c in range(0, columns, LANES):
                at, to = (p * height + BLOCK * r) * width + BLOCK * c, r * columns + c
                row0, row1 = _four_columns(planes, at), _four_columns(planes, at + width)
                row2 = _four_columns(planes, at + 2 * width)
                row3 = _four_columns(planes, at + 3 * width)
                across0, across1, across2, across3 = (
                    _dct(*row0),
                    _dct(*row1),
                    _dct(*row2),
                    _dct(*row3),
                )
                # cVH has vertical frequency V and horizontal frequency H.
                c00, c10, c20, c30 = _dct(across0[0], across1[0], across2[0], across3[0])
                c01, c11, c21, c31 = _dct(across0[1], across1[1], across2[1], across3[1])
                c02, c12, c22, c32 = _dct(across0[2], across1[2], across2[2], across3[2])
                c03, c13, c23, c33 = _dct(across0[3], across1[3], across2[3], across3[3])
                mean = c00 * splat(0.25)
                store(out, to + p * step, mean)
                if p >= DETAILED:
                    continue
                wide, tall = c02 * c02 + c03 * c03, c20 * c20 + c30 * c30
                middle = c11 * c11 + c12 * c12 + c21 * c21
                fine = _squares(c22, c23, c32, c33) + c13 * c13 + c31 * c31
                variance = (c01 * c01 + c10 * c10 + wide + tall + middle + fine) * splat(
                    1 / 16
                ) + floor
                shape, texture = to + count * step, to + shapes * step
                if p:
                    shape += (_BRIGHTNESS_SHAPES + 2 * (p - 1)) * step
                    store(out, shape, c01)
                    store(out, shape + step, c10)
                    store(
                        out,
                        texture + (_RATIOS + _BRIGHTNESS_ENERGIES + p - 1) * step,
                        log(variance),
                    )
                    continue

                scale = splat(1) / root(variance)
                store(out, shape, c01 * scale)
                store(out, shape + step, c10 * scale)
                store(out, shape + 2 * step, c11 * scale)
                store(out, shape + 3 * step, c02 * scale)
                store(out, shape + 4 * step, c20 * scale)

                cubes = (
                    _cubes(row0, mean)
                    + _cubes(row1, mean)
                    + _cubes(row2, mean)
                    + _cubes(row3, mean)
                )
                top, centre = _diagonal_steps(row0, row1), _diagonal_steps(row1, row2)
                bottom = _diagonal_steps(row2, row3)
                falling = top[0] + centre[0] + bottom[0] + floor * splat(16)
                rising = top[1] + centre[1] + bottom[1] + floor * splat(16)
                shear, stretch = (top[2] + centre[2] + bottom[2]) * splat(2), falling - rising
                coherence = root(shear * shear + stretch * stretch) / (falling + rising)
                store(out, texture, cubes * scale * scale * scale * splat(1 / 16))
                store(out, texture + step, coherence)
                store(out, texture + 2 * step, log(variance))
                store(out, texture + 3 * step, log(c01 * c01 + wide * splat(0.25) + floor))
                store(out, texture + 4 * step, log(c10 * c10 + tall * splat(0.25) + floor))
                store(out, texture + 5 * step, log(wide + floor))
                store(out, texture + 6 * step, log(tall + floor))
                store(out, texture + 7 * step, log(middle + floor))
                store(out, texture + 8 * step, log(fine + floor))
                store(out, texture + 9 * step, log(falling))
                store(out, texture + 10 * step, log(rising))
