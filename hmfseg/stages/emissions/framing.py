"""How high up in an image each class tends to lie, for images framed as those of training were."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.records import LARGE, Record
from hmfseg.windows import Shape

MOST_PIXELS = 2**22  # of an image that is judged whole
NOWHERE = 0.5, 2.0  # a row and a column, as fractions, that tell a network to ignore position


@dataclass(frozen=True, slots=True, eq=False)
class Framing:
    """A prior on the classes' heights in an image, which says how far to trust position."""

    ratios: Floats  # (classes, bands of rows): p(class | band) / p(class)
    shapes: Floats  # (2, 2): the least and the most of an image's area, then of rows / columns
    usual_gain: float  # nats a pixel by which `ratios` explain a training image's classes

    @classmethod
    def read(cls, record: Record, classes: int) -> "Framing":
        return cls(
            record.array("ratios", np.float32, (classes, None), 1e-6),
            record.array("shapes", np.float64, (2, 2), 0, MOST_PIXELS),
            record.number("usual_gain", 1e-6, LARGE),
        )

    def record(self) -> dict[str, Any]:
        return {"ratios": self.ratios, "shapes": self.shapes, "usual_gain": self.usual_gain}

    def renumbered(self, order: Indices) -> "Framing":
        """Return a copy whose class k is this one's class `order[k]`."""
        return replace(self, ratios=self.ratios[order])

    def admits(self, shape: Shape) -> bool:
        """Say whether an image has an area and an aspect ratio like those of training."""
        sizes = np.array([shape[0] * shape[1], shape[0] / shape[1]])
        return bool(np.all((self.shapes[:, 0] <= sizes) & (sizes <= self.shapes[:, 1])))

    def trust(self, probabilities: Floats) -> float:
        """Rate from 0 to 1 how far a whole image's classes lie where those of training did.

        The (classes, rows, columns) probabilities must owe nothing to position.
        """
        rows, bands = (
            (np.arange(n) + 0.5) / n for n in (probabilities.shape[1], len(self.ratios.T))
        )
        ratios = np.array([np.interp(rows, bands, each) for each in self.ratios], np.float32)
        gain = np.log(np.einsum("krc,kr->rc", probabilities, ratios)).mean()
        return float(np.clip(3 * gain / self.usual_gain, 0, 1))
