"""Choosing the default model's settings on held-out labels.

The work is a fixed count of samples, set by the size of the training set and never by the clock,
so that the same input and seed give the same model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.field.potts import GROUP
from hmfseg.metrics import Scores
from hmfseg.model.segmenter import Segmenter
from hmfseg.priors.contrast import ContrastPrior
from hmfseg.settings import TrainSettings
from hmfseg.threads import Progress
from hmfseg.training.network.fitting import FitJob, NetworkPlan, fit_blocks, fit_pixels
from hmfseg.training.network.folds import Fold, make_folds
from hmfseg.training.network.recipe import Recipe
from hmfseg.training.network.trials import Trial, pixel_confusions
from hmfseg.training.network.views import Views
from hmfseg.training.patches import Patch, independent_groups, labels_of

# Samples for each unit of effort; one 512 x 512 image gets one unit.
_TRIAL_SAMPLES = 120_000
_FINAL_SAMPLES = 1_100_000
_PIXEL_SAMPLES = 300_000
_MOST_EFFORT = 12
_HELD_OUT_PIXELS = 9_000_000

_MILD = ContrastPrior(0.7, 2.0)
# At a tilt of 1 a network's bias is the classes' true shares; lower favours the rare ones.
_TILTS = (-1.0, -0.3, 0.3, 1.0)
_PIXEL_TILTS = (0.0, 0.5, 1.0)
_THRESHOLDS = (0.0, 0.6, 0.8, 0.9, 0.97)


def choose_plan(
    views: Views, settings: TrainSettings, job: FitJob
) -> tuple[NetworkPlan, Scores | None]:
    """The plan, and its held-out score if any labels could be held out."""
    patches, classes, colours = views.patches, len(views.shares), views.colours
    area = sum(patch.tile.padded.area for patch in patches)
    effort = min(max((area / 512**2) ** 0.75, 0.3), _MOST_EFFORT)
    recipe = _first_recipe(patches, classes, settings.block)
    context, tilt, threshold, pixel_tilt, scores = _MILD, 0.0, 0.0, 0.0, None

    held_out = _HELD_OUT_PIXELS * 8 // max(classes, 8)
    random = np.random.default_rng(settings.seed)
    if folds := make_folds(patches, classes, colours, held_out, random):
        samples = int(effort * _TRIAL_SAMPLES / len(folds) ** 0.5)
        images = int(independent_groups(patches).max()) + 1
        changes = _changes(recipe, patches, images, settings)
        trial = _choose_depth(_choose_recipe(recipe, folds, changes, samples, job), images)
        recipe, (context, tilt) = trial.recipe, _choose_context(trial, images, job.progress)
        # A field that only blurs thin structures still helps a pixel stage, which restores them.
        aid = context if context.stiffness else ContrastPrior(1.0, 3.0, trial.typical_contrast())
        plain, models = trial.score(context, tilt), trial.models(aid, tilt)
        threshold, pixel_tilt, scores = _choose_pixel_stage(trial, models, images, samples, job)
        if threshold and _wary_mean(scores, images) > _wary_mean(plain, images):
            context = aid
        else:
            threshold, scores = 0.0, plain
    context = replace(context, trees=settings.trees or context.trees)
    samples, pixel_samples = int(effort * _FINAL_SAMPLES), int(effort * _PIXEL_SAMPLES)
    return NetworkPlan(recipe, context, samples, tilt, threshold, pixel_samples, pixel_tilt), scores


def _first_recipe(patches: Sequence[Patch], classes: int, block: int | None) -> Recipe:
    """As deep as the labels allow: a level with few labelled blocks would learn where they lie."""
    block, coarsest = block or 4, 128
    while coarsest > max(16, 2 * block) and not _has_blocks_enough(patches, classes, coarsest):
        coarsest //= 2
    return Recipe(block, coarsest, position=False, turns="any", jitter=1.0)


def _has_blocks_enough(patches: Sequence[Patch], classes: int, size: int) -> bool:
    blocks = np.zeros(classes)
    for patch in patches:
        labels = labels_of(patch)
        rows, columns = np.nonzero(labels != UNLABELLED)
        seen = np.zeros((classes, len(labels) // size + 1, labels.shape[1] // size + 1), bool)
        seen[labels[rows, columns], rows // size, columns // size] = True
        blocks += seen.sum(axis=(1, 2))
        if np.median(blocks) >= 8:
            return True
    return False


def _changes(
    recipe: Recipe, patches: Sequence[Patch], images: int, settings: TrainSettings
) -> Iterator[tuple[dict[str, Any], float]]:
    """Departures from the first recipe, each with the mean IoU that it has to gain.

    Few images make a noisy test, and brief training favours a recipe that varies its views less.
    """
    doubt = images**-0.5
    if images >= 8:  # fewer may share a layout by chance, which their own verdict cannot reveal
        yield {"turns": "mirror", "position": True}, 0.01 + 0.05 * doubt
    elif images >= 3:
        yield {"turns": "mirror"}, 0.01
    yield {"turns": "none", "position": False}, 0.01 + 0.04 * doubt
    # Held-out images share the training exposure; new ones may not. Only a clear loss counts.
    yield {"jitter": 0.5}, 0.015
    yield {"jitter": 0.0}, 0.03 + (0.04 * doubt if images > 1 else 0)
    if settings.block is None and recipe.coarsest <= 16:
        yield {"block": 2}, 0.02
    side = np.median([min(patch.tile.image_shape) for patch in patches])
    if settings.block is None and recipe.coarsest == 128 and side >= 600 and images >= 8:
        yield {"block": 8, "coarsest": 256}, 0.01 + 0.04 * doubt


def _merit(trial: Trial) -> float:
    return max(trial.score(context, 0.3).mean_iou for context in (ContrastPrior(), _MILD))


def _choose_recipe(
    first: Recipe,
    folds: list[Fold],
    changes: Iterator[tuple[dict[str, Any], float]],
    samples: int,
    job: FitJob,
) -> Trial:
    steps = list(changes)

    def attempt(recipe: Recipe, step: int) -> tuple[Trial, float]:
        fits = []
        for index, fold in enumerate(folds):
            part = job.on(
                "Trying settings", step * len(folds) + index, (len(steps) + 1) * len(folds)
            )
            fits.append(fit_blocks(fold.training, recipe, samples, part))
        trial = Trial(recipe, folds, fits)
        return trial, _merit(trial)

    best, merit = attempt(first, 0)
    for step, (change, margin) in enumerate(steps, 1):
        if merit + margin >= 1:
            continue
        other, other_merit = attempt(replace(best.recipe, **change), step)
        if other_merit > merit + margin:
            best, merit = other, other_merit
    return best


def _choose_depth(trial: Trial, images: int) -> Trial:
    """Drop coarse levels while that loses less than a tolerance, which may be negative."""
    # In one image, coarse levels see the held-out regions and look better than they are.
    tolerance = 0.002 if images == 1 else 0.009 - 0.03 / images**0.5
    best = _merit(trial)
    shallower = trial
    while shallower.recipe.coarsest > 2 * shallower.recipe.block:
        shallower = replace(
            trial, recipe=replace(trial.recipe, coarsest=shallower.recipe.coarsest // 2)
        )
        merit = _merit(shallower)
        if merit >= best - tolerance:
            trial, best = shallower, max(best, merit)
            if images > 1:  # brief training favours shallow pyramids, so they must win by more
                tolerance = min(tolerance, -0.01)
        elif merit < best - 0.02:
            break
    return trial


def _wary_mean(scores: Scores, images: int) -> float:
    """A power mean of the IoUs. With few images, no small gain makes up for a lost class."""
    power = max(1 - images**-0.5, 0.5)
    return float(np.nanmean(scores.iou**power) ** (1 / power))


def _choose_context(trial: Trial, images: int, progress: Progress) -> tuple[ContrastPrior, float]:
    edge = trial.typical_contrast()
    contexts = [
        ContrastPrior(),
        ContrastPrior(1.0, 1.5),
        ContrastPrior(1.0, 3.0, edge),
        ContrastPrior(0.7, 3.0),
        ContrastPrior(0.6, 6.0, edge),
        ContrastPrior(0.3, 4.0),
        ContrastPrior(0.3, 8.0, edge),
        ContrastPrior(0.1, 5.0),
        ContrastPrior(0.15, 8.0, edge),
    ]
    choices = list(product(contexts, _TILTS))
    merits = []
    for context, tilt in choices:
        # A tie goes to more context: labels inside regions understate what it gains.
        merits.append(
            _wary_mean(trial.score(context, tilt), images) + 2e-4 * contexts.index(context)
        )
        progress("Weighing the context", len(merits), len(choices))
    context, tilt = choices[int(np.argmax(merits))]
    all_corners = replace(context, trees=4 * GROUP)
    gain = trial.score(all_corners, tilt).mean_iou - trial.score(context, tilt).mean_iou
    return all_corners if gain > 0.001 else context, tilt


def _choose_pixel_stage(
    trial: Trial, models: list[Segmenter], images: int, samples: int, job: FitJob
) -> tuple[float, float, Scores]:
    """Its threshold, which is 0 for no pixel stage, its tilt, and the score with it."""
    results, folds = [], trial.folds
    for index, (fold, model) in enumerate(zip(folds, models, strict=True)):
        part = job.on("Trying the pixel stage", index, len(folds))
        fit = fit_pixels(fold.training, trial.recipe, model, _THRESHOLDS[-1], samples, part)
        results.append(
            pixel_confusions(
                fold, model, [fit.stage(1, tilt) for tilt in _PIXEL_TILTS], _THRESHOLDS
            )
        )
    counts, sent = (np.sum(parts, axis=0) for parts in zip(*results, strict=True))
    merits = np.array([[_wary_mean(Scores.of(one), images) for one in row] for row in counts])
    # The stage has to pay for its time, which grows with the pixels that it decides.
    merits -= 0.003 * (sent > 0) + 0.01 * sent / counts[0, 0].sum()
    tilt, threshold = np.unravel_index(merits.argmax(), merits.shape)
    return _THRESHOLDS[threshold], _PIXEL_TILTS[tilt], Scores.of(counts[tilt, threshold])
