"""Fitting the pixel classifier to strokes, apart from the blocks, and weighing it against them.

Strokes lie where the blocks are right, so a network that saw the blocks would copy them.
"""

import math

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.nn.perceptron import Perceptron
from hmfseg.nn.trainer import Samples, Schedule, Trainer, layer_sizes
from hmfseg.stages.features.filters import SCALES, Filters, filter_roles
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.training.crops import Augmentation, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.picking import class_weights, pick_anywhere, pick_labelled, without_prior
from hmfseg.training.strokes import rules
from hmfseg.training.strokes.plan import Plan
from hmfseg.training.variations import exposure_variants, for_learner

_HIDDEN = 32, 16
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.3
_CROPS, _PIXELS_A_CROP = 30, 1000
_BALANCE = 0.5
# Crops of one class, for each plain one, keep it from finding a second class in the noise of one.
_ALONE, _PIXELS_ALONE = 0.6, 400
_UNLABELLED_RATIO = 0.3  # unlabelled pixels for each labelled one
_NOISE = 0.4  # added to the inputs, in their spreads
_FILTERS = 4  # of each scale


def fit_pixels(
    plan: Plan, crops: CropSampler, shares: Floats, job: FitJob
) -> tuple[Perceptron, float]:
    """Return a network that gives each pixel's log likelihoods, and its weight against the blocks.

    `shares` are those that the classes are expected to have.
    """
    random, planes = job.random(), len(crops.colours.matrix)
    roles = filter_roles(planes)
    plain, pool, drawn = _draw_pool(plan, crops, shares, job)
    exposures = exposure_variants(roles, crops.colours, random, plan.jitter, plan.band_noise)
    sizes = layer_sizes(_HIDDEN, crops.classes)
    trainer = Trainer(exposures.apply(pool.inputs[:4000], random), sizes, random)
    # The inputs may end after the pixel's surroundings, after any scale, or after a colour.
    widths = [len(roles) - _FILTERS * hidden for hidden in range(SCALES, -1, -1)]
    finest = widths[1]
    if planes - crops.colours.differences > 1:
        widths.insert(0, planes)
    widths = widths[: math.ceil(plan.context * (len(widths) - 1)) + 1]
    variants = for_learner(exposures, trainer, _NOISE * plan.context, widths[:-1], random)
    schedule = Schedule(plan.config.pixel_samples // 2, _LEARNING_RATE, _WEIGHT_DECAY)

    def train(width: int) -> None:
        variants.factors[:, width:] = variants.terms[:, width:] = 0
        trainer.train(pool, variants, schedule, random)

    def network(width: int) -> Perceptron:
        return trainer.result(width).scaled(1, without_prior(drawn))

    truth, varied = plain.shares.argmax(axis=1), exposures.apply(plain.inputs, random)

    def error(width: int) -> float:
        found = network(width).logits(varied).argmax(axis=0)
        return float(np.mean([np.mean(found[truth == k] != k) for k in np.unique(truth)]))

    train(widths[-1])
    errors = [error(width) for width in widths]
    chosen, weight = rules.pixel_stage(errors, error(min(finest, widths[-1])), plan.trust)
    train(widths[chosen])
    return network(widths[chosen]), weight


def _draw_pool(
    plan: Plan, crops: CropSampler, shares: Floats, job: FitJob
) -> tuple[Samples, Samples, Floats]:
    """Return the strokes' own pixels, a pool with others too, and its labels of each class."""
    random, classes = job.part(0).random(), crops.classes
    features, nothing = RelativeFeatures.of(crops.colours, plan.block), np.empty((0, 1, 1), "f")
    weights = class_weights(crops.counts, _BALANCE)

    def draw(augmentation: Augmentation, wanted: int) -> tuple[Samples, Floats]:
        job.report(0)
        planes, labels, _ = crops.draw(augmentation, random)
        picks, targets = pick_labelled(labels, weights, classes, 1, wanted, random.random())
        filters = Filters.of(features.of_planes(planes), nothing)
        others = pick_anywhere(labels, round(_UNLABELLED_RATIO * plan.context * len(picks)), random)
        return Samples(filters.at(*np.divmod(picks, labels.shape[1])), targets), filters.at(*others)

    count = max(round(plan.config.effort * (_CROPS + 2 * classes)), 2 * classes)
    plain, others = zip(*(draw(Augmentation(), _PIXELS_A_CROP) for _ in range(count)), strict=True)
    pure = Augmentation(side=128, alone=1)
    alone = [draw(pure, _PIXELS_ALONE)[0] for _ in range(round(_ALONE * count))]
    labelled, anywhere = [*plain, *alone], np.vstack(others)
    drawn = np.sum([each.shares.sum(axis=0) for each in labelled], axis=0)
    # What looks like no stroke, as the side of a border does, is likely of a common class.
    usual = np.tile((drawn * shares / (drawn @ shares)).astype(np.float32), (len(anywhere), 1))
    pool = Samples.shuffled([*labelled, Samples(anywhere, usual)], random)
    return Samples.shuffled(plain, random), pool, drawn
