"""Fitting the pixel expert to strokes, apart from the blocks, and weighing it against them.

Strokes lie where the blocks are right, so a network that saw the blocks would copy them.
"""

from functools import partial
from itertools import islice

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.nn.perceptron import Perceptron
from hmfseg.nn.trainer import Course, Learner, Samples, roomy
from hmfseg.stages.features.filters import SCALES, Filters, filter_roles
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.refiners.expert import PixelExpert
from hmfseg.training.network.job import FitJob
from hmfseg.training.network.picking import (
    class_weights,
    pick_anywhere,
    pick_labelled,
    without_prior,
)
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.variations import exposure_variants, for_learner
from hmfseg.training.network.views import Style, Views

_HIDDEN = 32, 16
_PIXELS_A_VIEW = 1000
_ALONE = 0.2  # of the views; it has few, and must not find a second class in the noise of one
_DOUBT = 0.3  # unlabelled pixels for each labelled one
_NOISE = 0.4  # added to the inputs, in their spreads
_AS_GOOD = 0.01  # of the labelled pixels
_EQUAL_ERROR = 0.2  # of the finest blur, at which the pixels count as much as the blocks
WEIGHTS = 1.1, 4.0  # the least and the most that they count


def fit_beside_blocks(
    views: Views, plan: NetworkPlan, shares: Floats, job: FitJob
) -> tuple[PixelExpert, float]:
    """Also gives the weight, against that of the blocks, by which its logits are multiplied."""
    random, roles = job.random(), filter_roles(len(views.colours.matrix))
    plain, pool, drawn = _samples(views, plan, shares, job)
    exposures = exposure_variants(roles, views.colours, random, plan.jitter)
    sizes = roomy(_HIDDEN, views.classes)
    learner = Learner(exposures.apply(pool.inputs[:4000], random), sizes, random)
    widths = [len(roles) - 4 * hidden for hidden in range(SCALES, 0, -1)]
    variants = for_learner(exposures, learner, _NOISE, widths, random)
    course = Course(plan.pixel_samples // 2, 0.01, 0.3)
    learner.train(pool, variants, course, random)
    truth, (least, most) = plain.shares.argmax(axis=1), WEIGHTS

    def error(width: int | None, inputs: Floats = plain.inputs) -> float:
        """Of the first `width` inputs alone: the mean over the classes."""
        found = learner.result(width).scaled(1, without_prior(drawn)).logits(inputs).argmax(axis=0)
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
    learner.train(pool, variants, course, random)

    bias = plan.tilt * (weight - least) * np.log(shares)
    network = learner.result(width).scaled(weight, bias + weight * without_prior(drawn))
    first = np.pad(network.weights[0], [(0, views.classes), (0, 0)])
    network = Perceptron((first, *network.weights[1:]), network.biases)
    return PixelExpert(network.scaled(plan.pixel_trust)), weight


def _samples(
    views: Views, plan: NetworkPlan, shares: Floats, job: FitJob
) -> tuple[Samples, Samples, Floats]:
    """The strokes' own pixels; a pool that also teaches doubt; and its labels of each class."""
    features, classes = RelativeFeatures.of(views.colours, plan.block), views.classes
    weights, nothing = class_weights(views.counts, 0.5), np.empty((0, 1, 1), np.float32)

    def draw(style: Style, random: np.random.Generator) -> tuple[Samples, Floats]:
        planes, labels, _ = views.draw(style, random)
        picks, targets = pick_labelled(labels, weights, classes, 1, _PIXELS_A_VIEW, random.random())
        filters = Filters.of(features.of_planes(planes), nothing)
        others = filters.at(*pick_anywhere(labels, round(_DOUBT * len(picks)), random))
        return Samples(filters.at(*np.divmod(picks, labels.shape[1])), targets), others

    count, random = max(round(plan.care * (30 + 2 * classes)), 2 * classes), job.part(2).random()
    plain, others = zip(*islice(job.part(0).stream(partial(draw, Style())), count), strict=True)
    alone = islice(job.part(1).stream(partial(draw, Style(alone=1))), round(_ALONE * count))
    labelled, anywhere = [*plain, *(samples for samples, _ in alone)], np.vstack(others)
    drawn = np.sum([each.shares.sum(axis=0) for each in labelled], axis=0)
    # What looks like no stroke, as the side of a border does, is likely of a common class.
    usual = drawn * shares
    usual = np.tile((usual / usual.sum()).astype(np.float32), (len(anywhere), 1))
    pool = Samples.shuffled([*labelled, Samples(anywhere, usual)], random)
    return Samples.shuffled(plain, random), pool, drawn
