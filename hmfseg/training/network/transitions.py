"""Learning the classes' shares and the field's transitions, by EM over the blocks with no label.

Where every block has a label, the first step counts the masks' own borders.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field.potts import GROUP
from hmfseg.field.softmax import softmax
from hmfseg.nn.perceptron import Perceptron
from hmfseg.nn.trainer import Samples, Schedule, Trainer
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.priors.edges import EDGE_INPUTS, FROM_CLASSES, edge_inputs
from hmfseg.stages.protocols import Emission, Evidence, FeatureMaps
from hmfseg.training.network.crops import GAP, Crop
from hmfseg.training.network.plan import NetworkPlan

_SHARE_STEPS, _BORDER_STEPS = 30, 3
_EVEN = 0.005  # added to each share, so that no class is ruled out
_EDGES = 40_000  # that each M step learns from
_SCHEDULE = Schedule(samples=60_000, learning_rate=0.03, weight_decay=0.01)
_FIRST_CHANCE = 0.05  # of a border at any edge, from which EM starts


class ObservedCrop(NamedTuple):
    """A crop, and what the networks say of it."""

    maps: FeatureMaps
    logits: Floats  # (classes, rows, columns)
    labels: Indices  # of its pixels

    @classmethod
    def of(cls, crop: Crop, features: RelativeFeatures, emission: Emission) -> "ObservedCrop":
        maps = features.of_planes(crop.planes)
        return cls(maps, emission.log_likelihoods(maps)[0], crop.labels)

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.maps, [self.logits])

    @property
    def block_labels(self) -> Indices:
        block = self.maps.features.stride
        middles = (np.arange(n) * block + block // 2 for n in self.logits.shape[1:])
        return self.labels.take(next(middles), 0, mode="clip").take(next(middles), 1, mode="clip")


Observe = Callable[[Crop], ObservedCrop]


def estimate_counts(seen: ObservedCrop) -> Floats:
    """The blocks of each class, from log likelihoods (Saerens, Latinne and Decaestecker, 2002).

    The lengths of strokes say nothing of the classes' shares.
    """
    logs = seen.logits[:, seen.block_labels != GAP]
    likelihood = softmax(logs[:, :: logs.shape[1] // 4000 | 1].copy())
    shares = np.full(len(logs), 1 / len(logs), np.float32)
    for _ in range(_SHARE_STEPS):
        counts = shares * (likelihood @ (1 / (shares @ likelihood))) + 1
        shares = counts / counts.sum()
    return (logs.shape[1] + 1) * shares


def local_shares(counts: Floats) -> Floats:
    """How much of its crop each class fills where it occurs, from (crops, classes) counts.

    That tells a thin class, which should yield at its borders, from one that is in few images.
    """
    local = (counts * counts / counts.sum(axis=1, keepdims=True)).sum(axis=0) / counts.sum(axis=0)
    return (local + _EVEN) / (local + _EVEN).sum()


def variety(counts: Floats) -> float:
    """From (images, classes) counts: 0 if all images have the same shares, and 1 if each is pure.

    It is the part of the classes' entropy that knowing the image removes.
    """
    joint = counts / counts.sum()
    overall, within = joint.sum(axis=0), joint / joint.sum(axis=1, keepdims=True)
    entropy = -np.sum(overall * np.log(overall))
    return float(np.sum(joint * np.log(within / overall)) / max(entropy, 1e-6))


def fit_prior(
    seen: Sequence[ObservedCrop], plan: NetworkPlan, random: np.random.Generator
) -> BorderPrior:
    classes = len(seen[0].logits)
    inputs = [edge_inputs(each.maps, each.logits) for each in seen]
    if not plan.dense:  # they would only teach the field to agree with the networks
        for each in inputs:
            each[FROM_CLASSES] = 0
    flat = np.hstack([each.reshape(EDGE_INPUTS, -1) for each in inputs])
    trainer = Trainer(flat[:, :: flat.shape[1] // 4000 | 1].T, (16, 2), random)
    start = trainer.result().scaled(0, np.log([1 - _FIRST_CHANCE, _FIRST_CHANCE]))
    prior = BorderPrior(
        start, plan.likelihood_weight, plan.inverse_temperature, plan.trees or GROUP
    )
    edges = int(plan.care * _EDGES)
    schedule = replace(_SCHEDULE, samples=int(plan.care * _SCHEDULE.samples))
    for _ in range(1 if plan.dense else max(round(plan.care * _BORDER_STEPS), 1)):
        counts = [_edge_counts(prior, *pair, classes) for pair in zip(seen, inputs, strict=True)]
        used, differ = np.hstack(counts)
        if not used.any():
            break
        picks = random.choice(len(used), edges, p=used.astype(float) / used.sum(dtype=float))
        chance = np.clip(differ[picks] / used[picks], 1e-4, 1)
        pool = Samples(np.ascontiguousarray(flat.T[picks]), np.column_stack([1 - chance, chance]))
        trainer.train(pool, trainer.standardising(), schedule, random)
        prior = replace(prior, borders=_blind(trainer.result(), flat))
    return prior


def _edge_counts(prior: BorderPrior, seen: ObservedCrop, inputs: Floats, classes: int) -> Floats:
    """(2, edges): how often each is in a tree, and how often it is there with a border on it."""
    # Tempered evidence would yield to the field, which would then grow stiffer at each step.
    labels, logs = seen.block_labels, seen.logits
    known = np.where(labels == np.arange(classes)[:, None, None], np.float32(0), np.float32(-30))
    logs = np.where(labels < classes, known, logs).reshape(classes, -1).T
    field = prior.field(
        prior.edges(inputs, classes), seen.maps, classes, SegmentSettings(trees=GROUP)
    )
    _, used, differ = field.edge_counts(logs)
    return (np.array([used, differ]) * (labels != GAP)).reshape(2, -1)


def _blind(network: Perceptron, inputs: Floats) -> Perceptron:
    """Without the weights of inputs that were always 0, which training left at random."""
    first = network.weights[0] * inputs.any(axis=1, keepdims=True)
    return Perceptron((first, *network.weights[1:]), network.biases)
