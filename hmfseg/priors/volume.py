"""Dependency trees through a stack of planes: a block's parent may lie in the plane before."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.emissions.perceptron import Perceptron
from hmfseg.features.relative import CELL, surroundings
from hmfseg.features.stretching import stretched
from hmfseg.field.potts_volume import PottsVolume
from hmfseg.field.softmax import tempered
from hmfseg.priors.borders import BorderPrior
from hmfseg.priors.edges import edge_weights
from hmfseg.records import LARGE, Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages import Emission, Evidence, Features

CROSSING_INPUTS = 3
FROM_CLASSES = slice(1, 3)  # the inputs that compare the two blocks' class probabilities
_FLOOR = np.float32(1e-3)  # added before a logarithm
_LEAST_CHANCE = 1e-5  # of a border, or of none


class Sheet(NamedTuple):
    """What the edges to the next plane need of this one. Each is (..., rows, columns)."""

    colours: Floats
    gain: Floats  # 1 / the spread of the surroundings
    probabilities: Floats

    @classmethod
    def of(cls, evidence: Evidence, colours: int) -> "Sheet":
        maps, finest = evidence.maps, evidence.maps.levels[0]
        gain = np.exp(-surroundings(maps.levels)[1:])
        gain = stretched(gain, CELL // maps.features.stride, finest.shape)[0]
        return cls(finest.means[:colours].copy(), gain, tempered(evidence.logs[0], 0.5))

    def inputs(self, before: "Sheet") -> Floats:
        """(CROSSING_INPUTS, rows, columns): logs of the contrast, and of how the classes differ."""
        out = np.empty((CROSSING_INPUTS, *self.gain.shape), np.float32)
        out[0] = np.sqrt(np.square(self.colours - before.colours).sum(axis=0))
        out[0] *= np.minimum(self.gain, before.gain)
        out[1] = np.abs(self.probabilities - before.probabilities).sum(axis=0)
        out[2] = 1 - (self.probabilities * before.probabilities).sum(axis=0)
        return np.log(out + _FLOOR)


class Stack(NamedTuple):
    """Some planes in a row, as their field sees them."""

    logits: Floats  # (classes, planes, rows, columns)
    change: Floats  # (3, planes, rows, columns), as in `PottsVolume`
    lean: Floats
    corner: tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class VolumePrior(BorderPrior):
    crossings: Perceptron = field(kw_only=True)  # as `borders`, from `Sheet.inputs`
    colours: int = field(kw_only=True)  # the planes of the features whose contrast counts
    pull: float = field(kw_only=True)  # the weight of a parent in the plane before, in training
    slab: int = 16  # the most planes of a brick; more take more memory
    overlap: int = 1  # planes on each side that its field also covers; more take more time

    tag = "borders-in-volume"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "VolumePrior":
        return cls(
            **vars(BorderPrior.read(record, features, emission)),
            crossings=Perceptron.read(record.part("crossings"), CROSSING_INPUTS, 2),
            colours=record.integer("colours", 1, features.planes),
            pull=record.number("pull", 1 / LARGE, LARGE),
            slab=record.integer("slab", 1, 64),
            overlap=record.integer("overlap", 0, 16),
        )

    def record(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("colours", "pull", "slab", "overlap")}
        return super().record() | numbers | {"crossings": self.crossings.record()}

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"dimensions": 3}

    def stack(self, planes: Iterable[Evidence], count: int, first: int, stretch: float) -> Stack:
        """Of `count` planes from place `first` on, `stretch` times as far apart as in training.

        It holds on to no plane's features.
        """
        before = None
        for number, evidence in enumerate(planes):
            logits, sheet = evidence.logs[0], Sheet.of(evidence, self.colours)
            if before is None:
                sizes = len(logits), 3, 3
                arrays = [np.ones((n, count, *logits.shape[1:]), np.float32) for n in sizes]
                stack = Stack(arrays[0], arrays[1], arrays[2], (first, *evidence.maps.corner))
            stack.logits[:, number] = logits
            edges = edge_weights(evidence.maps, logits, self.borders.packed)
            stack.change[1:, number], stack.lean[1:, number] = edges
            if before is not None:
                across = self.crossing(sheet.inputs(before), len(logits), stretch)
                stack.change[0, number], stack.lean[0, number] = across
            before = sheet
        return stack

    def crossing(self, inputs: Floats, states: int, stretch: float = 1) -> tuple[Floats, Floats]:
        """As `edges`, to the plane before. A longer edge meets more borders, and is taken less."""
        logits = self.crossings.packed.outputs(inputs.reshape(CROSSING_INPUTS, -1), 2)
        stretch = min(max(stretch, 0.1), 1000)
        logits[1] += np.float32(np.log(stretch))
        chance = tempered(logits, least=_LEAST_CHANCE)[1].reshape(inputs.shape[1:])
        return chance / max(states - 1, 1), np.exp(-2 * inputs[0]) * np.float32(self.pull / stretch)

    def volume_field(self, stack: Stack, settings: SegmentSettings) -> PottsVolume:
        edges, trees = (stack.change, stack.lean), self.trees_for(settings)
        return PottsVolume(len(stack.logits), *edges, trees, settings.seed, stack.corner)

    def posteriors(
        self, stack: Stack, wanted: slice, block: int, settings: SegmentSettings
    ) -> list[Floats]:
        """`posterior` of the planes that are `wanted`. It uses the stack up."""
        logits, trees = stack.logits, self.volume_field(stack, settings)
        logits *= np.float32(self.temper)
        logs = logits.reshape(len(logits), -1).T
        if settings.rule == "viterbi":
            found = trees.votes(logs)
        else:
            found = trees.posterior(logs, settings.rule, settings.order).probabilities
        planes = map(np.ascontiguousarray, found.T.reshape(logits.shape).swapaxes(0, 1)[wanted])
        if settings.rule == "viterbi":
            return list(planes)
        pairs = zip(logits.swapaxes(0, 1)[wanted], planes, strict=True)
        return [self.concluded(own / np.float32(self.temper), plane, block) for own, plane in pairs]
