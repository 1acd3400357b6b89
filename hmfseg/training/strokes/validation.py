"""Cross-validation: how well strokes are labelled by brief fits that did not see them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import label as connected_components

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.metrics import Scores, confusion
from hmfseg.training.crops import CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.patches import Patch, labels_of
from hmfseg.training.strokes.agreement import StrokePixels
from hmfseg.training.strokes.config import FOLD, FOLDS
from hmfseg.training.strokes.fitting import COMPARED, fit
from hmfseg.training.strokes.plan import Plan


def deal_strokes(patches: Sequence[Patch], classes: int) -> list[Indices]:
    """Give each labelled pixel its stroke's fold. A stroke is a connected region of one class.

    Each class's strokes go to the folds in turn. A class with one stroke cannot be tested, since
    half of a stroke says little of the other half, so its pixels get `FOLDS`, like unlabelled ones.
    """
    folds: list[Indices] = [np.full(patch.pixels.shape, FOLDS, np.uint8) for patch in patches]
    dealt = np.zeros(classes, np.int64)
    for patch, own in zip(patches, folds, strict=True):
        labels = labels_of(patch)
        for label in np.unique(labels[labels != UNLABELLED]).tolist():
            inside = labels == label
            strokes, count = connected_components(inside, np.ones((3, 3)))
            own[inside] = (strokes[inside] + dealt[label] + label) % FOLDS
            dealt[label] += count
    for patch, own in zip(patches, folds, strict=True):
        own[np.isin(labels_of(patch), np.flatnonzero(dealt == 1))] = FOLDS
    return folds


class Tested(NamedTuple):
    """Some pixels of the strokes, and what fits that did not see their strokes say of them."""

    places: Indices  # (pixels, 3): the number of each one's patch, its row and its column
    truth: Indices
    weights: Floats  # how many labelled pixels each stands for
    logits: Floats  # (pixels, classes)

    @classmethod
    def joined(cls, folds: Sequence["Tested | None"]) -> "Tested | None":
        parts = list(filter(None, folds))
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts else None

    def confusion(self) -> Floats:
        """Count the labelled pixels by their label, and by the class that they were given."""
        return confusion(self.truth, self.logits.argmax(axis=1), self.logits.shape[1], self.weights)


def run_fold(plan: Plan, crops: CropSampler, held: Sequence[Indices], job: FitJob) -> Tested | None:
    """Fit without the labels that `held` marks in each patch, and test on those, if any."""
    testing = _with_labels(crops.patches, held)
    if not testing:
        return None
    training = _with_labels(crops.patches, [~each for each in held])
    brief = replace(plan, config=FOLD, samples=min(plan.samples // 4, FOLD.samples))
    found = fit(brief, CropSampler(training, crops.classes, crops.colours), job.part(0))
    strokes = StrokePixels.of(found.segmenter(), testing, COMPARED, job.part(1))
    places = strokes.places.copy()
    places[:, 0] = np.flatnonzero([each.any() for each in held])[places[:, 0]]
    return Tested(
        places, strokes.truth, strokes.weights, strokes.logits(found.refiner.perceptron).T
    )


def scores_of(confusions: Sequence[Floats]) -> Scores | None:
    """Score the folds together, unless they tested nothing.

    For the IoU each class counts equally, since the lengths of its strokes are arbitrary.
    """
    counts = np.sum(confusions, axis=0)
    if not counts.any():
        return None
    balanced = Scores.of(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    return replace(balanced, accuracy=Scores.of(counts).accuracy)


def _with_labels(patches: Sequence[Patch], kept: Sequence[Indices]) -> list[Patch]:
    """Keep only the marked labels, and only the patches that then have some."""
    found = (
        replace(patch, labels=np.where(keep, labels_of(patch), np.uint8(UNLABELLED)))
        for patch, keep in zip(patches, kept, strict=True)
    )
    return [patch for patch in found if labels_of(patch).min() != UNLABELLED]
