"""Learning the classes' shares and the field's transitions, by EM over the blocks with no label.

Where every block has a label, the first step counts the masks' own borders.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field.potts import GROUP
from hmfseg.field.softmax import softmax
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.protocols import Emission, Evidence, FeatureMaps
from hmfseg.training.crops import GAP, Crop
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.transitions import block_labels, fit_borders

_SHARE_STEPS = 30
_EVEN = 0.005  # added to each share, so that no class is ruled out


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
        return block_labels(self.labels, self.maps.features.stride)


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
    evidence, labels = [each.evidence for each in seen], [each.labels for each in seen]
    borders = fit_borders(evidence, labels, plan.dense, random, plan.care)
    return BorderPrior(
        borders, plan.likelihood_weight, plan.inverse_temperature, plan.trees or GROUP
    )
