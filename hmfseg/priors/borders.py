"""Dependency trees whose transitions come from a learned chance of a border at each edge."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.emissions.perceptron import Perceptron
from hmfseg.features.relative import CELL, RelativeFeatures
from hmfseg.field.potts import PottsEnsemble
from hmfseg.field.potts_trees import GROUP
from hmfseg.field.softmax import tempered
from hmfseg.limits import MAX_TREES
from hmfseg.priors.edges import EDGE_INPUTS, FLOOR, FLOOR_PPM, SUREST, edge_weights
from hmfseg.priors.review import Review
from hmfseg.records import Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages import Emission, Evidence, FeatureMaps, Features, Prior


@dataclass(frozen=True, eq=False)
class BorderPrior(Prior):
    borders: Perceptron  # from `edge_inputs` to the logits of no border, and of a border
    temper: float  # the power on the emissions, under 1 since neighbours see the same pixels
    sharpness: float = 1.0  # the power on the posterior that makes it as sure as it is right
    trees: int = GROUP
    review: Review | None = None  # it takes masks to learn one

    tag = "borders"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "BorderPrior":
        record.require(isinstance(features, RelativeFeatures), "tag", "does not fit the features")
        record.expect(floor_ppm=FLOOR_PPM)
        return cls(
            Perceptron.read(record.part("borders"), EDGE_INPUTS, 2),
            record.number("temper", 1e-3, 10),
            record.number("sharpness", 1e-3, 10),
            record.integer("trees", 1, MAX_TREES),
            Review.read(record.part("review"), emission.classes) if record.has("review") else None,
        )

    def record(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("temper", "sharpness", "trees")}
        networks = {
            "borders": self.borders.record(),
            "review": self.review and self.review.record(),
        }
        return numbers | {"floor_ppm": FLOOR_PPM} | networks

    def renumbered(self, order: Indices) -> Self:
        return replace(self, review=self.review and self.review.renumbered(order))

    def describe(self) -> dict[str, Any]:
        return {
            "structure": "dependency-tree",
            "context_temper": self.temper,
            "trees": self.trees,
        }

    def margin(self, stride: int) -> int:
        return 2 * CELL

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        return ((20 + 8 * bool(self.review)) * states + 32) / stride**2

    def posterior(self, evidence: Evidence, settings: SegmentSettings) -> Floats:
        logits = evidence.logs[0]
        if settings.rule == "closest":
            # Unreviewed, the field about doubles the odds' logarithm; `sharpness` allows for that.
            return tempered(logits, self.sharpness * (1 if self.review else 2))
        found = self.over_trees(evidence, settings)
        if settings.rule == "viterbi":
            return found
        return self.concluded(logits, found, evidence.maps.features.stride)

    def over_trees(self, evidence: Evidence, settings: SegmentSettings) -> Floats:
        """The mean of the trees' posteriors or, under Viterbi, their votes."""
        logits = evidence.logs[0]
        edges = edge_weights(evidence.maps, logits, self.borders.packed)
        field = self.field(edges, evidence.maps, len(logits), settings)
        logs = (logits * np.float32(self.temper)).reshape(len(logits), -1).T
        if settings.rule == "viterbi":
            return field.votes(logs).T.reshape(logits.shape)
        found = field.posterior(logs, settings.rule, settings.order)
        return found.probabilities.T.reshape(logits.shape)

    def field(
        self, edges: Floats, maps: FeatureMaps, states: int, settings: SegmentSettings
    ) -> PottsEnsemble:
        (change, likeness), trees = edges, self.trees_for(settings)
        return PottsEnsemble(states, change, likeness, trees, settings.seed, maps.corner)

    def edges(self, inputs: Floats, states: int) -> Floats:
        """Each edge's chance of change, and its weight in the choice of a parent."""
        same, border = self.borders.packed.outputs(inputs.reshape(EDGE_INPUTS, -1), 2)
        chance = 1 / (1 + np.exp(np.clip(same - border, -SUREST, SUREST))).reshape(inputs.shape[1:])
        # A block tends to take as its parent the neighbour that is closer in colour.
        return np.array([chance / max(states - 1, 1), np.exp(-2 * inputs[0])])

    def trees_for(self, settings: SegmentSettings) -> int:
        usual = {"global": self.trees, "viterbi": 1}.get(settings.rule, min(self.trees, GROUP))
        return settings.trees or usual

    def concluded(self, logits: Floats, posterior: Floats, block: int) -> Floats:
        """The trees' posterior of one plane, reviewed and calibrated."""
        if self.review:
            return tempered(self.review.logits(logits, posterior, block), self.sharpness)
        return tempered(np.log(posterior + np.float32(FLOOR**2)), self.sharpness)
