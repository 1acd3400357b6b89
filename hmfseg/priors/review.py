"""Weighing what the trees say of a block against its own evidence and the classes around it.

Potts transitions treat all classes alike. A small network can learn that a road may be thin and a
lake may not, and which classes are found together.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.emissions.perceptron import Perceptron
from hmfseg.features.pyramid import halved
from hmfseg.features.relative import CELL, mean_around
from hmfseg.features.stretching import stretched
from hmfseg.field.softmax import tempered
from hmfseg.priors.edges import FLOOR
from hmfseg.records import Record

OPINIONS = 4  # inputs for each class
NEAR = 16  # pixels in a cell of the near surroundings; the far ones are 3 x 3 of `CELL`


@dataclass(frozen=True, eq=False)
class Review:
    perceptron: Perceptron  # from `opinions`, to what it adds to the last of them

    @classmethod
    def read(cls, record: Record, classes: int) -> Self:
        record.expect(near=NEAR)
        return cls(Perceptron.read(record.part("perceptron"), OPINIONS * classes, classes))

    def record(self) -> dict[str, object]:
        return {"near": NEAR, "perceptron": self.perceptron.record()}

    def renumbered(self, order: Indices) -> "Review":
        inputs = np.arange(OPINIONS)[:, None] * len(order) + order
        return Review(self.perceptron.reordered(order, inputs.ravel()))

    def logits(self, logits: Floats, posterior: Floats, block: int) -> Floats:
        """All three are (classes, rows, columns)."""
        inputs = opinions(logits, posterior, block).reshape(OPINIONS * len(logits), -1)
        found = self.perceptron.packed.outputs(inputs, len(logits))
        found += inputs[-len(logits) :]
        return found.reshape(logits.shape)


def opinions(logits: Floats, posterior: Floats, block: int) -> Floats:
    """(OPINIONS, classes, rows, columns).

    They are the roots of the classes' shares near and far, the block's own log probabilities, and
    the mean of those and the trees'.
    """
    out = np.empty((OPINIONS, *logits.shape), np.float32)
    shares, shape, size = tempered(logits, least=FLOOR**2), logits.shape[1:], block
    np.log(shares, out=out[2])
    np.log(np.maximum(posterior, np.float32(FLOOR**2), out=out[3]), out=out[3])
    out[3] += out[2]
    out[3] *= np.float32(0.5)
    for part, cell in zip(out, (NEAR, CELL), strict=False):
        while size < cell:
            rows, columns = shares.shape[1:]
            shares, size = halved(shares, (rows, columns))[..., : (columns + 1) // 2], 2 * size
            shares = np.ascontiguousarray(shares)
        cells = mean_around(shares) if cell == CELL else shares
        part[:] = stretched(np.sqrt(cells), size // block, shape)
    return out
