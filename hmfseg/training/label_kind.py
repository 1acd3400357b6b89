"""Telling whole masks from strokes, which call for different models."""

from collections.abc import Sequence

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.training.patches import Patch, labels_of


def are_masks(patches: Sequence[Patch]) -> bool:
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
