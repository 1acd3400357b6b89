"""Fitting the default model's stages in turn, as a plan says."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.model.segmenter import Segmenter
from hmfseg.stages.emissions.ensemble import PerceptronEnsemble
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.refiners.bilinear import Bilinear
from hmfseg.stages.refiners.pixel_classifier import PixelClassifier
from hmfseg.training.crops import Crop, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network.blocks import BlockFit, fit_blocks
from hmfseg.training.network.outlines import fit_on_blocks
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.reviewing import fit_review
from hmfseg.training.network.transitions import (
    Observe,
    ObservedCrop,
    fit_prior,
)
from hmfseg.training.picking import padded_shares

SURVEYED = 1_000_000  # pixels that teach the transitions


@dataclass(frozen=True, slots=True, eq=False)
class NetworkFit:
    features: RelativeFeatures
    members: tuple[BlockFit, ...]
    shares: Floats  # (classes,): of the pixels
    ensemble: PerceptronEnsemble
    prior: BorderPrior
    refiner: PixelClassifier | None

    def segmenter(self, order: Indices | None = None) -> Segmenter:
        """Its class k is the fit's class `order[k]`."""
        ensemble, prior, refiner = self.ensemble, self.prior, self.refiner
        if order is not None:
            ensemble, prior = ensemble.renumbered(order), prior.renumbered(order)
            refiner = refiner and refiner.renumbered(order)
        return Segmenter(self.features, ensemble, prior, refiner or Bilinear())

    def observe(self, crop: Crop) -> ObservedCrop:
        return ObservedCrop.of(crop, self.features, self.ensemble)

    def sharpened(self, factor: float) -> "NetworkFit":
        """Multiply all final logits by `factor`, unless the refiner was fitted on the blocks."""
        prior, refiner = self.prior, self.refiner
        refiner = refiner and replace(refiner, perceptron=refiner.perceptron.scaled(factor))
        return replace(
            self,
            prior=replace(prior, inverse_temperature=prior.inverse_temperature * factor),
            refiner=refiner,
        )


def fit(
    plan: NetworkPlan, sampler: CropSampler, job: FitJob, start: NetworkFit | None = None
) -> NetworkFit:
    """A `start` with the same colours and block gives its networks' weights."""
    features, count = RelativeFeatures.of(sampler.colours, plan.block), len(plan.recipes)
    same = (
        start and start.features.colours is sampler.colours and start.features.block == plan.block
    )
    earlier = [*(start.members if start and same else ()), *[None] * count]

    def report(member: int, done: float) -> None:
        job.progress(job.title, round(100 * (member + done)), 100 * count)

    members = tuple(
        fit_blocks(sampler, plan, recipe, job.part(n), earlier[n], partial(report, n))
        for n, recipe in enumerate(plan.recipes)
    )
    report(count, 0)

    random = job.random()
    even = PerceptronEnsemble(
        tuple(member.likelihoods(1 / count) for member in members), plan.framing
    )
    crops = sampler.survey(int(plan.care * SURVEYED), random)
    seen = [ObservedCrop.of(crop, features, even) for crop in crops]
    shares = padded_shares(sampler.counts)
    bias = (plan.class_prior_power * np.log(shares)).astype(np.float32)
    ensemble = PerceptronEnsemble(
        tuple(each.likelihoods(1 / count, bias / count) for each in members), plan.framing
    )
    seen = [each._replace(logits=each.logits + bias[:, None, None]) for each in seen]
    found = NetworkFit(features, members, shares, ensemble, fit_prior(seen, plan, random), None)
    return with_corrections(found, plan, sampler, found.observe, job.part(count))


def with_corrections(
    found: NetworkFit, plan: NetworkPlan, sampler: CropSampler, observe: Observe, job: FitJob
) -> NetworkFit:
    """With the review and the pixel classifier, as far as a plan for masks asks for them."""
    if plan.reviewed_crops:
        review = fit_review(found.prior, sampler, plan, observe, job.part(0))
        found = replace(found, prior=replace(found.prior, review=review))
    if plan.pixel_samples:
        found = replace(
            found, refiner=fit_on_blocks(found.prior, sampler, plan, observe, job.part(1))
        )
    return found
