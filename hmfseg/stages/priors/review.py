"""Weighing what the trees say of a block against its own evidence and the classes around it.

Potts transitions treat all classes alike. A small network can learn that a road may be thin and a
lake may not, and which classes are found together.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hmfseg._kernels import kernel
from hmfseg._kernels.simd import LANES, load, load_some, log, maximum, splat, store, store_some
from hmfseg._kernels.simd.sizes import STRIP
from hmfseg.arrays import Floats, Indices
from hmfseg.field.softmax import softmax
from hmfseg.nn.perceptron import Perceptron
from hmfseg.nn.quantised import PackedLayers, finish_strip
from hmfseg.records import Record
from hmfseg.stages.features.pyramid import halved
from hmfseg.stages.features.relative import CELL, mean_around
from hmfseg.stages.features.stretching import blend, rows_around, stretched, widened
from hmfseg.stages.priors.edges import FLOOR

INPUTS_PER_CLASS = 4  # inputs for each class
NEAR = 16  # pixels in a cell of the near surroundings; the far ones are 3 x 3 of `CELL`
_LEAST = FLOOR**2  # of a probability


@dataclass(frozen=True, eq=False)
class Review:
    """A small network that corrects the trees' posterior, from the classes around a block."""

    perceptron: Perceptron  # from `review_inputs`, to what it adds to the last of them

    @classmethod
    def read(cls, record: Record, classes: int) -> Self:
        record.expect(near=NEAR)
        return cls(Perceptron.read(record.part("perceptron"), INPUTS_PER_CLASS * classes, classes))

    def record(self) -> dict[str, object]:
        return {"near": NEAR, "perceptron": self.perceptron.record()}

    def renumbered(self, order: Indices) -> "Review":
        """Return a copy whose class k is this one's class `order[k]`."""
        inputs = np.arange(INPUTS_PER_CLASS)[:, None] * len(order) + order
        return Review(self.perceptron.reordered(order, inputs.ravel()))

    def logits(self, logits: Floats, posterior: Floats, block: int) -> Floats:
        """Return the corrected logits. All three arrays are (classes, rows, columns)."""
        shares, network = softmax(logits, floor=_LEAST), self.perceptron.packed
        near, far = (
            (widened(roots, factor, logits.shape[2]), factor)
            for roots, factor in _pooled(shares, block)
        )
        _review(network, (near, far), np.ascontiguousarray(posterior), network.workspace(), shares)
        return shares


def review_inputs(logits: Floats, posterior: Floats, block: int) -> Floats:
    """Return the network's inputs, as (INPUTS_PER_CLASS, classes, rows, columns).

    They are the roots of the classes' shares near and far, the block's own log probabilities, and
    the mean of those and the trees'.
    """
    out = np.empty((INPUTS_PER_CLASS, *logits.shape), np.float32)
    shares = softmax(logits, floor=_LEAST)
    for part, (roots, factor) in zip(out, _pooled(shares, block), strict=False):
        part[:] = stretched(roots, factor, logits.shape[1:])
    np.log(shares, out=out[2])
    np.log(np.maximum(posterior, np.float32(_LEAST), out=out[3]), out=out[3])
    out[3] += out[2]
    out[3] *= np.float32(0.5)
    return out


def _pooled(shares: Floats, block: int) -> Iterator[tuple[Floats, int]]:
    """Yield the roots of the shares near and then far, each with the blocks in a cell's side."""
    shape, size = (shares.shape[1], shares.shape[2]), block
    for cell in NEAR, CELL:
        while size < cell:
            shares, size = halved(shares, shape), 2 * size
            shape = (shape[0] + 1) // 2, (shape[1] + 1) // 2
        cells = shares[..., : shape[1]]
        yield np.sqrt(mean_around(cells) if cell == CELL else cells), size // block


@kernel
def _review(
    network: PackedLayers, pooled: Any, posterior: Floats, workspace: Floats, shares: Floats
) -> None:
    """Replace the blocks' own `shares` with their reviewed logits."""
    (classes, rows, columns), ((near, near_factor), (far, far_factor)) = shares.shape, pooled
    size = classes * STRIP
    for r in range(rows):
        near_rows, far_rows = rows_around(near, r, near_factor), rows_around(far, r, far_factor)
        for start in range(0, columns, STRIP):
            vectors = range(start, min(start + STRIP, columns), LANES)
            for c in vectors:
                for k in range(classes):
                    at, to = (k * rows + r) * columns + c, k * STRIP + c - start
                    own = maximum(load_some(shares, at, columns - c), splat(_LEAST))
                    trees = maximum(load_some(posterior, at, columns - c), splat(_LEAST))
                    store(workspace, to, blend(near, near_rows, k, c))
                    store(workspace, size + to, blend(far, far_rows, k, c))
                    store(workspace, 2 * size + to, log(own))
                    mean = log(own * trees) * splat(0.5)
                    store(workspace, 3 * size + to, mean)
                    store_some(shares, at, mean, columns - c)
            found = finish_strip(network, 0, workspace, 0) - start
            for c in vectors:
                for k in range(classes):
                    at = (k * rows + r) * columns + c
                    value = load_some(shares, at, columns - c) + load(
                        workspace, found + k * STRIP + c
                    )
                    store_some(shares, at, value, columns - c)
