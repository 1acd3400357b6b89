"""The prior of format 1: Potts transitions on trees that follow the image's edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.field.potts import GROUP
from hmfseg.field.softmax import softmax
from hmfseg.limits import MAX_TREES
from hmfseg.records import LARGE, Record
from hmfseg.settings import SegmentSettings
from hmfseg.stages.priors.potts import apply_rule, potts_ensemble
from hmfseg.stages.protocols import Emission, Evidence, Features, Prior


def contrast_between(means: Floats) -> Floats:
    """Return each block's colour step from above and from the left, as (2, rows, columns)."""
    squares = np.zeros((2, *means.shape[1:]), np.float32)
    for plane in means:
        squares[0, 1:] += np.square(plane[1:] - plane[:-1])
        squares[1, :, 1:] += np.square(plane[:, 1:] - plane[:, :-1])
    return np.sqrt(squares, out=squares)


@dataclass(frozen=True)
class ContrastPrior(Prior):
    """A Potts prior whose neighbours are coupled less strongly where their colours differ."""

    likelihood_weight: float = 1.0  # the power on the emissions, under 1 since blocks share pixels
    stiffness: float = 0.0  # log odds of keeping the parent's class against any one other
    edge: float | None = None  # the contrast that halves the stiffness; None ignores contrast
    trees: int = GROUP
    bins: int = 16  # steps of stiffness, from no contrast to the most
    planes: int = 4  # whose means make the contrast
    overlap: int = 64  # pixels across which the field is taken to matter

    tag = "contrast"

    @classmethod
    def read(cls, record: Record, features: Features, emission: Emission) -> "ContrastPrior":
        record.require(features.planes, "tag", "needs features with planes")
        return cls(
            record.number("temper", 1e-3, 10),
            record.number("stiffness", 0, 50),
            record.number("edge", 1e-6, LARGE) if record.has("edge") else None,
            record.integer("trees", 1, MAX_TREES),
            record.integer("bins", 2, 64),
            record.integer("planes", 1, 64),
            record.integer("overlap", 0, 1024),
        )

    def record(self) -> dict[str, Any]:
        names = "stiffness", "edge", "trees", "bins", "planes", "overlap"
        return {"temper": self.likelihood_weight} | {name: getattr(self, name) for name in names}

    def describe(self) -> dict[str, Any]:
        return {
            "structure": "dependency-tree",
            "context_temper": self.likelihood_weight,
            "context_stiffness": self.stiffness,
            "context_follows_contrast": self.edge is not None,
            "trees": self.trees,
        }

    def margin(self, stride: int) -> int:
        return self.overlap

    def bytes_per_pixel(self, stride: int, states: int) -> float:
        return 16 * states / stride**2

    def posterior(self, evidence: Evidence, settings: SegmentSettings) -> Floats:
        contrast = contrast_between(evidence.maps.levels[0].means[: self.planes])
        return self.smooth(evidence.logs[0], contrast, evidence.maps.corner, settings)

    def smooth(
        self, logits: Floats, contrast: Floats, corner: tuple[int, int], settings: SegmentSettings
    ) -> Floats:
        """Return the (classes, rows, columns) posterior of the logits, given this contrast."""
        if settings.rule == "closest" or not self.stiffness:
            return softmax(logits)
        edges = self._edges(contrast, len(logits))
        ensemble = potts_ensemble(len(logits), edges, corner, self.trees, settings)
        return apply_rule(ensemble, logits * np.float32(self.likelihood_weight), settings)

    def _edges(self, contrast: Floats, classes: int) -> tuple[Floats, Floats | float]:
        """Return each edge's switch probability and parent weight."""
        stiffness = self.stiffness * np.linspace(1, 0, self.bins)
        switch_probability = (1 / (np.exp(stiffness) + classes - 1)).astype(np.float32)
        if self.edge is None:
            return np.full_like(contrast, switch_probability[0]), 0.5
        edge = np.float32(self.edge)
        bins = (contrast / (contrast + edge) * np.float32(self.bins - 0.01)).astype(np.uint8)
        return switch_probability.take(bins), 1 / np.square(contrast + edge / 16)
