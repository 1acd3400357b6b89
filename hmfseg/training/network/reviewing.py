"""Fitting the review of the trees' posterior to masks."""

from dataclasses import replace
from itertools import islice

import numpy as np

from hmfseg.field.potts import GROUP
from hmfseg.nn.trainer import Samples, Schedule, Trainer, layer_sizes
from hmfseg.settings import SegmentSettings
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.priors.review import Review, review_inputs
from hmfseg.training.crops import CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.transitions import Observe
from hmfseg.training.picking import mask_weights, padded_shares, pick_labelled

_HIDDEN = 32
_BLOCKS_A_SAMPLE = 12  # nearer samples would be much alike
_POOL_VALUES = 20_000_000
_PASSES = 6


def fit_review(
    prior: BorderPrior, sampler: CropSampler, plan: NetworkPlan, observe: Observe, job: FitJob
) -> Review | None:
    """The crops are in other light, so that the networks err somewhat as on new images."""
    augmentation, weights = (
        replace(plan.recipes[0].augmentation, exposed=1),
        mask_weights(sampler.counts),
    )
    classes, settings = sampler.classes, SegmentSettings(trees=GROUP)

    def draw(random: np.random.Generator) -> Samples:
        seen = observe(sampler.draw(augmentation, random))
        posterior = prior.over_trees(seen.evidence, settings)
        inputs = review_inputs(seen.logits, posterior, plan.block).reshape(-1, posterior[0].size)
        wanted = min(inputs.shape[1] // _BLOCKS_A_SAMPLE + 16, most // len(inputs) + 1)
        picks, shares = pick_labelled(
            seen.labels, weights, classes, plan.block, wanted, random.random()
        )
        return Samples(inputs[:, picks].T, shares)

    random, count = job.random(), max(round(plan.care * plan.reviewed_crops), 2 * classes)
    count *= plan.redraws
    most = _POOL_VALUES // count
    pool = Samples.shuffled(list(islice(job.stream(draw), count)), random)
    if not len(pool.inputs):
        return None
    trainer = Trainer(pool.inputs[:4000], layer_sizes((_HIDDEN,), classes), random, corrects=True)
    schedule = Schedule(
        _PASSES * len(pool.inputs), learning_rate=0.005, weight_decay=0.1, batch=512
    )
    trainer.train(pool, trainer.standardising(), schedule, random)
    wanted = padded_shares(sampler.counts)
    drawn = pool.shares.sum(axis=0) + 10 * classes * wanted  # a class that it never saw stays put
    return Review(trainer.result().scaled(1, np.log(wanted / drawn)))
