"""The blocks' probabilities, interpolated between their centres."""

from typing import Any

import numpy as np

from hmfseg._kernels import kernel
from hmfseg._kernels.simd import (
    LANES,
    aligned,
    load,
    maximum,
    minimum,
    padded,
    splat,
    store_some,
    where_less,
)
from hmfseg.arrays import Floats, Indices
from hmfseg.records import Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.stretching import Taps, between, stretch_row, taps_of
from hmfseg.stages.protocols import Emission, Evidence, Features, PixelLabels, Refiner
from hmfseg.windows import Window


class Bilinear(Refiner):
    """A refiner that interpolates the posterior, and reads nothing else."""

    tag = "bilinear"
    needs_pixels = False

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "Bilinear":
        record.require(not features.needs_whole((1, 1)), "tag", "does not fit a fixed grid")
        return cls()

    def describe(self) -> dict[str, Any]:
        return {"pixel_stage_below": None}

    def keep(self, evidence: Evidence) -> Evidence:
        return Evidence(evidence.maps.only(), ())

    def refine(
        self, evidence: Evidence, posterior: Floats, core: Window, settings: SegmentSettings
    ) -> PixelLabels:
        return interpolate(posterior, evidence.maps.features.stride, core, settings.probabilities)


def interpolate(posterior: Floats, block: int, window: Window, keep: bool = False) -> PixelLabels:
    """Return each pixel's likeliest class, its probability and, if `keep`, all of them."""
    indices, confidence = np.empty(window.shape, np.uint8), np.empty(window.shape, np.float32)
    everything = np.empty((*(window.shape if keep else (0, 0)), len(posterior)), np.float32)
    taps = taps_of(block, posterior.shape[2], window.left, window.shape[1])
    lines = aligned((2, len(posterior), padded(window.shape[1])), np.float32)
    posterior, labels = (
        np.ascontiguousarray(posterior),
        PixelLabels(indices, confidence, everything),
    )
    _interpolate(posterior, block, window.top, taps, lines, labels)
    return PixelLabels(indices, confidence, everything if keep else None)


def interpolate_at(posterior: Floats, block: int, rows: Indices, columns: Indices) -> Floats:
    """Return the (classes, pixels) probabilities at some pixels."""
    out = np.empty((len(posterior), len(rows)), np.float32)
    _interpolate_at(posterior, block, rows, columns, out)
    return out


@kernel
def _interpolate(
    posterior: Floats, block: int, top: int, taps: Taps, lines: Floats, out: Any
) -> None:
    """Fill the labels. `lines` is workspace for two rows of blocks, upsampled to pixels."""
    (classes, block_rows, block_columns), (indices, confidence, everything) = posterior.shape, out
    (rows, columns), stride, stretched = indices.shape, lines.shape[2], -1
    for r in range(rows):
        upper, lower, share = between(top + r, block, block_rows)
        for row in range(max(stretched + 1, upper), lower + 1):
            for k in range(classes):
                start, to = (
                    (k * block_rows + row) * block_columns,
                    ((row & 1) * classes + k) * stride,
                )
                stretch_row(posterior, start, taps, lines, to)
        stretched = lower
        above, below = (upper & 1) * classes * stride, (lower & 1) * classes * stride
        for c in range(0, columns, LANES):
            highest, winner, number = splat(-1), splat(0), splat(0)
            for k in range(classes):
                value = load(lines, above + k * stride + c) * splat(1 - share)
                value += load(lines, below + k * stride + c) * splat(share)
                winner, highest = (
                    where_less(highest, value, number, winner),
                    maximum(highest, value),
                )
                number += splat(1)
            store_some(confidence, r * columns + c, minimum(highest, splat(1)), columns - c)
            store_some(indices, r * columns + c, winner, columns - c)
        for c in range(everything.shape[1]):
            for k in range(classes):
                first = lines[upper & 1, k, c]
                everything[r, c, k] = min(first + (lines[lower & 1, k, c] - first) * share, 1)


@kernel
def _interpolate_at(
    posterior: Floats, block: int, rows: Indices, columns: Indices, out: Floats
) -> None:
    for n in range(len(rows)):
        upper, lower, down = between(rows[n], block, posterior.shape[1])
        left, right, across = between(columns[n], block, posterior.shape[2])
        for k in range(len(posterior)):
            above = posterior[k, upper, left] * (1 - across) + posterior[k, upper, right] * across
            below = posterior[k, lower, left] * (1 - across) + posterior[k, lower, right] * across
            out[k, n] = above * (1 - down) + below * down
