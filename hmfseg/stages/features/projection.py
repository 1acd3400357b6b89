"""From interleaved channels to planes of floats, whole or a few rows at a time."""

from typing import NamedTuple

import numpy as np

from hmfseg._kernels import helper, kernel
from hmfseg._kernels.simd import LANES, aligned, item, load, load_triples, splat, splat_at, store
from hmfseg.arrays import Array, Floats
from hmfseg.pixels import Planes
from hmfseg.stages.features.layers import LayeredProjection
from hmfseg.windows import Shape


def empty_planes(count: int, shape: Shape) -> Planes:
    rows, columns = shape
    return Planes(aligned((count, rows + -rows % 4, columns + -columns % (4 * LANES)), "f"), shape)


class Projection(NamedTuple):
    """planes = matrix @ (pixel - centre)"""

    rows: Array  # (rows, columns * channels) of uint8 or float32
    centre: Floats
    matrix: Floats
    bands: Floats  # workspace for a vector of each channel

    @property
    def shape(self) -> Shape:
        return len(self.rows), self.rows.shape[1] // len(self.centre)

    def fill(self, planes: Planes) -> None:
        _project(self, planes.values)


class UnmadePlanes(Planes):
    """Planes take four bytes a value, and most of the time that they cost goes on memory."""

    projection: Projection | LayeredProjection

    def __init__(self, projection: Projection | LayeredProjection) -> None:
        object.__setattr__(self, "shape", projection.shape)
        object.__setattr__(self, "projection", projection)

    def __getattr__(self, name: str) -> Floats:
        """Make `values`, when they are first asked for."""
        if name != "values":
            raise AttributeError(name)
        self.projection.fill(planes := empty_planes(len(self.projection.matrix), self.shape))
        object.__setattr__(self, name, planes.values)
        return planes.values


@kernel
def _project(source: Projection, out: Floats) -> None:
    project_rows(source, 0, out)


@helper
def project_rows(source: Projection, top: int, out: Floats) -> None:
    """Fill (planes, rows, padded columns) from row `top` on. The edge repeats."""
    (rows, centre, matrix, bands), (count, height, stride) = source, out.shape
    channels = len(centre)
    columns = rows.shape[1] // channels
    whole = columns // LANES * LANES if channels == 3 or channels == 1 else 0
    for r in range(height):
        start = min(top + r, len(rows) - 1) * rows.shape[1]
        for c in range(0, whole if channels == 3 else 0, LANES):
            red, green, blue = load_triples(rows, start + 3 * c)
            red, green = red - splat_at(centre, 0), green - splat_at(centre, 1)
            blue -= splat_at(centre, 2)
            for p in range(count):
                value = red * splat_at(matrix, 3 * p) + green * splat_at(matrix, 3 * p + 1)
                store(
                    out, (p * height + r) * stride + c, value + blue * splat_at(matrix, 3 * p + 2)
                )
        for p in range(count if channels == 1 else 0):
            for c in range(0, whole, LANES):
                value = (load(rows, start + c) - splat_at(centre, 0)) * splat_at(matrix, p)
                store(out, (p * height + r) * stride + c, value)
        for c in range(whole, stride, LANES):
            for lane in range(LANES if c < columns + LANES else 0):  # then all are the last pixel
                at = start + min(c + lane, columns - 1) * channels
                for b in range(channels):
                    bands[b, lane] = np.float32(item(rows, at + b)) - centre[b]
            for p in range(count):
                value = splat(0)
                for b in range(channels):
                    value += load(bands, b * LANES) * splat_at(matrix, p * channels + b)
                store(out, (p * height + r) * stride + c, value)
