"""Fitting the default model's stages in turn, as a plan says."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.model.segmenter import Segmenter
from hmfseg.pixels import Pixels
from hmfseg.stages.emissions.ensemble import PerceptronEnsemble
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.refiners.bilinear import Bilinear
from hmfseg.stages.refiners.pixel_classifier import PixelClassifier
from hmfseg.training.crops import Crop, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network.blocks import BlockFit, fit_blocks
from hmfseg.training.network.outlines import fit_on_blocks
from hmfseg.training.network.pixel_logits import WEIGHTS, fit_beside_blocks
from hmfseg.training.network.plan import STROKE_INVERSE_TEMPERATURE, NetworkPlan
from hmfseg.training.network.reviewing import fit_review
from hmfseg.training.network.transitions import (
    Observe,
    ObservedCrop,
    estimate_counts,
    fit_prior,
    local_shares,
    variety,
)
from hmfseg.training.network.widening import widened
from hmfseg.training.picking import padded_shares

# Pixels that teach the transitions; and the shares, which vary more from place to place.
SURVEYED, _SURVEYED_FOR_SHARES = 1_000_000, 6_000_000


@dataclass(frozen=True, slots=True, eq=False)
class NetworkFit:
    features: RelativeFeatures
    members: tuple[BlockFit, ...]
    shares: Floats  # (classes,): of the pixels; see `local_shares`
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

    wide = widened(sampler, [recipe.widening for recipe in plan.recipes])
    members = tuple(
        fit_blocks(wide[recipe.widening], plan, recipe, job.part(n), earlier[n], partial(report, n))
        for n, recipe in enumerate(plan.recipes)
    )
    report(count, 0)

    random = job.random()
    even = PerceptronEnsemble(
        tuple(member.likelihoods(1 / count) for member in members), plan.framing
    )
    seen, shares, alike = _survey(plan, sampler, features, even, random)
    # A few images that differ in what they show say little of the shares in the next.
    expected = shares ** (alike**2)
    bias = (plan.class_prior_power * np.log(expected)).astype(np.float32)
    ensemble = PerceptronEnsemble(
        tuple(each.likelihoods(1 / count, bias / count) for each in members), plan.framing
    )
    seen = [each._replace(logits=each.logits + bias[:, None, None]) for each in seen]
    found = NetworkFit(features, members, shares, ensemble, fit_prior(seen, plan, random), None)
    if plan.dense:
        return with_corrections(found, plan, sampler, found.observe, job.part(count))
    if not plan.pixel_samples:
        return found
    refiner, weight = fit_beside_blocks(sampler, plan, expected, job.part(count))
    found = replace(found, prior=replace(found.prior, inverse_temperature=1.0), refiner=refiner)
    # Varied images call for less confidence, unless held-out strokes have lowered it already.
    inverse_temperature = min(plan.inverse_temperature, STROKE_INVERSE_TEMPERATURE[1] * alike**0.35)
    # A larger weight moves the balance between the two opinions, and makes their sum no surer.
    return found.sharpened(inverse_temperature * (1 + WEIGHTS[0]) / (1 + weight))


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


def _survey(
    plan: NetworkPlan,
    sampler: CropSampler,
    features: RelativeFeatures,
    ensemble: PerceptronEnsemble,
    random: np.random.Generator,
) -> tuple[list[ObservedCrop], Floats, float]:
    """Windows for the field to learn from, the classes' shares, and how alike the images' are."""
    surveyed = int(plan.care * SURVEYED)
    # A brief fit is a preview, and has no time for more.
    whole = surveyed if plan.dense or plan.care < 1 else _SURVEYED_FOR_SHARES
    seen: list[ObservedCrop] = []
    counts: dict[Pixels, list[Floats]] = {}
    for crop in sampler.survey(whole, random):
        observed = ObservedCrop.of(crop, features, ensemble)
        if sum(each.labels.size for each in seen) < surveyed:
            seen.append(observed)
        if not plan.dense:
            counts.setdefault(crop.origin.pixels, []).append(estimate_counts(observed))
    if plan.dense:
        return seen, padded_shares(sampler.counts), 1.0
    by_image = np.array([np.sum(each, axis=0) for each in counts.values()])
    return seen, local_shares(np.vstack(list(counts.values()))), 1 - variety(by_image)
