"""A network on each pixel's own filters, whose opinion is multiplied with that of the blocks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.emissions.perceptron import Perceptron, softmax
from hmfseg.features.filters import COLOUR_SCALES, SCALES, Filters, filter_roles
from hmfseg.features.relative import RelativeFeatures
from hmfseg.jit import kernel
from hmfseg.records import Record
from hmfseg.refiners.bilinear import interpolate
from hmfseg.settings import SegmentSettings
from hmfseg.simd import LANES
from hmfseg.stages import Emission, Evidence, Features, PixelLabels, Refiner
from hmfseg.windows import Window

_RUNS = 127  # whose inputs fit in cache together; odd, so that their rows fall on different lines


@dataclass(frozen=True, eq=False)
class PixelExpert(Refiner):
    perceptron: Perceptron  # reads the filters, then the log probabilities that it adds to
    threshold: float = 1.0  # it decides the pixels of which the blocks are no surer than this

    tag = "pixel-expert"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "PixelExpert":
        record.require(isinstance(features, RelativeFeatures), "tag", "does not fit the features")
        record.expect(scales=SCALES, colour_scales=COLOUR_SCALES)
        inputs = len(filter_roles(features.planes)) + emission.classes
        network = Perceptron.read(record.part("perceptron"), inputs, emission.classes)
        return cls(network, record.number("threshold", 0, 1))

    def record(self) -> dict[str, Any]:
        constants = {"scales": SCALES, "colour_scales": COLOUR_SCALES}
        return constants | {"threshold": self.threshold, "perceptron": self.perceptron.record()}

    def describe(self) -> dict[str, Any]:
        return {"pixel_stage_below": self.threshold}

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        return 4 * (SCALES + 2 * COLOUR_SCALES + states / stride)

    def renumbered(self, order: Indices) -> "PixelExpert":
        inputs = np.arange(len(self.perceptron.weights[0]))
        inputs[-len(order) :] = inputs[-len(order) :][order]
        return PixelExpert(self.perceptron.reordered(order, inputs), self.threshold)

    def probabilities(self, inputs: Floats) -> Floats:
        """(classes, pixels), from (pixels, inputs)."""
        logits = self.perceptron.logits(inputs)
        logits += inputs.T[-len(logits) :]
        return softmax(logits)

    def refine(
        self, evidence: Evidence, posterior: Floats, core: Window, settings: SegmentSettings
    ) -> PixelLabels:
        labels = interpolate(posterior, evidence.maps.features.stride, core, settings.probabilities)
        if settings.rule == "viterbi":
            return labels
        filters, corner = Filters.of(evidence.maps, posterior), (core.top, core.left)
        unsure = _unsure_runs(labels.confidence, self.threshold, corner)
        everything = np.empty((0, 0, 0), "f") if labels[2] is None else labels[2]
        for start in range(0, unsure.shape[1], _RUNS):
            rows, runs = unsure[:, start : start + _RUNS]
            found = self.probabilities(filters.along(rows, runs).T)
            _keep(
                found,
                rows - core.top,
                runs * LANES - core.left,
                self.threshold,
                *labels[:2],
                everything,
            )
        return labels


@kernel
def _unsure_runs(confidence: Floats, threshold: float, corner: tuple[int, int]) -> Indices:
    """(2, runs): the row and the number of each run that holds an unsure pixel."""
    (rows, columns), (top, left) = confidence.shape, corner
    out, count = np.empty((2, rows * (columns // LANES + 2)), np.intp), 0
    for r in range(rows):
        for start in range(-(left % LANES), columns, LANES):
            unsure = False
            for c in range(max(start, 0), min(start + LANES, columns)):
                unsure |= confidence[r, np.uintp(c)] <= threshold
            out[0, count], out[1, count] = top + r, (left + start) // LANES
            count += unsure
    return out[:, :count].copy()


@kernel
def _keep(
    found: Floats,
    rows: Indices,
    starts: Indices,
    threshold: float,
    indices: Indices,
    confidence: Floats,
    everything: Floats,
) -> None:
    """Write the results of runs to their unsure pixels."""
    best, winner = found[0].copy(), np.zeros(found.shape[1], np.uint8)
    for k in range(1, len(found)):
        for i in range(len(best)):
            winner[i] = k if found[k, i] > best[i] else winner[i]
            best[i] = max(best[i], found[k, i])
    for n in range(len(rows)):
        r = rows[n]
        for c in range(max(starts[n], 0), min(starts[n] + LANES, indices.shape[1])):
            if confidence[r, c] <= threshold:
                i = n * LANES + c - starts[n]
                indices[r, c], confidence[r, c] = winner[i], best[i]
                for k in range(everything.shape[2]):
                    everything[r, c, k] = found[k, i]
