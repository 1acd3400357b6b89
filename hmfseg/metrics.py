"""Scores of labels against the truth, pixel by pixel."""

from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Floats, Indices


def confusion(truth: Indices, found: Indices, classes: int, weights: Floats | None = None) -> Array:
    """Count pixels by (true class, class found). The extra last column is for no class found."""
    known = truth != UNLABELLED
    pairs = truth[known].astype(np.intp) * (classes + 1) + np.minimum(found[known], classes)
    counts = np.bincount(
        pairs, None if weights is None else weights[known], classes * (classes + 1)
    )
    return counts.reshape(classes, classes + 1)


@dataclass(frozen=True, slots=True, eq=False)
class Scores:
    """The accuracy and the intersection over union (IoU) of some labels, from 0 to 1."""

    accuracy: float
    iou: Floats  # (classes,): NaN for a class that is absent from the truth
    mean_iou: float  # over the classes present in the truth

    @property
    def f1(self) -> Floats:
        """The F1 score of each class, which is NaN where `iou` is."""
        return 2 * self.iou / (1 + self.iou)

    @classmethod
    def of(cls, counts: Indices | Floats) -> "Scores":
        """Compute the scores from a `confusion` matrix with at least one pixel."""
        hits, true = np.diagonal(counts), counts.sum(axis=1)
        union = true + counts.sum(axis=0)[: len(true)] - hits
        iou = np.divide(hits, union, out=np.full(len(true), np.nan), where=true > 0)
        return cls(float(hits.sum() / true.sum()), iou, float(np.nanmean(iou)))


def kappa(counts: Indices) -> float:
    """Return Cohen's kappa of a `confusion` matrix, or NaN if one class fills both sides."""
    shares = counts / counts.sum()
    by_chance = shares.sum(axis=1) @ shares.sum(axis=0)[: len(shares)]
    return float((np.trace(shares) - by_chance) / (1 - by_chance)) if by_chance < 1 else np.nan
