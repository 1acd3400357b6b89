"""The field over the network's blocks, whose trees and transitions follow the image's edges."""

from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.emissions.perceptron import softmax
from hmfseg.field.potts import GROUP, PottsEnsemble
from hmfseg.limits import MAX_TREES
from hmfseg.settings import SegmentSettings

_BINS = 16


@dataclass(frozen=True, slots=True, eq=False)
class Evidence:
    """What the pixels say about a window of blocks."""

    logits: Floats  # (classes, rows, columns)
    contrast: Floats  # (2, rows, columns): the step in colour from the block above, and on the left
    corner: tuple[int, int]  # of the window, in blocks from the corner of the image


def contrast_between(means: Floats) -> Floats:
    """`Evidence.contrast`, from the blocks' (planes, rows, columns) mean colours."""
    squares = np.zeros((2, *means.shape[1:]), np.float32)
    for plane in means:
        squares[0, 1:] += np.square(plane[1:] - plane[:-1])
        squares[1, :, 1:] += np.square(plane[:, 1:] - plane[:, :-1])
    return np.sqrt(squares, out=squares)


@dataclass(frozen=True, slots=True)
class Context:
    """Potts transitions between the classes of neighbouring blocks."""

    temper: float = 1.0  # the power on the emissions, under 1 since blocks share pixels
    stiffness: float = 0.0  # log odds of keeping the parent's class against any one other
    edge: float | None = None  # the contrast that halves the stiffness; None ignores contrast
    trees: int = GROUP

    def __post_init__(self) -> None:
        if self.temper <= 0 or self.stiffness < 0 or not 0 < self.trees <= MAX_TREES:
            raise ValueError("the context's settings are out of range")

    def posterior(self, evidence: Evidence, settings: SegmentSettings) -> Floats:
        """(classes, rows, columns): the mean over trees; under Viterbi, their votes."""
        if settings.rule == "closest" or not self.stiffness:
            return softmax(evidence.logits.copy())
        classes = len(evidence.logits)
        usual = {"global": self.trees, "viterbi": 1}.get(settings.rule, min(self.trees, GROUP))
        change, lean = self._edges(evidence.contrast, classes)
        trees = settings.trees or usual
        field = PottsEnsemble(classes, change, lean, trees, settings.seed, evidence.corner)
        logs = (evidence.logits * np.float32(self.temper)).reshape(classes, -1).T
        if settings.rule == "viterbi":
            found = field.votes(logs)
        else:
            found = field.posterior(logs, settings.rule, settings.order).probabilities
        return np.ascontiguousarray(found.T).reshape(evidence.logits.shape)

    def _edges(self, contrast: Floats, classes: int) -> tuple[Floats, Floats | float]:
        """Each edge's chance of change, and its weight in the choice of a parent."""
        stiffness = self.stiffness * np.linspace(1, 0, _BINS)
        change = (1 / (np.exp(stiffness) + classes - 1)).astype(np.float32)
        if self.edge is None:
            return np.full_like(contrast, change[0]), 0.5
        edge = np.float32(self.edge)
        bins = (contrast / (contrast + edge) * np.float32(_BINS - 0.01)).astype(np.uint8)
        return change.take(bins), 1 / np.square(contrast + edge / 16)
