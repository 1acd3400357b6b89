"""Dependency trees through a stack of planes: a block's parent may lie in the plane before."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.field.potts import PottsEnsemble
from hmfseg.field.softmax import softmax
from hmfseg.nn.perceptron import Perceptron
from hmfseg.records import LARGE, Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.relative import CELL, surroundings
from hmfseg.stages.features.stretching import stretched
from hmfseg.stages.priors.borders import BorderPrior, potts_edges
from hmfseg.stages.priors.edges import FLOOR, edge_weights
from hmfseg.stages.priors.potts import apply_rule, potts_ensemble
from hmfseg.stages.protocols import Emission, Evidence, Features, SlabPosition

CROSSING_INPUTS = 3
FROM_CLASSES = slice(1, 3)  # the inputs that compare the two blocks' class probabilities
_MIN_PROBABILITY = 1e-5  # of a border, or of none


class PlaneSummary(NamedTuple):
    """What the edges between planes need to know of one plane. Each is (..., rows, columns)."""

    colours: Floats
    gain: Floats  # 1 / the spread of the surroundings
    probabilities: Floats

    @classmethod
    def of(cls, evidence: Evidence, colours: int) -> "PlaneSummary":
        """Summarise a plane's evidence, with its first `colours` planes of features."""
        maps, finest = evidence.maps, evidence.maps.levels[0]
        gain = np.exp(-surroundings(maps.levels)[1:])
        gain = stretched(gain, CELL // maps.features.stride, finest.shape)[0]
        return cls(finest.means[:colours].copy(), gain, softmax(evidence.logs[0], 0.5))

    def inputs(self, before: "PlaneSummary") -> Floats:
        """Return the inputs of `VolumePrior.crossings`, as (CROSSING_INPUTS, rows, columns).

        They are the logs of the contrast with the plane before, and of two measures of how their
        class probabilities differ.
        """
        out = np.empty((CROSSING_INPUTS, *self.gain.shape), np.float32)
        out[0] = np.sqrt(np.square(self.colours - before.colours).sum(axis=0))
        out[0] *= np.minimum(self.gain, before.gain)
        out[1] = np.abs(self.probabilities - before.probabilities).sum(axis=0)
        out[2] = 1 - (self.probabilities * before.probabilities).sum(axis=0)
        return np.log(out + FLOOR)


class Stack(NamedTuple):
    """The logits and edges of some consecutive planes, from which their trees are built."""

    logits: Floats  # (classes, planes, rows, columns)
    switch_probability: Floats  # (3, planes, rows, columns): each edge's switch probability
    parent_weight: Floats  # (3, planes, rows, columns)
    corner: tuple[int, int, int]
    block: int  # pixels along a block


@dataclass(frozen=True, eq=False)
class VolumePrior(BorderPrior):
    """A `BorderPrior` with a second network, for the edges from one plane to the next."""

    crossings: Perceptron = field(kw_only=True)  # as `borders`, from `PlaneSummary.inputs`
    colours: int = field(kw_only=True)  # the planes of the features whose contrast counts
    depth_weight: float = field(
        kw_only=True
    )  # the weight of a parent in the plane before, in training
    slab: int = 16  # the most planes of a chunk; more take more memory
    overlap: int = 1  # planes on each side that its field also covers; more take more time

    tag = "borders-in-volume"
    needs_volume = True

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "VolumePrior":
        return cls(
            **vars(BorderPrior.read(record, features, emission)),
            crossings=Perceptron.read(record.part("crossings"), CROSSING_INPUTS, 2),
            colours=record.integer("colours", 1, features.planes),
            depth_weight=record.number("pull", 1 / LARGE, LARGE),
            slab=record.integer("slab", 1, 64),
            overlap=record.integer("overlap", 0, 16),
        )

    def record(self) -> dict[str, Any]:
        numbers = {
            "colours": self.colours,
            "pull": self.depth_weight,
            "slab": self.slab,
            "overlap": self.overlap,
        }
        return super().record() | numbers | {"crossings": self.crossings.record()}

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"dimensions": 3}

    @property
    def slab_depth(self) -> int:
        return self.slab

    @property
    def slab_margin(self) -> int:
        return self.overlap

    def slab_bytes_per_pixel(self, stride: int, states: int) -> float:
        return (20 * states + 48) / stride**2

    def posteriors(
        self, observe: Callable[[int], Evidence], slab: SlabPosition, settings: SegmentSettings
    ) -> Iterable[Floats]:
        if settings.rule == "closest" or slab.volume_depth == 1:
            return super().posteriors(observe, slab, settings)
        first = max(slab.places.start - self.overlap, 0)
        places = range(first, min(slab.places.stop + self.overlap, slab.volume_depth))
        stack = self.stack(map(observe, places), len(places), first, slab.spacing)
        logits, weight = stack.logits, np.float32(self.likelihood_weight)
        logits *= weight  # in place, since a slab's logits are large
        found = apply_rule(self.volume_field(stack, settings), logits, settings)
        return [
            self.calibrated(logits[:, p] / weight, found[:, p].copy(), stack.block, settings)
            for p in (place - first for place in slab.places)
        ]

    def stack(self, planes: Iterable[Evidence], count: int, first: int, spacing: float) -> Stack:
        """Gather the logits and edges of `count` planes, without keeping any plane's features.

        The planes start at index `first`, and are `spacing` times as far apart as in training.
        """
        before = None
        for number, evidence in enumerate(planes):
            logits, summary = evidence.logs[0], PlaneSummary.of(evidence, self.colours)
            if before is None:
                sizes = len(logits), 3, 3
                arrays = [np.ones((n, count, *logits.shape[1:]), np.float32) for n in sizes]
                corner, block = (first, *evidence.maps.corner), evidence.maps.features.stride
                stack = Stack(arrays[0], arrays[1], arrays[2], corner, block)
            stack.logits[:, number] = logits
            edges = edge_weights(evidence.maps, logits, self.borders.packed)
            stack.switch_probability[1:, number], stack.parent_weight[1:, number] = edges
            if before is not None:
                across = self.crossing(summary.inputs(before), len(logits), spacing)
                stack.switch_probability[0, number], stack.parent_weight[0, number] = across
            before = summary
        return stack

    def crossing(self, inputs: Floats, states: int, spacing: float = 1) -> tuple[Floats, Floats]:
        """Return the switch probability and parent weight of each edge to the plane before.

        An edge `spacing` times as long as in training meets more borders, and is chosen less.
        """
        logits = self.crossings.packed.outputs(inputs.reshape(CROSSING_INPUTS, -1), 2)
        spacing = min(max(spacing, 0.1), 1000)
        logits[1] += np.float32(np.log(spacing))
        border = softmax(logits, floor=_MIN_PROBABILITY)[1]
        switch_probability, parent_weight = potts_edges(border, inputs[0], states)
        return switch_probability, parent_weight * np.float32(self.depth_weight / spacing)

    def volume_field(self, stack: Stack, settings: SegmentSettings) -> PottsEnsemble:
        """Build the trees through a stack."""
        edges = stack.switch_probability, stack.parent_weight
        return potts_ensemble(len(stack.logits), edges, stack.corner, self.trees, settings)
