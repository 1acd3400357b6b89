"""Training on labels of which some were accepted from a model, and not painted.

Accepted labels teach the model that is saved. No held-out score sees them: as truth they would
agree with the model, and as training labels they would give away the strokes that they came from.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmfseg.arrays import UNLABELLED, Bools
from hmfseg.training.patches import Patch, labels_of


def painted_only(patches: Sequence[Patch]) -> list[Patch]:
    """Return the patches without their accepted labels, and without those that have no others."""
    parts = (p if p.accepted is None else _part(p, ~p.accepted) for p in patches)
    return [part for part in parts if part]


def anchor_sets(patches: Sequence[Patch]) -> list[tuple[Patch, Patch, float]]:
    """List the sets of labels that crops are drawn around, each with its patch and a weight.

    One accepted image has far more labels than all the strokes. So that it does not drown them, an
    accepted patch weighs no more than the painted labels of an average patch.
    """
    painted, accepted = [], []
    for patch in patches:
        if patch.accepted is None:
            painted.append((patch, patch, 1.0))
            continue
        if part := _part(patch, ~patch.accepted):
            painted.append((patch, part, 1.0))
        if part := _part(patch, patch.accepted):
            accepted.append((patch, part))
    usual = np.mean([_labelled(part) for _, part, _ in painted]) if painted and accepted else np.inf
    return painted + [(patch, part, min(usual / _labelled(part), 1.0)) for patch, part in accepted]


def _part(patch: Patch, keep: Bools) -> Patch | None:
    labels = np.where(keep, labels_of(patch), np.uint8(UNLABELLED))
    return replace(patch, labels=labels, accepted=None) if labels.min() != UNLABELLED else None


def _labelled(patch: Patch) -> int:
    return int(np.count_nonzero(labels_of(patch) != UNLABELLED))
