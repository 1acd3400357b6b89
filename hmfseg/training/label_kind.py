"""Telling whole masks from strokes, which call for different models."""

import math
from collections.abc import Sequence

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.io.training_data.examples import TrainingSet
from hmfseg.training.accepted import painted_only
from hmfseg.training.patches import Patch, labels_of

_LARGE = 500_000  # pixels
_FEW_BANDS = 3

Image = tuple[int, int]  # a file, and a plane of it


def are_masks(patches: Sequence[Patch]) -> bool:
    """Tell whether most of the labelled images have masks, and not strokes.

    Accepted labels do not count, since a few such images would make masks of all the strokes.
    """
    kinds = _kinds(painted_only(patches))
    return 2 * sum(kinds.values()) > len(kinds)


def masks_among_strokes(patches: Sequence[Patch]) -> set[Image]:
    """Return the images that have masks, if at least as many have strokes."""
    kinds = _kinds(patches)
    masks = {image for image, is_mask in kinds.items() if is_mask}
    return masks if 2 * len(masks) <= len(kinds) else set()


def _kinds(patches: Sequence[Patch]) -> dict[Image, bool]:
    images: dict[Image, list[Patch]] = {}
    for patch in patches:
        images.setdefault((patch.file, patch.plane), []).append(patch)
    return {image: _is_mask(own) for image, own in images.items()}


def _is_mask(patches: Sequence[Patch]) -> bool:
    """Tell whether most of the data has labels, or labelled regions mostly end in other classes."""
    labelled = area = borders = ends = 0.0
    for patch in patches:
        labels = labels_of(patch)[::2, ::2]
        known, valid = labels != UNLABELLED, patch.pixels.valid
        labelled += float(np.count_nonzero(known))
        area += labels.size if valid is None else labels.size * valid.mean()
        for first, second in (np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1]):
            ending = float(np.count_nonzero(known[first] != known[second]))
            borders += float(np.count_nonzero(labels[first] != labels[second])) - ending
            ends += ending
    return borders > ends or 2 * labelled > area


def suits_unet(training_set: TrainingSet, is_dense: bool) -> bool:
    """Tell whether the U-Net should do better than the ensemble, which also classifies each pixel.

    In many bands a pixel's own spectrum tells its class, and it takes large masks to learn more.
    A student gains only from having many pixels that have no strokes.
    """
    has_few_bands = training_set.channels <= _FEW_BANDS
    large = is_large(training_set)
    return (large or has_few_bands) if is_dense else (large and has_few_bands)


def is_large(training_set: TrainingSet) -> bool:
    """Tell whether the images have too many pixels for the U-Net to learn by heart."""
    return sum(math.prod(example.shape) for example in training_set.examples) >= _LARGE
