"""Fitting the pixel classifier to strokes, apart from the blocks, and weighing it against them.

Strokes lie where the blocks are right, so a network that saw the blocks would copy them.
"""

from functools import partial
from itertools import islice

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.nn.perceptron import Perceptron
from hmfseg.nn.trainer import Samples, Schedule, Trainer, layer_sizes
from hmfseg.stages.features.filters import SCALES, Filters, filter_roles
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.refiners.pixel_classifier import PixelClassifier
from hmfseg.training.crops import Augmentation, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.picking import (
    class_weights,
    pick_anywhere,
    pick_labelled,
    without_prior,
)
from hmfseg.training.variations import exposure_variants, for_learner

_HIDDEN = 32, 16
_PIXELS_PER_CROP = 1000
_ALONE = 0.2  # of the crops; it has few, and must not find a second class in the noise of one
_UNLABELLED_RATIO = 0.3  # unlabelled pixels for each labelled one
_NOISE = 0.4  # added to the inputs, in their spreads
_AS_GOOD = 0.01  # of the labelled pixels
_EQUAL_ERROR = 0.2  # of the finest blur, at which the pixels count as much as the blocks
WEIGHTS = 1.1, 4.0  # the least and the most that they count


def fit_beside_blocks(
    sampler: CropSampler, plan: NetworkPlan, shares: Floats, job: FitJob
) -> tuple[PixelClassifier, float]:
    """Also gives the weight, against that of the blocks, by which its logits are multiplied."""
    random, roles = job.random(), filter_roles(len(sampler.colours.matrix))
    plain, pool, drawn = _samples(sampler, plan, shares, job)
    exposures = exposure_variants(roles, sampler.colours, random, plan.jitter)
    sizes = layer_sizes(_HIDDEN, sampler.classes)
    trainer = Trainer(exposures.apply(pool.inputs[:4000], random), sizes, random)
    widths = [len(roles) - 4 * hidden for hidden in range(SCALES, 0, -1)]
    variants = for_learner(exposures, trainer, _NOISE, widths, random)
    schedule = Schedule(plan.pixel_samples // 2, 0.01, 0.3)
    trainer.train(pool, variants, schedule, random)
    truth, (least, most) = plain.shares.argmax(axis=1), WEIGHTS

    def error(width: int | None, inputs: Floats = plain.inputs) -> float:
        """Of the first `width` inputs alone: the mean over the classes."""
        found = trainer.result(width).scaled(1, without_prior(drawn)).logits(inputs).argmax(axis=0)
        return float(np.mean([np.mean(found[truth == k] != k) for k in np.unique(truth)]))

    # The better the finest blur does alone, the more the pixels count against the blocks.
    fine_error = error(widths[1], exposures.apply(plain.inputs, random))
    weight = float(np.clip(_EQUAL_ERROR / max(fine_error, 1e-3), least, most))
    # Where fine filters do as well as all, coarse ones would only move the borders.
    enough = error(None) + _AS_GOOD
    # It sees no further than the blocks' networks, which see as far as the labels can teach.
    scales = plan.recipes[0].reach.bit_length() - 3
    allowed = [*widths, len(roles)][: scales + 1]
    width = next((each for each in allowed if error(each) <= enough), allowed[-1])
    variants.factors[:, width:] = variants.terms[:, width:] = 0
    trainer.train(pool, variants, schedule, random)

    bias = plan.class_prior_power * (weight - least) * np.log(shares)
    network = trainer.result(width).scaled(weight, bias + weight * without_prior(drawn))
    first = np.pad(network.weights[0], [(0, sampler.classes), (0, 0)])
    network = Perceptron((first, *network.weights[1:]), network.biases)
    return PixelClassifier(network.scaled(plan.pixel_trust)), weight


def _samples(
    sampler: CropSampler, plan: NetworkPlan, shares: Floats, job: FitJob
) -> tuple[Samples, Samples, Floats]:
    """The strokes' own pixels; a pool that also teaches doubt; and its labels of each class."""
    features, classes = RelativeFeatures.of(sampler.colours, plan.block), sampler.classes
    weights, nothing = class_weights(sampler.counts, 0.5), np.empty((0, 1, 1), np.float32)

    def draw(augmentation: Augmentation, random: np.random.Generator) -> tuple[Samples, Floats]:
        planes, labels, _ = sampler.draw(augmentation, random)
        picks, targets = pick_labelled(
            labels, weights, classes, 1, _PIXELS_PER_CROP, random.random()
        )
        filters = Filters.of(features.of_planes(planes), nothing)
        others = filters.at(*pick_anywhere(labels, round(_UNLABELLED_RATIO * len(picks)), random))
        return Samples(filters.at(*np.divmod(picks, labels.shape[1])), targets), others

    count, random = max(round(plan.care * (30 + 2 * classes)), 2 * classes), job.part(2).random()
    plain, others = zip(
        *islice(job.part(0).stream(partial(draw, Augmentation())), count), strict=True
    )
    alone = islice(job.part(1).stream(partial(draw, Augmentation(alone=1))), round(_ALONE * count))
    labelled, anywhere = [*plain, *(samples for samples, _ in alone)], np.vstack(others)
    drawn = np.sum([each.shares.sum(axis=0) for each in labelled], axis=0)
    # What looks like no stroke, as the side of a border does, is likely of a common class.
    usual = drawn * shares
    usual = np.tile((usual / usual.sum()).astype(np.float32), (len(anywhere), 1))
    pool = Samples.shuffled([*labelled, Samples(anywhere, usual)], random)
    return Samples.shuffled(plain, random), pool, drawn
