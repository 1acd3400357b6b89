"""Dependency trees whose transitions come from a learned chance of a border at each edge."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.emissions.perceptron import Perceptron, softmax
from hmfseg.features.interpolation import stretched
from hmfseg.features.pyramid import DETAILED
from hmfseg.features.relative import CELL, RelativeFeatures, surroundings
from hmfseg.field.potts import GROUP, PottsEnsemble
from hmfseg.jit import kernel
from hmfseg.limits import MAX_TREES
from hmfseg.priors.contrast import contrast_between
from hmfseg.records import Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages import Emission, Evidence, FeatureMaps, Features, Prior
from hmfseg.windows import Shape

EDGE_INPUTS = 8
FROM_CLASSES = slice(3, 5)  # the inputs that compare the two blocks' class probabilities
_LOGS = 5  # the inputs before this one are logarithms
_FLOOR_PPM = 1000  # in millionths: added before a logarithm, and squared for a probability
_FLOOR = _FLOOR_PPM / 1e6


@dataclass(frozen=True, eq=False)
class BorderPrior(Prior):
    borders: Perceptron  # from `edge_inputs` to the logits of no border, and of a border
    temper: float  # the power on the emissions, under 1 since neighbours see the same pixels
    sharpness: float = 1.0  # the power on the posterior that makes it as sure as it is right
    trees: int = GROUP

    tag = "borders"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "BorderPrior":
        record.require(isinstance(features, RelativeFeatures), "tag", "does not fit the features")
        record.expect(floor_ppm=_FLOOR_PPM)
        return cls(
            Perceptron.read(record.part("borders"), EDGE_INPUTS, 2),
            record.number("temper", 1e-3, 10),
            record.number("sharpness", 1e-3, 10),
            record.integer("trees", 1, MAX_TREES),
        )

    def record(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("temper", "sharpness", "trees")}
        return numbers | {"floor_ppm": _FLOOR_PPM, "borders": self.borders.record()}

    def describe(self) -> dict[str, Any]:
        return {
            "structure": "dependency-tree",
            "context_temper": self.temper,
            "trees": self.trees,
        }

    def margin(self, stride: int) -> int:
        return 2 * CELL

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        return (20 * states + 8 * EDGE_INPUTS) / stride**2

    def posterior(self, evidence: Evidence, settings: SegmentSettings) -> Floats:
        logits = evidence.logs[0]
        if settings.rule == "closest":
            # The field would about double the odds' logarithm, and `sharpness` allows for that.
            return softmax(logits * np.float32(2 * self.sharpness))
        field = self.field(edge_inputs(evidence.maps, logits), evidence.maps, len(logits), settings)
        logs = (logits * np.float32(self.temper)).reshape(len(logits), -1).T
        if settings.rule == "viterbi":
            return field.votes(logs).T.reshape(logits.shape)
        found = field.posterior(logs, settings.rule, settings.order)
        return self._calibrated(found.probabilities.T.reshape(logits.shape))

    def field(
        self, inputs: Floats, maps: FeatureMaps, states: int, settings: SegmentSettings
    ) -> PottsEnsemble:
        change, likeness = self.edges(inputs, states)
        trees = self.trees_for(settings)
        return PottsEnsemble(states, change, likeness, trees, settings.seed, maps.corner)

    def edges(self, inputs: Floats, states: int) -> tuple[Floats, Floats]:
        """Each edge's chance of change, and its weight in the choice of a parent."""
        same, border = self.borders.logits(inputs.reshape(EDGE_INPUTS, -1).T)
        chance = 1 / (1 + np.exp(np.clip(same - border, -12, 12))).reshape(inputs.shape[1:])
        # A block tends to take as its parent the neighbour that is closer in colour.
        return chance / max(states - 1, 1), np.exp(-2 * inputs[0])

    def trees_for(self, settings: SegmentSettings) -> int:
        usual = {"global": self.trees, "viterbi": 1}.get(settings.rule, min(self.trees, GROUP))
        return settings.trees or usual

    def _calibrated(self, probabilities: Floats) -> Floats:
        return softmax(np.log(probabilities + np.float32(_FLOOR**2)) * np.float32(self.sharpness))


def edge_inputs(maps: FeatureMaps, logits: Floats) -> Floats:
    """(EDGE_INPUTS, 2, rows, columns), for each block's edge to the block above, and on its left.

    They are the contrast at the edge, beyond it and beside it; how far the two blocks' classes
    differ, in two measures; the rougher and the smoother block's variance; and the direction.
    """
    finest = maps.levels[0]
    log_spread = stretched(
        surroundings(maps.levels)[1:], CELL // maps.features.stride, finest.shape
    )
    contrast = contrast_between(finest.means[:DETAILED]) * np.exp(-log_spread)
    out = np.empty((EDGE_INPUTS, *contrast.shape), np.float32)
    variance = finest.log_variance - 2 * log_spread[0]
    probabilities = softmax(logits * np.float32(0.5))
    for axis, step in enumerate([(1, 0), (0, 1)]):
        _describe_edges(contrast[axis], variance, probabilities, step, out)
    np.log(out[:_LOGS] + np.float32(_FLOOR), out=out[:_LOGS])
    return out


@kernel
def _describe_edges(
    contrast: Floats, variance: Floats, probabilities: Floats, step: Shape, out: Floats
) -> None:
    (rows, columns), (down, axis) = contrast.shape, step
    line = np.empty((3, columns + 2), np.float32)
    for r in range(rows):
        above, below = max(r - 1, 0), min(r + 1, rows - 1)
        other = above if down else r
        _padded(contrast[r], line[0])
        _padded(variance[other], line[1])
        for c in range(columns):
            vertical = contrast[above, c], contrast[below, c]
            level = line[0, c], line[0, c + 2]
            beyond, beside = (vertical, level) if down else (level, vertical)
            out[0, axis, r, c] = contrast[r, c]
            out[1, axis, r, c] = max(beyond[0], beyond[1])
            out[2, axis, r, c] = (beside[0] + beside[1]) * np.float32(0.5)
        for c in range(columns):
            out[5, axis, r, c] = max(variance[r, c], line[1, np.uintp(c + down)])
            out[6, axis, r, c] = min(variance[r, c], line[1, np.uintp(c + down)])
        apart, unlike = out[3, axis, r], out[4, axis, r]
        for c in range(columns):
            apart[c], unlike[c], out[7, axis, r, c] = 0, 1, axis
        for k in range(len(probabilities)):
            _padded(probabilities[k, other], line[2])
            own, theirs = probabilities[k, r], line[2, down:]
            for c in range(columns):
                apart[c] += abs(own[c] - theirs[c])
                unlike[c] -= own[c] * theirs[c]


@kernel
def _padded(row: Floats, out: Floats) -> None:
    for c in range(len(row)):
        out[c + 1] = row[c]
    out[0], out[-1] = row[0], row[-1]
