"""A brief trial of the first plan on held-out labels, from which the whole fit then goes on.

Held-out masks choose the turns and the pixel stage.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hmfseg.metrics import Scores
from hmfseg.settings import TrainSettings
from hmfseg.training import warps
from hmfseg.training.crops import Augmentation, Crop, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.network import held_out
from hmfseg.training.network.first_plan import MILD_JITTER, first_plan
from hmfseg.training.network.fitting import NetworkFit, fit
from hmfseg.training.network.outlines import fit_on_blocks
from hmfseg.training.network.plan import NetworkPlan
from hmfseg.training.network.transitions import ObservedCrop

_TRIAL = 0.25  # of the samples of a fit to masks
_TESTED_PIXELS = 5_000_000
JUDGES = 4  # held-out files; fewer cannot be trusted to drop the pixel stage
# Differences of mean IoU: what the pixel stage must gain for its time, and the loss which shows
# that a way of turning crops hides a class.
_REFINER_COST, _CLEAR_LOSS = 0.02, 0.03
_BLOCK_NOISE, _PIXEL_NOISE = 0.3, 1.0  # in spreads of the inputs; more blurs true outlines too
_MATURE = 1.15  # the whole fit is right more often than its trial, and may be this much sharper


class Choice(NamedTuple):
    plan: NetworkPlan
    trial: NetworkFit | None = None
    scores: Scores | None = None  # what new images can be expected to get
    parts: tuple[CropSampler, CropSampler] | None = (
        None  # what the trial learned from, and was tested on
    )


def choose_plan(sampler: CropSampler, settings: TrainSettings, job: FitJob) -> Choice:
    plan = replace(first_plan(sampler, settings.block), trees=settings.trees)
    parts = held_out.hold_out(sampler.patches, sampler.classes, job.random())
    if not all(parts):
        return Choice(plan)
    training, testing = (CropSampler(part, sampler.classes, sampler.colours) for part in parts)
    job = replace(job.part(len(plan.recipes) + 1), title="Testing on held-out labels")
    choice = _try_on_masks(plan, training, testing, job)
    return choice._replace(parts=(training, testing))


def _try_on_masks(
    plan: NetworkPlan, training: CropSampler, testing: CropSampler, job: FitJob
) -> Choice:
    (recipe,) = plan.recipes
    # Many crops stay as they are, so that the trial learns whatever turning would hide.
    mixed = replace(
        recipe.shortened(_TRIAL), augmentation=replace(recipe.augmentation, mirrored=0.6)
    )
    brief = replace(plan, recipes=(mixed,), pixel_samples=0)
    trial = fit(replace(brief, reviewed_crops=plan.reviewed_crops // 3), training, job)
    windows = list(testing.survey(_TESTED_PIXELS, job.random()))
    seen = [trial.observe(crop) for crop in windows]
    files = len({patch.file for patch in testing.patches})

    trial = calibrated(trial, seen, files)
    scores = _scores(trial, seen)
    augmentation = _safe_turns(recipe.augmentation, trial, windows, scores.mean_iou)
    recipe = replace(recipe.shortened(1 - _TRIAL), augmentation=augmentation)
    plan = replace(
        plan, recipes=(recipe,), inverse_temperature=_MATURE * trial.prior.inverse_temperature
    )

    brief = replace(plan, pixel_samples=plan.pixel_samples // 3)
    refiner = fit_on_blocks(trial.prior, training, brief, trial.observe, job.part(1))
    refined = _scores(replace(trial, refiner=refiner), seen)
    if files >= JUDGES and refined.mean_iou < scores.mean_iou + _REFINER_COST:
        return Choice(replace(plan, pixel_samples=0), trial, scores)
    unseen = {patch.file for patch in testing.patches} - {patch.file for patch in training.patches}
    if testing.patches[0].reach and unseen and refined.mean_iou < scores.mean_iou + _REFINER_COST:
        return Choice(_cautious(plan), trial, refined)
    return Choice(plan, trial, refined)


def _cautious(plan: NetworkPlan) -> NetworkPlan:
    """For a few volumes whose outlines do not carry over, as when each was drawn in its own style.

    Their many planes let a network tell the volumes apart and learn each style. Noise on its inputs
    makes it learn what they share.
    """
    recipes = tuple(replace(each, noise=_BLOCK_NOISE) for each in plan.recipes)
    return replace(plan, recipes=recipes, pixel_noise=_PIXEL_NOISE, jitter=MILD_JITTER)


def calibrated(trial: NetworkFit, seen: Sequence[ObservedCrop], files: int) -> NetworkFit:
    factor = held_out.calibrate(lambda factor: trial.sharpened(factor).segmenter(), seen)
    # One odd file says little of the next, so few files move the temperature only part of the way.
    return trial.sharpened(factor ** (files**2 / (files**2 + JUDGES)))


def _scores(trial: NetworkFit, seen: Sequence[ObservedCrop]) -> Scores:
    return Scores.of(held_out.test(trial.segmenter(), seen)[0])


def _safe_turns(
    augmentation: Augmentation, trial: NetworkFit, windows: Sequence[Crop], plain: float
) -> Augmentation:
    """Without the turns under which the trial fails, as when classes differ only in direction."""

    def fails(transposed: bool) -> bool:
        seen = []
        for planes, labels, origin in windows:
            move = warps.flip(labels.shape, transposed)
            seen.append(trial.observe(Crop(warps.moved(planes, move), labels.take(move), origin)))
        return _scores(trial, seen).mean_iou < plain - _CLEAR_LOSS

    if fails(transposed=False):
        return replace(augmentation, mirrored=0, turned=0)
    return (
        replace(augmentation, turned=0)
        if augmentation.turned and fails(transposed=True)
        else augmentation
    )
