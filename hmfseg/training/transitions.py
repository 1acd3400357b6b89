"""Learning where the field should expect a border, by expectation maximisation (EM).

The E step counts how often each edge lies in a tree, and how often its two blocks then differ. The
M step fits a small network to those rates. Labelled blocks are clamped to their class, so on whole
masks the first E step counts the masks' own borders, and one step is enough.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field.potts import GROUP, PottsEnsemble
from hmfseg.nn.perceptron import Perceptron
from hmfseg.nn.trainer import Samples, Schedule, Trainer
from hmfseg.settings import SegmentSettings
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.priors.edges import EDGE_INPUTS, FROM_CLASSES, edge_inputs
from hmfseg.stages.protocols import Evidence
from hmfseg.training.crops import GAP

E_STEP = SegmentSettings(trees=GROUP)  # one group of trees costs no more than one tree
_STEPS = 3  # of EM, where some blocks have no label
_EDGES = 40_000  # that each M step learns from
_SCHEDULE = Schedule(samples=60_000, learning_rate=0.03, weight_decay=0.01)
_HIDDEN = 16
_FIRST_PROBABILITY = 0.05  # of a border at any edge, from which EM starts
_RULED_OUT = -30  # the log likelihood of a labelled block in any other class


def fit_borders(
    evidence: Sequence[Evidence],
    labels: Sequence[Indices],
    dense: bool,
    random: np.random.Generator,
    effort: float = 1.0,
) -> Perceptron:
    """Fit `BorderPrior.borders` to some crops, from any emission's evidence and their labels.

    The labels are those of the pixels. They are `dense` if they show the borders, as masks do.
    `effort` is the share of the usual work to do.
    """
    inputs = [edge_inputs(each.maps, each.logs[0]) for each in evidence]
    if not dense:  # they would only teach the field to agree with the emission
        for each in inputs:
            each[FROM_CLASSES] = 0

    def expect(network: Perceptron) -> Floats:
        prior, counts = BorderPrior(network, 1.0), []
        for crop, pixel_labels, edges in zip(evidence, labels, inputs, strict=True):
            logits, known = crop.logs[0], block_labels(pixel_labels, crop.maps.features.stride)
            field = prior.field(prior.edges(edges, len(logits)), crop.maps, len(logits), E_STEP)
            counts.append((edge_counts(field, logits, known) * (known != GAP)).reshape(2, -1))
        return np.hstack(counts)

    pool = np.hstack([each.reshape(EDGE_INPUTS, -1) for each in inputs]).T
    return expectation_maximisation(pool, expect, dense, random, effort)


def expectation_maximisation(
    inputs: Floats,
    expect: Callable[[Perceptron], Floats],
    dense: bool,
    random: np.random.Generator,
    effort: float = 1.0,
) -> Perceptron:
    """Fit a network from the (edges, inputs) of edges to the logits of no border and of a border.

    `expect` is the E step. It returns the (2, edges) `edge_counts` under a given network.
    """
    trainer = Trainer(inputs[:: len(inputs) // 4000 | 1], (_HIDDEN, 2), random)
    schedule = replace(_SCHEDULE, samples=int(effort * _SCHEDULE.samples))
    network, edges = constant_borders(inputs.shape[1]), int(effort * _EDGES)
    for _ in range(1 if dense else max(round(effort * _STEPS), 1)):
        used, differ = expect(network)
        if not used.any():
            break
        picks = random.choice(len(used), edges, p=used.astype(float) / used.sum(dtype=float))
        border = np.clip(differ[picks] / used[picks], 1e-4, 1)
        pool = Samples(np.ascontiguousarray(inputs[picks]), np.column_stack([1 - border, border]))
        trainer.train(pool, trainer.standardising(), schedule, random)
        network = trainer.result()
        network.weights[0][~inputs.any(axis=0)] = 0  # training left these at random
    return network


def constant_borders(inputs: int) -> Perceptron:
    """Return the network that EM starts from, which gives all edges one probability of a border."""
    weights = np.zeros((inputs, _HIDDEN), "f"), np.zeros((_HIDDEN, 2), "f")
    logits = np.log([1 - _FIRST_PROBABILITY, _FIRST_PROBABILITY]).astype("f")
    return Perceptron(weights, (np.zeros(_HIDDEN, "f"), logits))


def edge_counts(field: PottsEnsemble, logits: Floats, labels: Indices) -> Floats:
    """Count how often each edge is in a tree, and how often it is there with a border on it.

    `logits` are (classes, *shape), the blocks' `labels` have that shape, and the result is
    (2, axes, *shape). The logits get no likelihood weight: weakened evidence would yield to the
    field, which would then grow stiffer at each step.
    """
    classes, labels = len(logits), labels.ravel()
    clamped = np.where(labels == np.arange(classes)[:, None], 0, np.float32(_RULED_OUT))
    logs = np.where(labels < classes, clamped, logits.reshape(classes, -1))
    _, used, differ = field.edge_counts(logs.T)
    return np.array([used, differ])


def block_labels(labels: Indices, block: int) -> Indices:
    """Return the label of the middle pixel of each block."""
    middles = (np.minimum(np.arange(0, n, block) + block // 2, n - 1) for n in labels.shape)
    return labels[np.ix_(*middles)]
