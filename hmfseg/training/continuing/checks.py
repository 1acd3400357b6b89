"""Widening a model's checks of its input, so that the old images and the new ones both pass."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.training_data.examples import TrainingSet
from hmfseg.model.familiarity import MOST_EARLIER, Familiarity
from hmfseg.model.hot_pixels import OutlierLimits
from hmfseg.model.value_range import ValueRange
from hmfseg.training.familiarity import companion_plan, fit_familiarity
from hmfseg.training.gaussian.fitting import fit_gaussian
from hmfseg.training.job import FitJob
from hmfseg.training.patches import Patch, sample_values

_STRAY = 0.01  # of a patch: with fewer unfamiliar pixels, the earlier detector is enough


def widened_range(
    old: ValueRange, patches: Sequence[Patch], training_set: TrainingSet
) -> ValueRange:
    """Return a range that holds the patches too, or stop if they are in other units."""
    new = ValueRange.fit(sample_values(patches), np.dtype(old.storage))
    low, dark = np.minimum([old.low, old.dark], [new.low, new.dark])
    both = ValueRange(low, dark, np.maximum(old.high, new.high), old.storage)
    examples = {(each.file, each.plane): each for each in training_set.examples}
    files: dict[int, list[Patch]] = {}
    for patch in patches:
        files.setdefault(patch.file, []).append(patch)
    for own in files.values():
        first, *others = (examples[patch.file, patch.plane] for patch in own)
        # Another type may mean other units, which a wider range would hide from the check.
        check = both if first.image().dtype.name == old.storage else old
        try:
            check.check(first.image(), (each.image() for each in others))
        except InputError as error:
            raise InputError(f"{error} without --from") from error
    return both


def widened_limits(old: OutlierLimits | None, new: OutlierLimits | None) -> OutlierLimits | None:
    """Return limits for hot pixels that hold the values of both sets of images."""
    if not (old and new):
        return old or new
    return OutlierLimits(np.minimum(old.least, new.least), np.maximum(old.most, new.most))


def widened_familiarity(
    old: Familiarity | None, patches: Sequence[Patch], classes: int, job: FitJob
) -> Familiarity | None:
    """Add a detector that knows the patches, unless the earlier ones do.

    A model that has none gets none, since nothing tells what its own images were like.
    """
    if not old or all(
        old.unfamiliar(patch.pixels, patch.tile.image_shape).mean() < _STRAY for patch in patches
    ):
        return old
    plan = companion_plan(patches[0].pixels.values.shape[2], classes, False)
    unlabelled = [replace(patch, labels=None) for patch in patches]
    scorer, _ = fit_gaussian(plan, unlabelled, job.seed, job.jobs, job.progress)
    if not (new := fit_familiarity(scorer.emission, unlabelled, job.seed)):
        return old
    first, *later = *old.earlier, replace(old, earlier=())
    return replace(new, earlier=(first, *later[1 - MOST_EARLIER :]))
