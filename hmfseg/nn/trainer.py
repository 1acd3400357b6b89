"""Fitting a perceptron to class shares, by cross-entropy, with Adam or Muon."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hmfseg._kernels import kernel
from hmfseg._kernels.simd import padded
from hmfseg.arrays import Floats, Indices
from hmfseg.nn.optimiser import adam, muon, unbiased
from hmfseg.nn.perceptron import Perceptron, add_product, forward, layer_of

_WARM_UP = 20  # steps over which the rate rises
_MUON_BATCHES = 4  # for each step of Muon, which costs as much as one of them
_RUN = 16  # rows that are picked together, since memory is slow to serve scattered ones


class Samples(NamedTuple):
    """Training inputs, with soft targets."""

    inputs: Floats  # (samples, inputs) float32
    shares: Floats  # (samples, classes) float32: the target

    @classmethod
    def shuffled(cls, parts: Sequence["Samples"], random: np.random.Generator) -> "Samples":
        """Join several sets of samples, in a random order."""
        ends = np.cumsum([len(part.inputs) for part in parts])
        out = cls(*(np.empty((ends[-1], each.shape[1]), np.float32) for each in parts[0]))
        for part, places in zip(parts, np.split(random.permutation(ends[-1]), ends), strict=False):
            out.inputs[places], out.shares[places] = part
        return out


class Variants(NamedTuple):
    """Augmentations of the inputs: a sample is scaled and shifted by one random row."""

    factors: Floats  # (variants, inputs) float32
    terms: Floats

    @classmethod
    def none(cls, inputs: int) -> "Variants":
        """Return the one variant that changes nothing."""
        return cls(np.ones((1, inputs), np.float32), np.zeros((1, inputs), np.float32))

    def apply(self, inputs: Floats, random: np.random.Generator) -> Floats:
        """Return the inputs, each under a random variant."""
        which = random.integers(len(self.factors), size=len(inputs))
        return inputs * self.factors[which] + self.terms[which]


@dataclass(frozen=True, slots=True)
class Schedule:
    """The length of a training run, and its optimiser's settings."""

    samples: int  # seen in all
    learning_rate: float  # at the start; it falls to 0
    weight_decay: float  # of the weights, for each unit of rate
    batch: int = 256
    muon: bool = False  # for the hidden layers: it needs fewer samples, but many labels

    @property
    def steps(self) -> int:
        return max(self.samples // self.batch, 1)


def layer_sizes(hidden: tuple[int, ...], classes: int) -> tuple[int, ...]:
    """Return the layers' sizes, with hidden layers widened for many classes."""
    return (*(max(size, min(classes, 64)) for size in hidden), classes)


class Trainer:
    """A perceptron in training, with its optimiser's state.

    The network takes (inputs - centre) * scale, which gives `sample` unit spread.
    With `corrects`, the last inputs are logits of the classes, and it learns what to add to them.
    """

    def __init__(
        self,
        sample: Floats,
        sizes: tuple[int, ...],
        random: np.random.Generator,
        corrects: bool = False,
    ) -> None:
        self.centre = sample.mean(axis=0)
        self.scale = 1 / np.maximum(sample.std(axis=0), np.float32(0.05))
        self.classes, self.corrects = sizes[-1], corrects
        self.sizes = np.array([sample.shape[1], *map(padded, sizes)])
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))
        self.state = np.zeros((4, count), np.float32)  # values, gradient and Adam's two moments
        for layer in self._layers():
            layer[:-1] = random.normal(0, len(layer) ** -0.5, layer[:-1].shape)
        if corrects:
            layer[:] = 0

    def _layers(self, part: int = 0) -> list[Floats]:
        return [layer_of(self.state[part], self.sizes, n) for n in range(len(self.sizes) - 1)]

    def standardising(self, variants: Variants | None = None) -> Variants:
        """Follow each variant with the network's scaling, as `train` needs."""
        factors, terms = variants or Variants.none(len(self.scale))
        return Variants(factors * self.scale, (terms - self.centre) * self.scale)

    def train(
        self,
        pool: Samples,
        variants: Variants,
        schedule: Schedule,
        random: np.random.Generator,
        steps: range | None = None,
    ) -> None:
        """Take all the steps of a schedule, or some of them, each on rows of a shuffled pool."""
        done = np.array(range(schedule.steps) if steps is None else steps) + 1
        if done[0] == 1:
            self.state[1:] = 0
        rates = schedule.learning_rate * np.minimum(
            done / _WARM_UP, 1 - (done - 1) / schedule.steps
        )
        picks = np.array(
            [
                _in_runs(len(each), len(done), schedule.batch, random)
                for each in (pool[0], variants[0])
            ]
        )
        step_sizes = np.column_stack([unbiased(rates, done), 1 - rates * schedule.weight_decay])
        hidden = [*zip(*map(self._layers, range(3)), strict=True)][:-1] if schedule.muon else []
        first = sum(each[0].size for each in hidden)
        stride = _MUON_BATCHES if hidden else len(done)
        for some in (slice(start, start + stride) for start in range(0, len(done), stride)):
            batches = picks[:, some].copy(), step_sizes[some]
            _train(self.state, self.sizes, pool, variants, *batches, self.corrects, first)
            rate = float(rates[some].sum())
            for values, gradient, momentum in hidden:
                muon(values, gradient, momentum, rate, 1 - rate * schedule.weight_decay)

    def result(self, width: int | None = None) -> Perceptron:
        """Return a perceptron that takes raw inputs, and reads only the first `width`."""
        layers = self._layers()
        layers[-1] = layers[-1][:, : self.classes]
        weights, biases = ([each[part].copy() for each in layers] for part in (slice(-1), -1))
        weights[0] *= self.scale[:, None]
        weights[0][width or len(self.scale) :] = 0
        biases[0] -= self.centre @ weights[0]
        return Perceptron(tuple(weights), tuple(biases))


def _in_runs(rows: int, steps: int, batch: int, random: np.random.Generator) -> Indices:
    starts = random.integers(rows, size=(steps, batch // _RUN, 1))
    return ((starts + np.arange(_RUN)) % rows).reshape(steps, batch)


@kernel
def _train(
    state: Floats,
    sizes: Indices,
    pool: Samples,
    variants: Variants,
    picks: Indices,
    step_sizes: Floats,
    corrects: bool,
    first: int,
) -> None:
    """Take a step on each batch of `picks`.

    Adam moves the values from `first` on. The gradient of the others only adds up.
    """
    batch, layers = picks.shape[2], len(sizes) - 1
    units = [np.zeros((batch, size), np.float32) for size in sizes]
    errors = [np.zeros((batch, size), np.float32) for size in sizes]
    for step in range(len(step_sizes)):
        for n in range(batch):
            row, seen = pool.inputs[picks[0, step, n]], units[0][n]
            factors, terms = variants.factors[picks[1, step, n]], variants.terms[picks[1, step, n]]
            for f in range(len(seen)):
                seen[f] = row[f] * factors[f] + terms[f]
        forward(state[0], sizes, units)
        _cross_entropy_slope(units[-1], pool, picks[0, step], corrects, errors[-1])
        for layer in range(layers - 1, -1, -1):
            error, slope = errors[layer + 1], layer_of(state[1], sizes, layer)
            add_product(slope[:-1], units[layer].T, error, -np.inf)
            for n in range(batch):
                for u in range(error.shape[1]):
                    slope[-1, u] += error[n, u]
            if layer:
                _pass_back(error, layer_of(state[0], sizes, layer), units[layer], errors[layer])
        moved = state[0, first:], state[1, first:], state[2, first:], state[3, first:]
        adam(*moved, step_sizes[step, 0], step_sizes[step, 1])


@kernel
def _cross_entropy_slope(
    logits: Floats, pool: Samples, picks: Indices, corrects: bool, out: Floats
) -> None:
    classes = pool.shares.shape[1]
    for n in range(len(picks)):
        peak, total = np.float32(-np.inf), np.float32(0)
        for k in range(classes):
            if corrects:
                logits[n, k] += pool.inputs[picks[n], k - classes]
            peak = max(peak, logits[n, k])
        for k in range(classes):
            out[n, k] = np.exp(max(logits[n, k] - peak, np.float32(-20)))
            total += out[n, k]
        for k in range(classes):
            out[n, k] = out[n, k] / total - pool.shares[picks[n], k]


@kernel
def _pass_back(error: Floats, layer: Floats, units: Floats, out: Floats) -> None:
    """Backpropagate through a layer's weights, and the ReLU of the units that feed it."""
    turned = np.empty((layer.shape[1], len(layer) - 1), np.float32)
    for i in range(len(turned)):
        for j in range(turned.shape[1]):
            turned[i, j] = layer[j, i]
    flat, active = out.reshape(-1), units.reshape(-1)
    for i in range(len(flat)):
        flat[i] = 0
    add_product(out, error, turned, -np.inf)
    for i in range(len(flat)):
        flat[i] *= np.float32(active[i] > 0)
