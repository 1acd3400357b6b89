"""Training on labels of which some were accepted from a model, and not painted.

Accepted labels teach the model that is saved. No held-out score sees them: as truth they would
agree with the model, and as training labels they would give away the strokes that they came from.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmfseg.arrays import UNLABELLED, Bools
from hmfseg.training.patches import Patch, labels_of

_DENSER = 4  # a crop of a mask gives about so many times the samples that a crop of strokes does


def painted_only(patches: Sequence[Patch]) -> list[Patch]:
    """Return the patches without their accepted labels, and without those that have no others."""
    parts = (p if p.accepted is None else _part(p, ~p.accepted) for p in patches)
    return [part for part in parts if part]


def anchor_sets(patches: Sequence[Patch]) -> list[tuple[Patch, Patch, float]]:
    """List the sets of labels that crops are drawn around, each with its patch and a weight.

    One accepted image has far more labels than all the strokes. So that it does not drown them,
    its accepted labels teach no more than an average patch of strokes, and nor do its corrections.
    """
    plain = [patch for patch in patches if patch.accepted is None]
    sets = [(patch, patch, 1.0) for patch in plain]
    if len(plain) == len(patches):
        return sets
    usual = np.mean([_labelled(patch) for patch in plain or painted_only(patches) or patches])
    for patch in patches:
        for keep in () if patch.accepted is None else (patch.accepted, ~patch.accepted):
            if part := _part(patch, keep):
                sets.append((patch, part, min(float(usual) / _DENSER / _labelled(part), 1.0)))
    return sets


def _part(patch: Patch, keep: Bools) -> Patch | None:
    labels = np.where(keep, labels_of(patch), np.uint8(UNLABELLED))
    return replace(patch, labels=labels, accepted=None) if labels.min() != UNLABELLED else None


def _labelled(patch: Patch) -> int:
    return int(np.count_nonzero(labels_of(patch) != UNLABELLED))
