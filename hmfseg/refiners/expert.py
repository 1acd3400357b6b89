"""A network on each pixel's own filters, whose opinion is multiplied with that of the blocks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.emissions.packed import PackedLayers, finish_strip
from hmfseg.emissions.perceptron import Perceptron, softmax
from hmfseg.features.filters import COLOUR_SCALES, SCALES, Filters, filter_roles, filter_run
from hmfseg.features.relative import RelativeFeatures
from hmfseg.jit import inline, lean_kernel
from hmfseg.records import Record
from hmfseg.refiners.bilinear import interpolate
from hmfseg.settings import SegmentSettings
from hmfseg.simd import (
    LANES,
    exp,
    item,
    load,
    load_some,
    maximum,
    splat,
    store,
    store_some,
    total,
    where_less,
)
from hmfseg.simd.sizes import STRIP
from hmfseg.stages import Emission, Evidence, Features, PixelLabels, Refiner
from hmfseg.windows import Window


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
        stride, keep = evidence.maps.features.stride, settings.probabilities
        if settings.rule == "viterbi":
            return interpolate(posterior, stride, core, keep)
        window = replace(core, left=core.left - core.left % LANES)  # so that runs start on vectors
        indices, confidence, everything = interpolate(posterior, stride, window, keep)
        labels = indices, confidence, np.empty((0, 0, 0), "f") if everything is None else everything
        network, filters = self.perceptron.packed, Filters.of(evidence.maps, posterior)
        room = network.room(), np.empty((len(posterior), STRIP), np.float32)
        _decide(network, filters, (window.top, window.left), self.threshold, room, labels)
        part = np.s_[:, core.left - window.left :]
        return PixelLabels(
            indices[part], confidence[part], None if everything is None else everything[part]
        )


@lean_kernel
def _decide(
    network: PackedLayers,
    filters: Filters,
    corner: tuple[int, int],
    threshold: float,
    rooms: tuple[Floats, Floats],
    labels: Any,
) -> None:
    """Each two runs that hold an unsure pixel make a strip."""
    (rows, columns), limit = labels[1].shape, splat(threshold)
    first = second = -1  # the offsets of the runs in the strip
    for r in range(rows):
        for c in range(0, columns, LANES):
            confidence = load_some(labels[1], r * columns + c, columns - c)
            if total(where_less(limit, confidence, splat(0), confidence)):
                filter_run(filters, corner[0] + r, corner[1] + c, rooms[0], LANES * (first >= 0))
                if first < 0:
                    first = r * columns + c
                else:
                    second = r * columns + c
            if second >= 0 or (first >= 0 and r == rows - 1 and c + LANES >= columns):
                _judge(network, (first, second), threshold, rooms, labels)
                first = second = -1


@inline
def _judge(
    network: PackedLayers, runs: Any, threshold: float, rooms: tuple[Floats, Floats], labels: Any
) -> None:
    """From a strip's inputs to the labels of its unsure pixels."""
    (room, logits), (indices, confidence, everything) = rooms, labels
    columns, limit = indices.shape[1], splat(threshold)
    blocks = network.table[0, 0] * STRIP - logits.size  # their log probabilities end the inputs
    for at in range(0, logits.size, LANES):
        store(logits, at, load(room, blocks + at))
    found = finish_strip(network, 0, room, 0)
    for half in range(1 + (runs[1] >= 0)):
        (r, c), classes = divmod(runs[half], columns), range(half * LANES, logits.size, STRIP)
        peak, winner, number, odds = splat(-np.inf), splat(0), splat(0), splat(0)
        for at in classes:
            value = load(logits, at) + load(room, found + at)
            winner, peak = where_less(peak, value, number, winner), maximum(peak, value)
            number += splat(1)
            store(logits, at, value)
        for at in classes:
            value = exp(maximum(load(logits, at) - peak, splat(-30)))
            store(logits, at, value)
            odds += value
        to, count, share = r * columns + c, columns - c, splat(1) / odds
        for lane in range(min(count, LANES) if everything.size else 0):
            if confidence[r, c + lane] <= np.float32(threshold):
                store(room, found + half * LANES, share)
                for k in range(len(logits)):
                    at = half * LANES + lane
                    everything[r, c + lane, k] = logits[k, at] * item(room, found + at)
        before = load_some(confidence, to, count)
        winner = where_less(limit, before, load_some(indices, to, count), winner)
        store_some(indices, to, winner, count)
        store_some(confidence, to, where_less(limit, before, before, share), count)
