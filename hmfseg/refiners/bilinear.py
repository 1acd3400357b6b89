"""The blocks' probabilities, interpolated between their centres."""

from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.features.interpolation import between
from hmfseg.jit import kernel
from hmfseg.records import Record
from hmfseg.settings import SegmentSettings
from hmfseg.simd import LANES, load, maximum, splat, store, where_less
from hmfseg.stages import Emission, Evidence, Features, PixelLabels, Refiner
from hmfseg.windows import Window


class Bilinear(Refiner):
    tag = "bilinear"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "Bilinear":
        record.require(not features.needs_whole((1, 1)), "tag", "does not fit a fixed grid")
        return cls()

    def describe(self) -> dict[str, Any]:
        return {"pixel_stage_below": None}

    def refine(
        self, evidence: Evidence, posterior: Floats, core: Window, settings: SegmentSettings
    ) -> PixelLabels:
        return interpolate(posterior, evidence.maps.features.stride, core, settings.probabilities)


def interpolate(posterior: Floats, block: int, window: Window, keep: bool = False) -> PixelLabels:
    """Each pixel's likeliest class, its probability and, if `keep`, all its probabilities."""
    indices, confidence = np.empty(window.shape, np.uint8), np.empty(window.shape, np.float32)
    everything = np.empty((*(window.shape if keep else (0, 0)), len(posterior)), np.float32)
    _interpolate(posterior, block, window.top, window.left, indices, confidence, everything)
    return PixelLabels(indices, confidence, everything if keep else None)


def interpolate_at(posterior: Floats, block: int, rows: Indices, columns: Indices) -> Floats:
    """(classes, pixels): the probabilities at some pixels."""
    out = np.empty((len(posterior), len(rows)), np.float32)
    _interpolate_at(posterior, block, rows, columns, out)
    return out


@kernel
def _interpolate(
    posterior: Floats,
    block: int,
    top: int,
    left: int,
    indices: Indices,
    confidence: Floats,
    everything: Floats,
) -> None:
    classes, block_rows, block_columns = posterior.shape
    rows, columns = indices.shape
    stride = (columns + LANES - 1) // LANES * LANES
    sides, shares = np.empty((2, columns), np.uint32), np.empty(columns, np.float32)
    for c in range(columns):
        sides[0, c], sides[1, c], shares[c] = between(left + c, block, block_columns)
    lines = np.zeros((2, classes, stride), np.float32)  # two rows of blocks, stretched to pixels
    best = np.empty((2, stride), np.float32)
    stretched = -1
    for r in range(rows):
        upper, lower, share = between(top + r, block, block_rows)
        for row in range(max(stretched + 1, upper), lower + 1):
            for k in range(classes):
                for c in range(columns):
                    first = posterior[k, row, sides[0, c]]
                    lines[row & 1, k, c] = (
                        first + (posterior[k, row, sides[1, c]] - first) * shares[c]
                    )
        stretched = lower
        above, below = (upper & 1) * classes * stride, (lower & 1) * classes * stride
        for c in range(0, stride, LANES):
            highest, winner = splat(-1), splat(0)
            for k in range(classes):
                value = load(lines, above + k * stride + c) * splat(1 - share)
                value += load(lines, below + k * stride + c) * splat(share)
                winner, highest = (
                    where_less(highest, value, splat(k), winner),
                    maximum(highest, value),
                )
            store(best, c, highest)
            store(best, stride + c, winner)
        for c in range(columns):
            confidence[r, c] = min(best[0, c], np.float32(1))
        for c in range(columns):
            indices[r, c] = np.int32(best[1, c])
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
