"""A multilayer perceptron with ReLU units."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from hmfseg._kernels import kernel
from hmfseg._kernels.simd import LANES, TILE_ROWS, add_to_rows, load, store
from hmfseg.arrays import Floats, Indices
from hmfseg.nn.quantised import PackedLayers
from hmfseg.records import Record

_CHUNK = 64  # samples that go through all layers together, so that their units stay in cache


@dataclass(frozen=True, eq=False)
class Perceptron:
    weights: tuple[Floats, ...]  # each (inputs, outputs) float32; hidden layers are whole vectors
    biases: tuple[Floats, ...]

    @classmethod
    def read(cls, record: Record, inputs: int, outputs: int | None = None) -> "Perceptron":
        weights = record.each("weights", Record.array, np.float32, (None, None))
        biases = record.each("biases", Record.array, np.float32, (None,))
        sizes = [inputs, *map(len, biases)]
        fits = [each.shape for each in weights] == list(pairwise(sizes))
        fits = fits and len(sizes) > 2 and outputs in (None, sizes[-1])
        fits = fits and not any(size % LANES for size in sizes[1:-1])
        record.require(fits, "weights", "have the wrong shape")
        return cls(tuple(map(np.ascontiguousarray, weights)), biases)

    def record(self) -> dict[str, Any]:
        return {"weights": self.weights, "biases": self.biases}

    @cached_property
    def _flat(self) -> tuple[Floats, Indices]:
        layers = [np.vstack(pair) for pair in zip(self.weights, self.biases, strict=True)]
        layers[-1] = np.pad(layers[-1], [(0, 0), (0, -len(self.biases[-1]) % LANES)])
        sizes = np.array([len(self.weights[0]), *(each.shape[1] for each in layers)])
        return np.concatenate([each.ravel() for each in layers]), sizes

    @cached_property
    def packed(self) -> PackedLayers:
        return PackedLayers.of(self.weights, self.biases, exact=False)

    def logits(self, inputs: Floats) -> Floats:
        """(outputs, samples), from float32 (samples, inputs).

        Outputs come first, since NumPy is slow along a short last axis.
        """
        out = np.empty((len(self.biases[-1]), len(inputs)), np.float32)
        _forward(*self._flat, inputs, out)
        return out

    def reordered(self, outputs: Indices, inputs: Indices | slice = slice(None)) -> "Perceptron":
        """A copy with its outputs, and perhaps its inputs, in another order."""
        first, *middle, last = self.weights
        weights = first[inputs], *middle, last.take(outputs, axis=1)
        return Perceptron(weights, (*self.biases[:-1], self.biases[-1][outputs]))

    def scaled(self, factor: float, bias: Floats | float = 0) -> "Perceptron":
        """A copy whose logits are these times `factor`, plus `bias`."""
        weights, biases = self.weights[-1] * factor, self.biases[-1] * factor + bias
        return Perceptron(
            (*self.weights[:-1], weights.astype("f")), (*self.biases[:-1], biases.astype("f"))
        )


@kernel
def add_product(out: Floats, left: Floats, right: Floats, floor: float) -> None:
    """out = max(out + left @ right, floor). At a perceptron's sizes, this is faster than BLAS."""
    for top in range(0, len(out), TILE_ROWS):
        add_to_rows(out, left, right, top, floor)


@kernel
def layer_of(values: Floats, sizes: Indices, layer: int) -> Floats:
    """A layer's weights, with its bias as one more row, among those of all layers."""
    start = 0
    for earlier in range(layer):
        start += (sizes[earlier] + 1) * sizes[earlier + 1]
    rows, columns = sizes[layer] + 1, sizes[layer + 1]
    return values[start : start + rows * columns].reshape(rows, columns)


@kernel
def through_layer(inputs: Floats, layer: Floats, is_last: bool, out: Floats) -> None:
    units = out.shape[1]
    for n in range(len(out)):
        for u in range(0, units, LANES):
            store(out, n * units + u, load(layer, layer.size - units + u))
    add_product(out, inputs, layer[:-1], -np.inf if is_last else 0.0)


@kernel
def _forward(values: Floats, sizes: Indices, inputs: Floats, out: Floats) -> None:
    workspace, last = np.empty((2, _CHUNK * sizes[1:].max()), np.float32), len(sizes) - 2
    for start in range(0, len(inputs), _CHUNK):
        count = min(_CHUNK, len(inputs) - start)
        units = workspace[0, : count * sizes[1]].reshape(count, -1)
        some = inputs[start : start + count]
        through_layer(some, layer_of(values, sizes, 0), last == 0, units)
        for layer in range(1, last + 1):
            before, units = (
                units,
                workspace[layer % 2, : count * sizes[layer + 1]].reshape(count, -1),
            )
            through_layer(before, layer_of(values, sizes, layer), layer == last, units)
        for k in range(len(out)):
            for n in range(count):
                out[k, start + n] = units[n, k]
