"""A network on each pixel's own filters, whose logits are added to those of the blocks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmfseg._kernels.simd import LANES
from hmfseg.arrays import Floats, Indices
from hmfseg.nn.perceptron import Perceptron
from hmfseg.records import Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.filters import COLOUR_SCALES, SCALES, Filters, filter_roles
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.protocols import Emission, Evidence, Features, PixelLabels, Refiner
from hmfseg.stages.refiners.bilinear import interpolate
from hmfseg.stages.refiners.deciding import decide
from hmfseg.windows import Window


@dataclass(frozen=True, eq=False)
class PixelClassifier(Refiner):
    """A refiner that classifies each unsure pixel from a bank of filters."""

    perceptron: Perceptron  # reads the filters, then the log probabilities that it adds to
    threshold: float = 1.0  # it decides the pixels of which the blocks are no surer than this

    tag = "pixel-expert"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "PixelClassifier":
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
        return 12 + 4 * states / stride

    def renumbered(self, order: Indices) -> "PixelClassifier":
        """Return a copy whose class k is this one's class `order[k]`."""
        inputs = np.arange(len(self.perceptron.weights[0]))
        inputs[-len(order) :] = inputs[-len(order) :][order]
        return PixelClassifier(self.perceptron.reordered(order, inputs), self.threshold)

    def keep(self, evidence: Evidence) -> Evidence:
        """Keep the two coarsest levels, which hold the statistics of the surroundings."""
        return Evidence(evidence.maps.only(evidence.maps.levels[-2:]), ())

    def refine(
        self, evidence: Evidence, posterior: Floats, core: Window, settings: SegmentSettings
    ) -> PixelLabels:
        stride, keep = evidence.maps.features.stride, settings.probabilities
        if settings.rule == "viterbi":
            return interpolate(posterior, stride, core, keep)
        window = replace(core, left=core.left - core.left % LANES)  # so that runs start on vectors
        indices, confidence, everything = interpolate(posterior, stride, window, keep)
        labels = indices, confidence, np.empty((0, 0, 0), "f") if everything is None else everything
        filters = Filters.of(evidence.maps, posterior, is_rolling=True)
        decide(self.perceptron.packed, filters, (window.top, window.left), self.threshold, labels)
        part = np.s_[:, core.left - window.left :]
        return PixelLabels(
            indices[part], confidence[part], None if everything is None else everything[part]
        )
