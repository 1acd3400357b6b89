"""Weighing the tokens against the pyramid, and fitting the later stages to the two together.

Held-out masks choose the weight. Held-out strokes cannot, so for them it follows from how much of
the classes' shapes a grid of tokens can hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.metrics import Scores
from hmfseg.model.segmenter import Segmenter
from hmfseg.settings import SegmentSettings
from hmfseg.stages.emissions.pretrained import EnsembleWithProbe, Probe
from hmfseg.stages.features.pretrained.stage import PretrainedFeatures, Tokeniser
from hmfseg.training.crops import GAP, Crop, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network import held_out
from hmfseg.training.network.choosing import JUDGES, Choice, calibrated
from hmfseg.training.network.fitting import SURVEYED, NetworkFit, fit, with_corrections
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.transitions import ObservedCrop, fit_prior
from hmfseg.training.patches import Patch
from hmfseg.training.pretrained.probes import TokenStore, cell_counts, fit_probe, labelled_tokens
from hmfseg.training.pretrained.token_logits import TokenLogits, cross_fit, predict_tokens

MOST_PIXELS = 48_000_000  # of training images, whose tokens are held: some 12 to 45 bytes each
_STROKE_PENALTY = 5.0  # on the weights; a weaker one learns the places of the strokes by heart
_STROKE_GAIN, _MASK_GAIN = 9.0, 1.5  # make up for how the penalties shrink the logits
_TRUSTS = 0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9
_PURITIES = 0.5, 0.9  # at which the tokens count for nothing, and for the most
_MOST_TRUST = 0.45, 0.7  # on any images, and on colour pictures, from which the network learned
_TINTED = 0.05  # how far the channels of a colour picture differ, over the spread of its values
_SURER = (
    0.3  # inverse temperature added at full trust, since two opinions are right more often than one
)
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
        return cls(trust, _MASK_GAIN if plan.dense else _STROKE_GAIN, bias)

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
    trust = None
    if plan.dense and trial and parts:
        plan, trust, scores = _judge(plan, trial, *parts, store, job)
    bare = replace(plan, pixel_samples=0, reviewed_crops=0) if plan.dense else plan
    fitted = fit(bare, sampler, job, trial)
    return add_tokens(fitted, plan, sampler, store, job, order, trust), scores


def add_tokens(
    fitted: NetworkFit,
    plan: NetworkPlan,
    sampler: CropSampler,
    store: TokenStore,
    job: FitJob,
    order: Indices,
    trust: float | None = None,
) -> Segmenter:
    """Its class k is the fit's class `order[k]`. The store has to hold the crops' patches."""
    random = job.random()
    samples = labelled_tokens(store, sampler.patches, sampler.classes, random)
    surveyed = list(sampler.survey(int(plan.care * SURVEYED), random))
    if trust is None:
        trust = _trust_by_shape(fitted, sampler, surveyed, store.tokeniser.cell)
    balance = Balance.of(trust, fitted, plan)
    if not plan.dense:  # its field and its pixel classifier owe nothing to the blocks' logits
        fitted = fitted.sharpened(1 + _SURER * trust)
        return balance.segmenter(fitted, fit_probe(samples, _STROKE_PENALTY), store, order)
    job.progress("Fitting to the tokens", 0, 1)
    probe, token_logits = cross_fit(samples, store, sampler.patches)
    observe = partial(balance.observed, fitted, token_logits)
    fitted = replace(fitted, prior=fit_prior(list(map(observe, surveyed)), plan, random))
    fitted = with_corrections(fitted, plan, sampler, observe, job.part(1))
    return balance.segmenter(fitted, probe, store, order)


def _trust_by_shape(
    fitted: NetworkFit, sampler: CropSampler, surveyed: Sequence[Crop], cell: int
) -> float:
    """Tokens would blur a class that is thinner than they are.

    A class's purity is how much of a token it fills, around a typical pixel of it, in the labels
    that the default model gives the training images.
    """
    segmenter, counts = fitted.segmenter(), []
    for crop in surveyed:
        labels = held_out.label_crop(segmenter, fitted.observe(crop), SegmentSettings()).indices
        labels[crop.labels == GAP] = GAP
        counts.append(cell_counts(labels, cell, sampler.classes).reshape(-1, sampler.classes))
    pixels = np.concatenate(counts)
    pixels = pixels[:, pixels.any(axis=0)]
    filled = pixels / np.maximum(pixels.sum(axis=1, keepdims=True), 1)
    purity = np.mean((pixels * filled).sum(axis=0) / pixels.sum(axis=0))
    most = _MOST_TRUST[_in_colour(sampler.patches)]
    return float(np.interp(purity, _PURITIES, (0, most)))


def _in_colour(patches: Sequence[Patch]) -> bool:
    values = np.concatenate([patch.pixels.sample(256) for patch in patches])
    return (
        not patches[0].reach
        and values.shape[1] == 3
        and bool(values.std(axis=1).mean() > _TINTED * values.std())
    )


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
    trusts = [each for each in _TRUSTS if files >= JUDGES or each <= _MOST_TRUST[0]]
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
