"""A small Gaussian model of the training images, and how far new images may stray from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.model.familiarity import REGION, Familiarity, Whitener
from hmfseg.pixels import Pixels
from hmfseg.settings import TrainSettings
from hmfseg.stages.emissions.gaussian import GaussianEmission, Gaussians, moments, prior_moments
from hmfseg.stages.features.block_sample import BLOCK, BlockSample
from hmfseg.training.gaussian.fitting import GaussianPlan
from hmfseg.training.patches import Patch, independent_groups
from hmfseg.windows import Window

_STATES = 12  # more would fit the training images closely, and their own test images worse
_BLOCKS, _STEPS = 16_000, 4  # that EM takes; they bound its time
_REGIONS = 200  # drawn to see how regions vary
_CHEAP_CHANNELS, _FEWEST_REGIONS = 10, 40  # with more channels, fewer are drawn, to bound the time
_GAIN, _LEVEL = 0.25, 0.25  # octaves by which their exposure, and their brightness alone, is varied
_AS_TAKEN = 10  # one region in so many is not varied: at low contrast, all the others are far off
_LEAST_VARIANCE = 0.002  # between regions, in any direction
_FOLDS = 6
# A region's limit is a multiple of what held-out files score. A lower one names more images of
# other subjects, and more of the model's own. Few files are a poor guide, and call for a wider one.
_OVER_HELD_OUT = 1.6
_LEAST_LIMIT, _FEW_FILES, _MOST_LIMIT = 1.5, 10.0, 5.0


def companion_plan(channels: int, classes: int, has_masks: bool) -> GaussianPlan:
    """Plan the small Gaussian model that judges familiarity and scores for a network."""
    states = max(_STATES, classes)
    settings = TrainSettings(block=BLOCK, states=states, mixtures=1)
    plan = GaussianPlan.of(settings, channels, classes if has_masks else states, has_masks)
    return replace(plan, steps=_STEPS, most_blocks=_BLOCKS, everywhere=True)


def fit_familiarity(
    emission: GaussianEmission, patches: Sequence[Patch], seed: int
) -> Familiarity | None:
    """Fit the detector of unfamiliar pixels, or return None if no whole block exists."""
    drawn = _draw_regions(patches, np.random.default_rng(seed))
    if not drawn:
        return None
    features = np.concatenate([blocks for blocks, _ in drawn])
    regions = np.repeat(np.arange(len(drawn)), [len(blocks) for blocks, _ in drawn])
    files = np.unique([file for _, file in drawn], return_inverse=True)[1]
    limit = _LEAST_LIMIT + _FEW_FILES / (independent_groups(patches).max() + 1)
    if files.any() and limit < _MOST_LIMIT:
        scores = _held_out_scores(emission, features, regions, files % _FOLDS)
        limit = max(limit, _OVER_HELD_OUT * np.quantile(scores, 0.75))
    fitted = _fitted(emission, *Whitener(emission).residuals(features), regions)
    return replace(fitted, limit=float(min(limit, _MOST_LIMIT)))


def _draw_regions(
    patches: Sequence[Patch], random: np.random.Generator
) -> list[tuple[Floats, int]]:
    """Draw random regions, each as its blocks' features and the number of its file."""
    files = independent_groups(patches)
    areas = np.array(
        [(min(each.pixels.shape) >= BLOCK) * each.tile.padded.area for each in patches]
    )
    affordable = _REGIONS * _CHEAP_CHANNELS // patches[0].pixels.values.shape[2]
    count = min(max(affordable, _FEWEST_REGIONS), _REGIONS)
    drawn: list[tuple[Floats, int]] = []
    for index in random.choice(len(areas), count, p=areas / areas.sum()) if areas.any() else ():
        pixels, sides = patches[index].pixels, random.integers(REGION // 2, REGION, 2)
        # Regions that filled a small image would all be the same, and show no variation at all.
        sides = np.minimum(sides, np.maximum(np.subtract(pixels.shape, BLOCK), BLOCK))
        # Every other block is enough, except in the small regions of a small image.
        cell = BLOCK if sides.max() < REGION // 2 else 2 * BLOCK
        features, usable = BlockSample.of(_region(pixels, sides, random), cell)
        varied = features[usable] * 2 ** random.uniform(-_GAIN, _GAIN)
        varied[:, : pixels.values.shape[2]] *= 2 ** random.uniform(-_LEVEL, _LEVEL)
        if usable.any():
            if len(drawn) % _AS_TAKEN == 0:
                drawn.append((features[usable], files[index]))
            drawn.append((varied, files[index]))
    return drawn


def _region(pixels: Pixels, sides: Indices, random: np.random.Generator) -> Pixels:
    """Crop a random window. One with no data moves to some, or a sparse scene gives too few."""
    last = np.maximum(pixels.shape - sides, 0)
    corner = random.integers(last + 1)
    if (valid := pixels.valid) is not None and not valid[
        Window(*corner, *corner + sides).slices
    ].any():
        row = random.choice(np.flatnonzero(valid.any(axis=1)))
        corner = np.clip((row, random.choice(np.flatnonzero(valid[row]))) - sides // 2, 0, last)
    return pixels.crop(Window(*corner, *corner + sides).slices)


def _fitted(
    emission: GaussianEmission, offsets: Floats, distances: Floats, regions: Indices
) -> Familiarity:
    _, starts, sizes = np.unique(regions, return_index=True, return_counts=True)
    means = np.add.reduceat(offsets, starts) / sizes[:, None]
    variances, axes = np.linalg.eigh(np.cov(means, rowvar=False, bias=True))
    rare = max(float(np.quantile(distances, 0.99)), 1)
    return Familiarity(
        emission, rare, means.mean(axis=0), axes, variances.clip(0) + _LEAST_VARIANCE, _MOST_LIMIT
    )


def _held_out_scores(
    emission: GaussianEmission, features: Floats, regions: Indices, folds: Indices
) -> Floats:
    """Score each region by cross-validation, refitting the Gaussians without its fold."""
    points = emission.scalings[0].apply(features)[0]
    states = emission.gaussians[0].log_likelihood(points).argmax(axis=1)
    members = np.eye(len(emission.owners))[states, None]
    held_out = [folds[regions] == fold for fold in range(folds.max() + 1)]
    sums = [moments(points[held], members[held]) for held in held_out]
    scores = np.empty(len(folds))
    for fold, held in enumerate(held_out):
        rest = np.sum(sums[:fold] + sums[fold + 1 :], axis=0)
        gaussians = Gaussians.fit(rest + prior_moments(rest, 0 * emission.owners))
        trial = replace(emission, gaussians=(gaussians,))
        offsets, distances = Whitener(trial).residuals(features)
        fitted = _fitted(trial, offsets[~held], distances[~held], regions[~held])
        scores[folds == fold] = fitted.scores(offsets[held], regions[held], len(folds))[
            folds == fold
        ]
    return scores
