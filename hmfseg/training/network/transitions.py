"""What the networks say of a crop, and the field that is fitted to it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field.potts import GROUP
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.protocols import Emission, Evidence, FeatureMaps
from hmfseg.training.crops import Crop
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.transitions import block_labels, fit_borders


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


def fit_prior(
    seen: Sequence[ObservedCrop], plan: NetworkPlan, random: np.random.Generator
) -> BorderPrior:
    evidence, labels = [each.evidence for each in seen], [each.labels for each in seen]
    borders = fit_borders(evidence, labels, True, random, plan.care)
    return BorderPrior(
        borders, plan.likelihood_weight, plan.inverse_temperature, plan.trees or GROUP
    )
