"""Fitting the stages of the model from strokes in turn: ensemble, shares, field and pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field.potts import GROUP
from hmfseg.metrics import Scores
from hmfseg.model.segmenter import Segmenter
from hmfseg.nn.perceptron import Perceptron
from hmfseg.pixels import Pixels
from hmfseg.stages.emissions.ensemble import PerceptronEnsemble
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.protocols import Evidence
from hmfseg.stages.refiners.pixel_classifier import PixelClassifier
from hmfseg.training.crops import GAP, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.strokes import rules
from hmfseg.training.strokes.agreement import StrokePixels, fine_tune
from hmfseg.training.strokes.members import MemberFit, fit_member
from hmfseg.training.strokes.pixels import fit_pixels
from hmfseg.training.strokes.plan import Plan
from hmfseg.training.strokes.shares import estimate_counts, local_shares
from hmfseg.training.strokes.widening import widened
from hmfseg.training.transitions import block_labels, fit_borders

# Pixels that teach the field; and the shares, which vary more from place to place.
SURVEYED, _SURVEYED_FOR_SHARES = 1_000_000, 6_000_000
COMPARED = 4_000_000  # pixels around the strokes, in which a model is compared with them
_WIDENING = 0.22  # of the reach; more finds more of a region, and leaks more often into the next
_SHARES_POWER, _CONFIDENCE_POWER = 2, 0.35  # on the images' similarity, for the trust in each


@dataclass(frozen=True, slots=True, eq=False)
class StrokesFit:
    plan: Plan
    members: tuple[MemberFit, ...]
    shares: Floats  # (classes,): of the pixels; see `local_shares`
    features: RelativeFeatures
    ensemble: PerceptronEnsemble
    prior: BorderPrior
    refiner: PixelClassifier
    scores: Scores | None = None  # the cross-validated agreement with the strokes

    def segmenter(self, order: Indices | None = None) -> Segmenter:
        """Return a segmenter whose class k is the fit's class `order[k]`."""
        if order is None:
            return Segmenter(self.features, self.ensemble, self.prior, self.refiner)
        ensemble, refiner = self.ensemble.renumbered(order), self.refiner.renumbered(order)
        return Segmenter(self.features, ensemble, self.prior, refiner)

    def sharpened(self, factor: float) -> "StrokesFit":
        """Multiply all final logits by `factor`, which changes the confidence."""
        prior = replace(self.prior, inverse_temperature=self.prior.inverse_temperature * factor)
        refiner = PixelClassifier(self.refiner.perceptron.scaled(factor))
        return replace(self, prior=prior, refiner=refiner)


def fit(plan: Plan, crops: CropSampler, job: FitJob, start: StrokesFit | None = None) -> StrokesFit:
    """Fit all stages. A `start` gives the members' first weights, and must have the same inputs."""
    return fit_later_stages(plan, crops, fit_ensemble(plan, crops, job, start), job)


def fit_ensemble(
    plan: Plan, crops: CropSampler, job: FitJob, start: StrokesFit | None = None
) -> list[MemberFit]:
    """Train the members, in parallel."""
    members, sources = plan.members, {False: crops}
    if any(member.widened for member in members):
        sources[True] = widened(crops, round(_WIDENING * plan.reach))
    starts = start.members if start else [None] * len(members)
    tasks = [
        partial(fit_member, member, plan, sources[member.widened], earlier)
        for member, earlier in zip(members, starts, strict=True)
    ]
    return job.part(0).run_all(tasks)


def fit_later_stages(
    plan: Plan, crops: CropSampler, members: Sequence[MemberFit], job: FitJob
) -> StrokesFit:
    """Estimate the classes' shares, and fit the field and the pixel classifier."""
    config, random, part = plan.config, job.part(1).random(), 1 / len(members)
    features = RelativeFeatures.of(crops.colours, plan.block)

    def ensemble(bias: Floats | float) -> PerceptronEnsemble:
        networks = tuple(member.likelihoods(part, part * bias) for member in members)
        return PerceptronEnsemble(networks, plan.framing)

    evidence, labels, counts = _survey(plan, crops, features, ensemble(0), job.part(2))
    shares = local_shares(np.vstack(counts))
    similarity = rules.similarity(np.array([np.sum(each, axis=0) for each in counts]))
    expected = shares ** (similarity**_SHARES_POWER)
    bias = (config.class_prior_power * np.log(expected)).astype(np.float32)
    for each in evidence:
        each.logs[0][:] += bias[:, None, None]
    borders = fit_borders(evidence, labels, False, random, config.effort)
    prior = BorderPrior(borders, config.likelihood_weight, 1.0, plan.trees or GROUP)

    network, weight = fit_pixels(plan, crops, expected, job.part(3))
    least = rules.PIXEL_WEIGHTS[0]
    refiner = _added_to_blocks(network.scaled(weight, max(weight - least, 0) * bias))
    found = StrokesFit(plan, tuple(members), shares, features, ensemble(bias), prior, refiner)
    # A larger weight moves the balance between pixels and blocks, and makes their sum no surer.
    confidence = config.inverse_temperature * plan.certainty * similarity**_CONFIDENCE_POWER
    found = found.sharpened(confidence * (1 + least) / (1 + max(weight, least)))

    if not (wanted := rules.few_strokes(crops)).any():
        return found
    area = config.effort * COMPARED
    strokes = StrokePixels.of(found.segmenter(), crops.patches, area, job.part(4))
    network = fine_tune(found.refiner.perceptron, strokes, wanted, job.part(5))
    return replace(found, refiner=PixelClassifier(network))


def _added_to_blocks(network: Perceptron) -> PixelClassifier:
    """Make a refiner of a network that does not read the blocks' log probabilities."""
    first = np.pad(network.weights[0], [(0, len(network.biases[-1])), (0, 0)])
    return PixelClassifier(Perceptron((first, *network.weights[1:]), network.biases))


def _survey(
    plan: Plan,
    crops: CropSampler,
    features: RelativeFeatures,
    ensemble: PerceptronEnsemble,
    job: FitJob,
) -> tuple[list[Evidence], list[Indices], list[list[Floats]]]:
    """Return the evidence and labels of some windows, and each image's class counts by window."""
    effort, evidence = plan.config.effort, []
    labels: list[Indices] = []
    counts: dict[Pixels, list[Floats]] = {}
    for crop in crops.survey(int(effort**2 * _SURVEYED_FOR_SHARES), job.random()):
        job.report(0)
        maps = features.of_planes(crop.planes)
        (logits,) = ensemble.log_likelihoods(maps)
        if sum(each.size for each in labels) < effort * SURVEYED:
            evidence.append(Evidence(maps, [logits]))
            labels.append(crop.labels)
        has_data = block_labels(crop.labels, plan.block) != GAP
        counts.setdefault(crop.origin.pixels, []).append(estimate_counts(logits[:, has_data]))
    return evidence, labels, list(counts.values())
