"""Fitting the review of the trees' posterior to masks."""

from dataclasses import replace
from itertools import islice

import numpy as np

from hmfseg.field.potts import GROUP
from hmfseg.nn.trainer import Course, Learner, Samples, roomy
from hmfseg.settings import SegmentSettings
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.priors.review import Review, opinions
from hmfseg.training.network.job import FitJob
from hmfseg.training.network.picking import mask_weights, padded_shares, pick_labelled
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.transitions import Observe
from hmfseg.training.network.views import Views

_HIDDEN = 32
_BLOCKS_A_SAMPLE = 12  # nearer samples would be much alike
_POOL_VALUES = 20_000_000
_PASSES = 6


def fit_review(
    prior: BorderPrior, views: Views, plan: NetworkPlan, observe: Observe, job: FitJob
) -> Review | None:
    """The views are in other light, so that the networks err somewhat as on new images."""
    style, weights = replace(plan.recipes[0].style, exposed=1), mask_weights(views.counts)
    classes, settings = views.classes, SegmentSettings(trees=GROUP)

    def draw(random: np.random.Generator) -> Samples:
        seen = observe(views.draw(style, random))
        posterior = prior.over_trees(seen.evidence, settings)
        inputs = opinions(seen.logits, posterior, plan.block).reshape(-1, posterior[0].size)
        wanted = min(inputs.shape[1] // _BLOCKS_A_SAMPLE + 16, most // len(inputs) + 1)
        picks, shares = pick_labelled(
            seen.labels, weights, classes, plan.block, wanted, random.random()
        )
        return Samples(inputs[:, picks].T, shares)

    random, count = job.random(), max(round(plan.care * plan.reviewed_views), 2 * classes)
    count *= plan.redraws
    most = _POOL_VALUES // count
    pool = Samples.shuffled(list(islice(job.stream(draw), count)), random)
    if not len(pool.inputs):
        return None
    learner = Learner(pool.inputs[:4000], roomy((_HIDDEN,), classes), random, corrects=True)
    course = Course(_PASSES * len(pool.inputs), rate=0.005, decay=0.1, batch=512)
    learner.train(pool, learner.standardising(), course, random)
    wanted = padded_shares(views.counts)
    drawn = pool.shares.sum(axis=0) + 10 * classes * wanted  # a class that it never saw stays put
    return Review(learner.result().scaled(1, np.log(wanted / drawn)))
