"""Fitting the pixel expert to masks, on top of the blocks."""

from dataclasses import replace
from itertools import islice

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.field.potts import GROUP
from hmfseg.nn.trainer import Course, Learner, Samples, Variants, roomy
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.filters import Filters
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.refiners.bilinear import interpolate
from hmfseg.stages.refiners.expert import PixelExpert
from hmfseg.training.network.job import FitJob
from hmfseg.training.network.picking import mask_weights, pick_labelled
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.transitions import Observe
from hmfseg.training.network.views import Views
from hmfseg.windows import Window

_HIDDEN = 32, 16
_PIXELS_A_VIEW = 4000
_UNSURE = 0.99  # up to which the expert decides; lower is faster, and loses thin lines
_ALONE = 0.1  # of the views; it has few, and must not find a second class in the noise of one
_NOISES = 1024  # draws of the noise that a plan may add to the inputs
_WITHOUT_FIELD = 0.15  # of the views, so that the expert serves the other rules too


def fit_on_blocks(
    prior: BorderPrior, views: Views, plan: NetworkPlan, observe: Observe, job: FitJob
) -> PixelExpert | None:
    """Learn to correct the pixels of which the blocks are unsure, if there are any."""
    classes, weights = views.classes, mask_weights(views.counts)
    style = replace(
        plan.recipes[0].style,
        exposed=0.5 * plan.jitter if views.patches[0].reach else 0.5,
        alone=_ALONE,
        side=256,
    )
    prior = replace(prior, trees=GROUP)

    def draw(random: np.random.Generator) -> Samples:
        maps, _, labels = seen = observe(views.draw(style, random))
        rule = "closest" if random.random() < _WITHOUT_FIELD else "global"
        posterior = np.ascontiguousarray(prior.posterior(seen.evidence, SegmentSettings(rule)))
        blocks = interpolate(posterior, plan.block, Window.whole(labels.shape))
        labels[blocks.confidence > _UNSURE] = UNLABELLED
        wanted = min(int(np.count_nonzero(labels < classes)) // 4, _PIXELS_A_VIEW)
        picks, targets = pick_labelled(labels, weights, classes, 1, wanted, random.random())
        return Samples(Filters.of(maps, posterior).at(*np.divmod(picks, labels.shape[1])), targets)

    random, count = job.random(), plan.pixel_samples // (2 * _PIXELS_A_VIEW) + round(24 * plan.care)
    pool = Samples.shuffled(list(islice(job.stream(draw), count * plan.redraws)), random)
    if not len(pool.inputs):
        return None
    learner = Learner(pool.inputs[:4000], roomy(_HIDDEN, classes), random, corrects=True)
    variants = learner.standardising()
    if plan.pixel_noise:
        noise = random.standard_normal((_NOISES, pool.inputs.shape[1]), np.float32)
        variants = Variants(
            variants.factors.repeat(_NOISES, 0), variants.terms + plan.pixel_noise * noise
        )
    learner.train(pool, variants, Course(plan.pixel_samples, 0.005, 0.05), random)
    return PixelExpert(learner.result(), _UNSURE)
