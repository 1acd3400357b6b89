"""The emission of format 1: one perceptron on the feature pyramid, computed in floats."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.nn.perceptron import Perceptron
from hmfseg.records import Record
from hmfseg.stages.emissions.position import POSITIONS, block_places, with_places
from hmfseg.stages.emissions.pyramid_forward import PyramidForward
from hmfseg.stages.features.pyramid import Level
from hmfseg.stages.protocols import Emission, FeatureMaps, Features


@dataclass(frozen=True, eq=False)
class PyramidNetwork(Emission):
    """An emission whose inputs are perhaps the position, then each level's features."""

    perceptron: Perceptron
    uses_position: bool
    _forwards: list[PyramidForward] = field(
        default_factory=list, init=False, repr=False
    )  # made once

    tag = "network"

    @classmethod
    def read(cls, record: Record, features: Features) -> "PyramidNetwork":
        position = record.flag("uses_position")
        inputs = POSITIONS * position + sum(features.widths)
        perceptron = Perceptron.read(record.part("perceptron"), inputs)
        record.require(features.planes, "perceptron", "does not fit the features")
        return cls(perceptron, position)

    def record(self) -> dict[str, Any]:
        return {"uses_position": self.uses_position, "perceptron": self.perceptron.record()}

    def describe(self) -> dict[str, Any]:
        return {"emission": "network", "position": self.uses_position}

    @property
    def classes(self) -> int:
        return len(self.perceptron.biases[-1])

    def log_likelihoods(self, maps: FeatureMaps) -> list[Floats]:
        return [self.logits(maps.levels, block_places(maps))]

    def logits(self, levels: Sequence[Level], places: tuple[Floats, ...]) -> Floats:
        """Return the (classes, rows, columns) logits of blocks that lie at `places`."""
        levels = with_places(levels, places) if self.uses_position else levels
        widths = [len(level.features) for level in levels]
        out = np.zeros((self.classes, *levels[0].shape), np.float32)
        if not self._forwards:  # in floats, so that files of format 1 keep their labels
            self._forwards.append(PyramidForward.of(self.perceptron, widths, exact=True))
        self._forwards[0].add_logits(levels, out)
        return out
