"""Projecting channels that lie one whole layer after another, as a plane and its neighbours do."""

from typing import NamedTuple

import numpy as np

from hmfseg._kernels import helper, kernel
from hmfseg._kernels.simd import (
    LANES,
    aligned,
    item,
    load,
    maximum,
    minimum,
    padded,
    splat,
    splat_at,
    store,
)
from hmfseg.arrays import Array, Floats, Indices
from hmfseg.pixels import Pixels, Planes, full_scale
from hmfseg.windows import Shape


def is_layered(pixels: Pixels) -> bool:
    values = pixels.values
    return values.shape[2] > 1 and values.strides[1] == values.itemsize < values.strides[2]


class LayeredProjection(NamedTuple):
    """planes = matrix @ (pixel * gain - centre), with the difference held within `reach`."""

    values: Array  # (channels, rows, columns) of uint8, uint16 or float32
    gain: float
    centre: Floats
    reach: Floats
    matrix: Floats  # (planes, terms): only the weights that are not 0, and then some that are
    channels: Indices  # of those weights
    bands: Floats  # workspace for a row of each channel

    @classmethod
    def of(
        cls, pixels: Pixels, centre: Floats, reach: Floats, matrix: Floats
    ) -> "LayeredProjection":
        dtype = pixels.values.dtype
        readable = dtype if dtype.name in ("uint8", "uint16") else np.dtype(np.float32)
        values = np.require(pixels.values.transpose(2, 0, 1), readable, ["C", "W"])
        terms = max(np.count_nonzero(matrix, axis=1).max(), 1)
        channels = np.argsort(matrix == 0, axis=1, kind="stable")[:, :terms].copy()
        weights = np.take_along_axis(matrix, channels, axis=1)
        bands = aligned((len(values), padded(values.shape[2]) + LANES), np.float32)
        return cls(values, 255 / full_scale(dtype), centre, reach, weights, channels, bands)

    @property
    def shape(self) -> Shape:
        return self.values.shape[1], self.values.shape[2]

    def fill(self, planes: Planes) -> None:
        _project(self, planes.values)


@kernel
def _project(source: LayeredProjection, out: Floats) -> None:
    project_layers(source, 0, out)


@helper
def project_layers(source: LayeredProjection, top: int, out: Floats) -> None:
    """Fill (planes, rows, padded columns) from row `top` on. The edge repeats."""
    values, gain, centre, reach, weights, channels, bands = source
    (count, height, stride), (layers, rows, columns) = out.shape, values.shape
    whole, width, terms = columns // LANES * LANES, bands.shape[1], weights.shape[1]
    for r in range(height):
        for b in range(layers):
            start, most = (b * rows + min(top + r, rows - 1)) * columns, splat_at(reach, b)
            for c in range(whole, width):
                bands[b, c] = item(values, start + min(c, columns - 1))
            for c in range(0, width, LANES):
                value = load(values, start + c) if c < whole else load(bands, b * width + c)
                value = value * splat(gain) - splat_at(centre, b)
                store(bands, b * width + c, minimum(maximum(value, splat(0) - most), most))
        for p in range(count):
            to = (p * height + r) * stride
            for c in range(0, stride, 4 * LANES):  # four vectors share the reading of each weight
                a0, a1 = min(c, width - LANES), min(c + LANES, width - LANES)
                a2, a3 = min(c + 2 * LANES, width - LANES), min(c + 3 * LANES, width - LANES)
                v0 = v1 = v2 = v3 = splat(0)
                for term in range(p * terms, (p + 1) * terms):
                    band, weight = item(channels, term) * width, splat_at(weights, term)
                    v0 += load(bands, band + a0) * weight
                    v1 += load(bands, band + a1) * weight
                    v2 += load(bands, band + a2) * weight
                    v3 += load(bands, band + a3) * weight
                store(out, to + c, v0)
                store(out, to + c + LANES, v1)
                store(out, to + c + 2 * LANES, v2)
                store(out, to + c + 3 * LANES, v3)
