"""Fitting the pixel expert: beside the blocks from strokes, and on top of them from masks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats
from hmfseg.emissions.perceptron import Perceptron
from hmfseg.features.filters import SCALES, Filters, filter_roles
from hmfseg.features.relative import RelativeFeatures
from hmfseg.field.potts import GROUP
from hmfseg.priors.borders import BorderPrior
from hmfseg.refiners.bilinear import interpolate
from hmfseg.refiners.expert import PixelExpert
from hmfseg.settings import SegmentSettings
from hmfseg.stages import Emission, Evidence
from hmfseg.training.learner import Course, Learner, Samples
from hmfseg.training.network.job import FitJob
from hmfseg.training.network.picking import (
    class_weights,
    padded_shares,
    pick_anywhere,
    pick_labelled,
    without_prior,
)
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.variations import exposure_variants, for_learner
from hmfseg.training.network.views import Style, View, Views
from hmfseg.windows import Window

_HIDDEN = 32, 16
_PIXELS_A_VIEW = 4000
_UNSURE = 0.99  # up to which the expert decides after masks; lower is faster, and loses thin lines
_ALONE = 0.2  # of the views; it has few, and must not find a second class in the noise of one
_DOUBT = 0.3  # unlabelled pixels for each labelled one
_NOISE = 0.4  # added to the inputs, in their spreads
_WITHOUT_FIELD = 0.15  # of the views, so that the expert serves the other rules too
_AS_GOOD = 0.01  # of the labelled pixels
_EQUAL_ERROR = 0.2  # of the finest blur, at which the pixels count as much as the blocks
WEIGHTS = 1.1, 4.0  # the least and the most that they count


def _sizes(classes: int) -> tuple[int, ...]:
    """No hidden layer is much narrower than the classes are many."""
    return (*(max(size, min(classes, 64)) for size in _HIDDEN), classes)


def fit_beside_blocks(
    views: Views, plan: NetworkPlan, shares: Floats, job: FitJob
) -> tuple[PixelExpert, float]:
    """Strokes lie where the blocks are right, so a network that saw the blocks would copy them.

    It also gives the weight, against that of the blocks, by which its logits are multiplied.
    """
    features, classes = RelativeFeatures.of(views.colours, plan.block), views.classes
    weights, nothing = class_weights(views.counts, 0.5), np.empty((0, 1, 1), np.float32)

    def draw(style: Style, random: np.random.Generator) -> tuple[Samples, Floats]:
        planes, labels, _ = views.draw(style, random)
        picks, targets = pick_labelled(
            labels, weights, classes, 1, _PIXELS_A_VIEW // 4, random.random()
        )
        filters = Filters.of(features.of_planes(planes), nothing)
        others = filters.at(*pick_anywhere(labels, round(_DOUBT * len(picks)), random))
        return Samples(filters.at(*np.divmod(picks, labels.shape[1])), targets), others

    random, roles = job.random(), filter_roles(features.planes)
    count = max(round(plan.care * (30 + 2 * classes)), 2 * classes)
    plain, others = zip(*islice(job.part(0).stream(partial(draw, Style())), count), strict=True)
    alone = islice(job.part(1).stream(partial(draw, Style(alone=1))), round(_ALONE * count))
    labelled = Samples.shuffled([*plain, *(samples for samples, _ in alone)], random)
    anywhere = np.vstack(others)
    drawn = labelled.shares.sum(axis=0)
    # What looks like no stroke, as the side of a border does, is likely of a common class.
    usual = drawn * shares
    usual = np.tile((usual / usual.sum()).astype(np.float32), (len(anywhere), 1))
    pool = Samples.shuffled([labelled, Samples(anywhere, usual)], random)
    exposures = exposure_variants(roles, views.colours, random, plan.jitter)
    learner = Learner(exposures.apply(pool.inputs[:4000], random), _sizes(classes), random)
    widths = [len(roles) - 4 * hidden for hidden in range(SCALES, 0, -1)]
    variants = for_learner(exposures, learner, _NOISE, widths, random)
    course = Course(plan.pixel_samples // 2, 0.01, 0.3)
    learner.train(pool, variants, course, random)

    def error(width: int | None, inputs: Floats) -> float:
        """Of the first `width` inputs alone: the mean over the classes."""
        found = learner.result(width).scaled(1, without_prior(drawn)).logits(inputs).argmax(axis=0)
        return float(np.mean([np.mean(found[truth == k] != k) for k in np.unique(truth)]))

    inputs, targets = Samples.shuffled(plain, random)
    truth, (least, most) = targets.argmax(axis=1), WEIGHTS
    # The better the finest blur does alone, the more the pixels count against the blocks.
    fine_error = error(widths[1], exposures.apply(inputs, random))
    weight = float(np.clip(_EQUAL_ERROR / max(fine_error, 1e-3), least, most))
    # Where fine filters do as well as all, coarse ones would only move the borders.
    enough = error(None, inputs) + _AS_GOOD
    width = next((each for each in widths if error(each, inputs) <= enough), len(roles))
    variants.factors[:, width:] = variants.terms[:, width:] = 0
    learner.train(pool, variants, course, random)

    bias = plan.tilt * (weight - least) * np.log(shares)
    network = learner.result(width).scaled(weight, bias + weight * without_prior(drawn))
    first = np.pad(network.weights[0], [(0, classes), (0, 0)])
    return PixelExpert(Perceptron((first, *network.weights[1:]), network.biases)), weight


def fit_on_blocks(
    views: Views,
    plan: NetworkPlan,
    emission: Emission,
    prior: BorderPrior,
    job: FitJob,
    revise: Callable[[View, Floats], Floats] = lambda view, logits: logits,
) -> PixelExpert | None:
    """Learn to correct the pixels of which the blocks are unsure, if there are any.

    `revise` can add another opinion to the emission's logits.
    """
    features, classes = RelativeFeatures.of(views.colours, plan.block), views.classes
    weights = class_weights(views.counts, 1)
    weights[:classes] *= padded_shares(views.counts)
    style = replace(plan.recipes[0].style, exposed=0.5, alone=_ALONE / 2, side=256)
    prior = replace(prior, trees=GROUP)

    def draw(random: np.random.Generator) -> Samples:
        planes, labels, _ = view = views.draw(style, random)
        maps = features.of_planes(planes)
        rule = "closest" if random.random() < _WITHOUT_FIELD else "global"
        evidence = Evidence(maps, [revise(view, emission.log_likelihoods(maps)[0])])
        posterior = np.ascontiguousarray(prior.posterior(evidence, SegmentSettings(rule)))
        blocks = interpolate(posterior, plan.block, Window.whole(labels.shape))
        labels[blocks.confidence > _UNSURE] = UNLABELLED
        wanted = min(int(np.count_nonzero(labels < classes)) // 4, _PIXELS_A_VIEW)
        picks, targets = pick_labelled(labels, weights, classes, 1, wanted, random.random())
        return Samples(Filters.of(maps, posterior).at(*np.divmod(picks, labels.shape[1])), targets)

    random, count = job.random(), plan.pixel_samples // (2 * _PIXELS_A_VIEW) + round(24 * plan.care)
    pool = Samples.shuffled(list(islice(job.stream(draw), count)), random)
    if not len(pool.inputs):
        return None
    learner = Learner(pool.inputs[:4000], _sizes(classes), random, corrects=True)
    learner.train(pool, learner.standardising(), Course(plan.pixel_samples, 0.005, 0.05), random)
    return PixelExpert(learner.result(), _UNSURE)
