"""Weighing the tokens against the pyramid, and fitting the later stages to the two together.

Held-out masks choose the weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.metrics import Scores
from hmfseg.model.segmenter import Segmenter
from hmfseg.stages.emissions.pretrained import EnsembleWithProbe, Probe
from hmfseg.stages.features.pretrained.stage import PretrainedFeatures, Tokeniser
from hmfseg.training.crops import Crop, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network import held_out
from hmfseg.training.network.choosing import JUDGES, Choice, calibrated
from hmfseg.training.network.fitting import SURVEYED, NetworkFit, fit, with_corrections
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.transitions import ObservedCrop, fit_prior
from hmfseg.training.pretrained.probes import TokenStore, labelled_tokens
from hmfseg.training.pretrained.token_logits import TokenLogits, cross_fit, predict_tokens

MOST_PIXELS = 48_000_000  # of training images, whose tokens are held: some 12 to 45 bytes each
_GAIN = 1.5  # makes up for how the penalty shrinks the logits
_TRUSTS = 0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9
_UNJUDGED_TRUST = 0.45  # the most with few held-out files, and the trust with none
_TESTED_PIXELS = 8_000_000


@dataclass(frozen=True, slots=True, eq=False)
class Balance:
    """The logits are (1 - trust) * the ensemble's + trust * (gain * the tokens' + bias)."""

    trust: float
    gain: float
    bias: Floats  # (classes,): for their shares, as in the ensemble

    @classmethod
    def of(cls, trust: float, fitted: NetworkFit, plan: NetworkPlan) -> "Balance":
        bias = (plan.class_prior_power * np.log(fitted.shares)).astype(np.float32)
        return cls(trust, _GAIN, bias)

    def logits(self, ensemble: Floats, tokens: Floats) -> Floats:
        own = self.gain * tokens + self.bias[:, None, None]
        return (1 - self.trust) * ensemble + self.trust * own

    def observed(self, fitted: NetworkFit, token_logits: TokenLogits, crop: Crop) -> ObservedCrop:
        seen, tokens = fitted.observe(crop), token_logits.of_crop(crop, fitted.features.block)
        return seen._replace(logits=self.logits(seen.logits, tokens))

    def segmenter(
        self, fitted: NetworkFit, probe: Probe, store: TokenStore, order: Indices
    ) -> Segmenter:
        weights, biases = (self.trust * self.gain * each for each in probe)
        weighted = Probe(weights, biases + self.trust * self.bias)
        return replace(
            fitted.segmenter(order),
            features=PretrainedFeatures.beside(fitted.features, store.tokeniser),
            emission=EnsembleWithProbe(fitted.ensemble, weighted, self.trust).renumbered(order),
        )


def fit_with_tokens(
    choice: Choice, sampler: CropSampler, tokeniser: Tokeniser, job: FitJob, order: Indices
) -> tuple[Segmenter, Scores | None]:
    """The whole fit that follows a trial, and what new images can be expected to get."""
    plan, trial, scores, parts = choice
    store = TokenStore(tokeniser)
    store.update(sampler.patches, job)
    trust = _UNJUDGED_TRUST
    if trial and parts:
        plan, trust, scores = _judge(plan, trial, *parts, store, job)
    bare = replace(plan, pixel_samples=0, reviewed_crops=0)
    fitted = fit(bare, sampler, job, trial)
    return add_tokens(fitted, plan, sampler, store, job, order, trust), scores


def add_tokens(
    fitted: NetworkFit,
    plan: NetworkPlan,
    sampler: CropSampler,
    store: TokenStore,
    job: FitJob,
    order: Indices,
    trust: float,
) -> Segmenter:
    """Its class k is the fit's class `order[k]`. The store has to hold the crops' patches."""
    random = job.random()
    samples = labelled_tokens(store, sampler.patches, sampler.classes, random)
    surveyed = list(sampler.survey(int(plan.care * SURVEYED), random))
    balance = Balance.of(trust, fitted, plan)
    job.progress("Fitting to the tokens", 0, 1)
    probe, token_logits = cross_fit(samples, store, sampler.patches)
    observe = partial(balance.observed, fitted, token_logits)
    fitted = replace(fitted, prior=fit_prior(list(map(observe, surveyed)), plan, random))
    fitted = with_corrections(fitted, plan, sampler, observe, job.part(1))
    return balance.segmenter(fitted, probe, store, order)


def _judge(
    plan: NetworkPlan,
    trial: NetworkFit,
    training: CropSampler,
    testing: CropSampler,
    store: TokenStore,
    job: FitJob,
) -> tuple[NetworkPlan, float, Scores]:
    """The trust and the inverse temperature that suit held-out masks, and their scores."""
    job.progress("Weighing the tokens on held-out labels", 0, 1)
    random, trial = job.random(), replace(trial, prior=replace(trial.prior, review=None))
    samples = labelled_tokens(store, training.patches, training.classes, random)
    probe, token_logits = cross_fit(samples, store, training.patches)
    unseen = predict_tokens(probe, store, testing.patches)
    pairs = [
        (trial.observe(crop), unseen.of_crop(crop, plan.block))
        for crop in testing.survey(_TESTED_PIXELS, random)
    ]

    def seen_at(trust: float) -> list[ObservedCrop]:
        balance = Balance.of(trust, trial, plan)
        return [each._replace(logits=balance.logits(each.logits, own)) for each, own in pairs]

    def scores(fitted: NetworkFit, seen: Sequence[ObservedCrop]) -> Scores:
        return Scores.of(held_out.test(fitted.segmenter(), seen)[0])

    files = len({patch.file for patch in testing.patches})
    # One odd file must not silence the pyramid.
    trusts = [each for each in _TRUSTS if files >= JUDGES or each <= _UNJUDGED_TRUST]
    trust = max(trusts, key=lambda each: scores(trial, seen_at(each)).mean_iou)
    seen, observe = (
        seen_at(trust),
        partial(Balance.of(trust, trial, plan).observed, trial, token_logits),
    )
    brief = replace(plan, pixel_samples=0, reviewed_crops=plan.reviewed_crops // 3)
    trial = calibrated(with_corrections(trial, brief, training, observe, job.part(1)), seen, files)
    plan = replace(plan, inverse_temperature=trial.prior.inverse_temperature)
    brief = replace(plan, pixel_samples=plan.pixel_samples // 3, reviewed_crops=0)
    trial = with_corrections(trial, brief, training, observe, job.part(1))
    return plan, trust, scores(trial, seen)
