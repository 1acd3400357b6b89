"""The plan that the amount and the kind of the labels call for, before any trial.

The work is a count of
samples, never a time, so that the same input and seed give the same model.
"""

from dataclasses import replace

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.nn.trainer import Schedule
from hmfseg.training.crops import Augmentation, CropSampler
from hmfseg.training.framing import fit_framing
from hmfseg.training.network.plan import NetworkPlan, Recipe
from hmfseg.training.patches import labels_of

_FRAMED_FILES = 8  # fewer may share a framing by chance, and so only keep their way up
MILD_JITTER = 0.3  # networks that see the least cannot tell other light from another class
_REACHED_BLOCKS = 8  # labelled, for a typical class; with fewer, a level learns only where they lie
_CROP, _CROP_COST = 256**2, 3000  # pixels of a usual crop; and as many as take the time to draw one


def first_plan(sampler: CropSampler, block: int | None = None) -> NetworkPlan:
    framing = fit_framing(sampler.patches, sampler.classes)
    plan = _for_masks(sampler, block or 4, upright=framing is not None)
    if plan.recipes[0].reach == 2 * plan.block:
        plan = replace(plan, jitter=MILD_JITTER)
    if sampler.patches[0].reach:
        plan = _for_small_planes(plan, sampler)
    files = len({patch.file for patch in sampler.patches})
    return replace(plan, framing=framing if files >= _FRAMED_FILES else None)


def _for_small_planes(plan: NetworkPlan, sampler: CropSampler) -> NetworkPlan:
    """A volume's planes are often far smaller than a crop, and so give few samples each.

    Blocks larger than such a plane would only tell which plane it is.
    """
    area = sampler.area / len(sampler.patches)
    side = int(np.median([min(patch.tile.image_shape) for patch in sampler.patches]))
    reach = max(2 ** (side.bit_length() - 1), 2 * plan.block)
    recipes = tuple(replace(each, reach=min(each.reach, reach)) for each in plan.recipes)
    return replace(plan, recipes=recipes, redraws=max(round(_CROP / (area + _CROP_COST)), 1))


def _for_masks(sampler: CropSampler, block: int, upright: bool) -> NetworkPlan:
    effort = float(np.clip((sampler.area / 512**2) ** 0.75, 0.3, 18))
    samples = int(1_400_000 * min(effort, effort**0.7))
    # Few labels, or few steps for the decay to act in, call for more of it.
    few_labels = np.clip((1e6 / sampler.counts.sum()) ** 0.2, 1, 2)
    weight_decay = 0.5 * (4e6 / np.clip(samples, 1e6, 4e6)) ** 0.5 * few_labels
    is_large = effort > 2
    schedule = Schedule(
        samples, 0.003, float(weight_decay), batch=512 if is_large else 256, muon=is_large
    )
    # Some crops stay as they are, since light and shadow often have a direction.
    augmentation = Augmentation(
        384, mirrored=1 if upright else 0.6, turned=0 if upright else 1, alone=0.03
    )
    recipe = Recipe(
        augmentation, schedule, (96, 48, 32), int(75e6 * effort), _reach(sampler, block)
    )
    pixel_samples = int(400_000 * np.clip(effort, 1, 6))
    reviewed = int(60 + 40 * effort)
    return NetworkPlan(
        (recipe,),
        pixel_samples,
        block,
        reviewed,
        class_prior_power=1.0,
        likelihood_weight=0.25,
        inverse_temperature=0.8,
    )


def _reach(sampler: CropSampler, block: int) -> int:
    """The largest block of which a typical class has enough with labels."""
    blocks = {size: np.zeros(sampler.classes) for size in (128, 64, 32, 16)}
    for patch in sampler.patches:
        labels = labels_of(patch)
        rows, columns = np.nonzero(labels != UNLABELLED)
        for size, counts in blocks.items():
            seen = np.zeros((sampler.classes, *(n // size + 1 for n in labels.shape)), bool)
            seen[labels[rows, columns], rows // size, columns // size] = True
            counts += seen.sum(axis=(1, 2))
        if np.median(blocks[128]) >= _REACHED_BLOCKS:
            break
    enough = [size for size, counts in blocks.items() if np.median(counts) >= _REACHED_BLOCKS]
    return max([2 * block, *enough])
