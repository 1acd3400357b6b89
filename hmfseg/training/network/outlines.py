"""Fitting the pixel classifier to masks, on top of the blocks."""

from dataclasses import replace
from itertools import islice

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.field.potts import GROUP
from hmfseg.nn.trainer import Samples, Schedule, Trainer, Variants, layer_sizes
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.filters import Filters
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.refiners.bilinear import interpolate
from hmfseg.stages.refiners.pixel_classifier import PixelClassifier
from hmfseg.training.crops import CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.transitions import Observe
from hmfseg.training.picking import mask_weights, pick_labelled
from hmfseg.windows import Window

_HIDDEN = 32, 16
_PIXELS_PER_CROP = 4000
_UNSURE = 0.99  # up to which the pixel classifier decides; lower is faster, and loses thin lines
_ALONE = 0.1  # of the crops; it has few, and must not find a second class in the noise of one
_NOISES = 1024  # draws of the noise that a plan may add to the inputs
_WITHOUT_FIELD = 0.15  # of the crops, so that the pixel classifier serves the other rules too


def fit_on_blocks(
    prior: BorderPrior, sampler: CropSampler, plan: NetworkPlan, observe: Observe, job: FitJob
) -> PixelClassifier | None:
    """Learn to correct the pixels of which the blocks are unsure, if there are any."""
    classes, weights = sampler.classes, mask_weights(sampler.counts)
    augmentation = replace(
        plan.recipes[0].augmentation,
        exposed=0.5 * plan.jitter if sampler.patches[0].reach else 0.5,
        alone=_ALONE,
        side=256,
    )
    prior = replace(prior, trees=GROUP)

    def draw(random: np.random.Generator) -> Samples:
        maps, _, labels = seen = observe(sampler.draw(augmentation, random))
        rule = "closest" if random.random() < _WITHOUT_FIELD else "global"
        posterior = np.ascontiguousarray(prior.posterior(seen.evidence, SegmentSettings(rule)))
        blocks = interpolate(posterior, plan.block, Window.whole(labels.shape))
        labels[blocks.confidence > _UNSURE] = UNLABELLED
        wanted = min(int(np.count_nonzero(labels < classes)) // 4, _PIXELS_PER_CROP)
        picks, targets = pick_labelled(labels, weights, classes, 1, wanted, random.random())
        return Samples(Filters.of(maps, posterior).at(*np.divmod(picks, labels.shape[1])), targets)

    random, count = (
        job.random(),
        plan.pixel_samples // (2 * _PIXELS_PER_CROP) + round(24 * plan.care),
    )
    pool = Samples.shuffled(list(islice(job.stream(draw), count * plan.redraws)), random)
    if not len(pool.inputs):
        return None
    trainer = Trainer(pool.inputs[:4000], layer_sizes(_HIDDEN, classes), random, corrects=True)
    variants = trainer.standardising()
    if plan.pixel_noise:
        noise = random.standard_normal((_NOISES, pool.inputs.shape[1]), np.float32)
        variants = Variants(
            variants.factors.repeat(_NOISES, 0), variants.terms + plan.pixel_noise * noise
        )
    trainer.train(pool, variants, Schedule(plan.pixel_samples, 0.005, 0.05), random)
    return PixelClassifier(trainer.result(), _UNSURE)
