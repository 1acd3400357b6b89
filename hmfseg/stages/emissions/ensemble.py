"""Networks that were trained in different ways, and whose logits are added."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field.softmax import softmax
from hmfseg.nn.perceptron import Perceptron
from hmfseg.records import Record
from hmfseg.stages.emissions.framing import NOWHERE, Framing
from hmfseg.stages.emissions.position import POSITIONS, block_places, with_places
from hmfseg.stages.emissions.pyramid_forward import PyramidForward
from hmfseg.stages.protocols import Emission, FeatureMaps, Features
from hmfseg.windows import Shape


@dataclass(frozen=True, eq=False)
class PerceptronEnsemble(Emission):
    """An emission that adds the logits of several perceptrons on the feature pyramid."""

    members: tuple[Perceptron, ...]  # each reads the finest levels, as many as its inputs cover
    framing: Framing | None = None  # with it, their first inputs are the position
    _forwards: list[PyramidForward] = field(
        default_factory=list, init=False, repr=False
    )  # made once

    tag = "committee"

    @classmethod
    def read(cls, record: Record, features: Features) -> "PerceptronEnsemble":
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

    def renumbered(self, order: Indices) -> "PerceptronEnsemble":
        """Return a copy whose class k is this one's class `order[k]`."""
        members = tuple(member.reordered(order) for member in self.members)
        return PerceptronEnsemble(members, self.framing and self.framing.renumbered(order))

    @property
    def classes(self) -> int:
        return len(self.members[0].biases[-1])

    def log_likelihoods(self, maps: FeatureMaps) -> list[Floats]:
        nowhere = tuple(map(np.full, maps.levels[0].shape, NOWHERE))
        logits, shape = self._logits(maps, nowhere), maps.tile.image_shape
        if self.framing and maps.tile.padded.shape == shape and self.framing.admits(shape):
            trust = self.framing.trust(softmax(logits))
            logits += np.float32(trust) * (self._logits(maps, block_places(maps)) - logits)
        return [logits]

    def _logits(self, maps: FeatureMaps, places: tuple[Floats, ...]) -> Floats:
        levels = with_places(maps.levels, places) if self.framing else maps.levels
        if not self._forwards:
            widths = [len(level.features) for level in levels]
            self._forwards[:] = [
                PyramidForward.of(each, widths, exact=False) for each in self.members
            ]
        logits = np.zeros((self.classes, *levels[0].shape), np.float32)
        for forward in tuple(self._forwards):
            forward.add_logits(levels, logits)
        return logits
