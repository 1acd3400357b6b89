"""Networks that were trained in different ways, and whose logits are added."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.emissions.framing import NOWHERE, Framing
from hmfseg.emissions.network import POSITIONS, PyramidNetwork, block_places
from hmfseg.emissions.perceptron import Perceptron, softmax
from hmfseg.records import Record
from hmfseg.stages import Emission, FeatureMaps, Features
from hmfseg.windows import Shape


@dataclass(frozen=True, eq=False)
class Committee(Emission):
    members: tuple[Perceptron, ...]  # each reads the finest levels, as many as its inputs cover
    framing: Framing | None = None  # with it, their first inputs are the position

    tag = "committee"

    @classmethod
    def read(cls, record: Record, features: Features) -> "Committee":
        widths = list(accumulate(features.widths, initial=POSITIONS * record.has("framing")))

        def member(items: Record, index: int) -> Perceptron:
            inputs = len(items.part(index).part("weights").array(0, np.float32, (None, None)))
            items.require(inputs in widths[2:], index, "does not fit the features")
            return Perceptron.read(items.part(index), inputs)

        members = record.each("members", member)
        classes = {len(each.biases[-1]) for each in members}
        record.require(features.planes and len(classes) == 1, "members", "do not fit together")
        framing = Framing.read(record.part("framing"), *classes) if record.has("framing") else None
        return cls(members, framing)

    def record(self) -> dict[str, Any]:
        members = [member.record() for member in self.members]
        return {"members": members, "framing": self.framing and self.framing.record()}

    def describe(self) -> dict[str, Any]:
        return {
            "emission": "network",
            "networks": len(self.members),
            "position": bool(self.framing),
        }

    def needs_whole(self, shape: Shape) -> bool:
        return self.framing is not None and self.framing.admits(shape)

    def renumbered(self, order: Indices) -> "Committee":
        members = tuple(member.reordered(order) for member in self.members)
        return Committee(members, self.framing and self.framing.renumbered(order))

    @property
    def classes(self) -> int:
        return len(self.members[0].biases[-1])

    @property
    def owners(self) -> Indices:
        return np.arange(self.classes)

    def log_likelihoods(self, maps: FeatureMaps) -> list[Floats]:
        nowhere = tuple(map(np.full, maps.levels[0].shape, NOWHERE))
        logits, shape = self._logits(maps, nowhere), maps.tile.image_shape
        if self.framing and maps.tile.padded.shape == shape and self.framing.admits(shape):
            trust = self.framing.trust(softmax(logits.copy()))
            logits += np.float32(trust) * (self._logits(maps, block_places(maps)) - logits)
        return [logits]

    def _logits(self, maps: FeatureMaps, places: tuple[Floats, ...]) -> Floats:
        placed = self.framing is not None
        widths = list(accumulate(maps.features.widths, initial=POSITIONS * placed))
        first, *others = (
            PyramidNetwork(each, placed).logits(
                maps.levels[: widths.index(len(each.weights[0]))], places
            )
            for each in self.members
        )
        return sum(others, first)
