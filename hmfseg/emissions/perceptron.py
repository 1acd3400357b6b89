"""A multilayer perceptron with ReLU units, and its training by Adam."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.jit import kernel
from hmfseg.records import Record


@dataclass(frozen=True, slots=True, eq=False)
class Perceptron:
    weights: tuple[Floats, ...]  # each (inputs, outputs) float32
    biases: tuple[Floats, ...]

    @classmethod
    def read(cls, record: Record, inputs: int, outputs: int | None = None) -> "Perceptron":
        weights = record.each("weights", Record.array, np.float32, (None, None))
        biases = record.each("biases", Record.array, np.float32, (None,))
        sizes = [inputs, *map(len, biases)]
        fits = [each.shape for each in weights] == list(pairwise(sizes))
        fits = fits and len(sizes) > 2 and outputs in (None, sizes[-1])
        record.require(fits, "weights", "have the wrong shape")
        return cls(weights, biases)

    def record(self) -> dict[str, Any]:
        return {"weights": self.weights, "biases": self.biases}

    def logits(self, inputs: Floats, first_layer: int = 0) -> Floats:
        """(outputs, samples), from the (samples, inputs) of `first_layer`."""
        return self.layers(inputs, first_layer)[-1]

    def layers(self, inputs: Floats, first_layer: int = 0) -> list[Floats]:
        """The inputs, the units of each hidden layer, and the logits."""
        layers = [inputs]
        for layer in range(first_layer, len(self.weights) - 1):
            layers.append(layers[-1] @ self.weights[layer])
            _rectify(layers[-1], self.biases[layer])
        # Outputs come first, since NumPy is slow along a short last axis.
        logits = self.weights[-1].T @ layers[-1].T
        logits += self.biases[-1][:, None]
        return [*layers, logits]

    def reordered(self, outputs: Indices, inputs: Indices | slice = slice(None)) -> "Perceptron":
        """A copy with its outputs, and perhaps its inputs, in another order."""
        first, *middle, last = self.weights
        weights = first[inputs], *middle, last.take(outputs, axis=1)
        return Perceptron(weights, (*self.biases[:-1], self.biases[-1][outputs]))


def softmax(logits: Floats) -> Floats:
    """Over the first axis, in place. No class falls near float32's slow subnormals."""
    logits -= logits.max(axis=0)
    np.exp(np.maximum(logits, -30, out=logits), out=logits)
    logits /= logits.sum(axis=0)
    return logits


class Learner:
    """Fits class shares by cross-entropy. `step` takes (inputs - centre) * scale."""

    def __init__(self, sample: Floats, sizes: tuple[int, ...], random: np.random.Generator) -> None:
        self.centre = sample.mean(axis=0)
        self.scale = 1 / np.maximum(sample.std(axis=0), np.float32(0.05))
        layers = list(pairwise((sample.shape[1], *sizes)))
        count = sum((inputs + 1) * outputs for inputs, outputs in layers)
        self.values, self.gradient, self.momentum, self.power = np.zeros((4, count), np.float32)
        self.network, self.slopes = _views(self.values, layers), _views(self.gradient, layers)
        for weights in self.network.weights:
            weights[:] = random.normal(0, len(weights) ** -0.5, weights.shape)
        self.steps = 0

    def resume(self, earlier: "Learner") -> None:
        """Go on from the weights of a learner of the same sizes."""
        self.centre, self.scale, self.values[:] = earlier.centre, earlier.scale, earlier.values

    def step(self, inputs: Floats, shares: Floats, rate: float, decay: float) -> None:
        """One update towards the (samples, classes) `shares`."""
        weights = self.network.weights
        *layers, logits = self.network.layers(inputs)
        error = np.ascontiguousarray(softmax(logits).T - shares)
        error.sum(axis=0, out=self.slopes.biases[-1])
        for layer in range(len(weights) - 1, -1, -1):
            np.matmul(layers[layer].T, error, out=self.slopes.weights[layer])
            if layer:
                error = error @ weights[layer].T
                _gate(error, layers[layer], self.slopes.biases[layer - 1])
        self.steps += 1
        unbiased = (1 - 0.99**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        _adam(
            self.values, self.gradient, self.momentum, self.power, rate * unbiased, 1 - rate * decay
        )

    def result(self, bias: Floats, width: int | None = None) -> Perceptron:
        """A copy that takes the first `width` raw inputs, and adds `bias` to its logits."""
        weights = [matrix.copy() for matrix in self.network.weights]
        biases = [vector.copy() for vector in self.network.biases]
        weights[0] = weights[0][:width] * self.scale[:width, None]
        biases[0] -= self.centre[:width] @ weights[0]
        biases[-1] += bias
        return Perceptron(tuple(weights), tuple(biases))


def _views(flat: Floats, layers: list[tuple[int, int]]) -> Perceptron:
    ends = np.cumsum([(inputs + 1) * outputs for inputs, outputs in layers])
    parts = [
        part.reshape(-1, outputs)
        for part, (_, outputs) in zip(np.split(flat, ends[:-1]), layers, strict=True)
    ]
    return Perceptron(tuple(part[:-1] for part in parts), tuple(part[-1] for part in parts))


@kernel
def _rectify(units: Floats, bias: Floats) -> None:
    for n in range(len(units)):
        for u in range(len(bias)):
            units[n, u] = max(units[n, u] + bias[u], np.float32(0))


@kernel
def _gate(error: Floats, units: Floats, bias_slope: Floats) -> None:
    """Pass errors back through the ReLU, in place, and sum them for the bias."""
    for u in range(len(bias_slope)):
        bias_slope[u] = 0
    for n in range(len(units)):
        for u in range(len(bias_slope)):
            passed = error[n, u] * np.float32(units[n, u] > 0)
            error[n, u] = passed
            bias_slope[u] += passed


@kernel
def _adam(
    values: Floats, gradient: Floats, momentum: Floats, power: Floats, rate: float, keep: float
) -> None:
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""
    tiny = np.float32(1e-12)  # keeps a dead unit's numbers from decaying into subnormals
    for i in range(len(values)):
        slope = gradient[i] + tiny
        momentum[i] = np.float32(0.9) * momentum[i] + np.float32(0.1) * slope
        power[i] = np.float32(0.99) * power[i] + np.float32(0.01) * slope * slope
        move = momentum[i] / (np.sqrt(power[i]) + np.float32(1e-6))
        values[i] = values[i] * np.float32(keep) - np.float32(rate) * move
