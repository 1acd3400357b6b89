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
    parts = (p if p.accepted is None else part_of(p, ~p.accepted) for p in patches)
    return [part for part in parts if part]


def part_of(patch: Patch, keep: Bools) -> Patch | None:
    """Return a patch with only some of its labels, or None if that leaves none."""
    labels = np.where(keep, labels_of(patch), np.uint8(UNLABELLED))
    return replace(patch, labels=labels, accepted=None) if labels.min() != UNLABELLED else None
