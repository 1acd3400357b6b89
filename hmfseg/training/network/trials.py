"""Trial models, one for each fold, and how they score on the labels that they did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.metrics import Scores
from hmfseg.model.segmenter import Segmenter
from hmfseg.priors.contrast import ContrastPrior, contrast_between
from hmfseg.refiners.bilinear import interpolate_at
from hmfseg.refiners.network import PixelNetwork, Surroundings
from hmfseg.settings import SegmentSettings
from hmfseg.training.network.fitting import BlockFit
from hmfseg.training.network.folds import Fold
from hmfseg.training.network.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Trial:
    recipe: Recipe
    folds: Sequence[Fold]
    fits: Sequence[BlockFit]

    def models(self, context: ContrastPrior, tilt: float) -> list[Segmenter]:
        return [fit.model(self.recipe, context, tilt) for fit in self.fits]

    @cached_property
    def evidence(self) -> list[list[tuple[Floats, Floats, tuple[int, int]]]]:
        """For each fold and each of its held-out windows: logits, contrast and corner."""
        return [
            [
                (logs[0], contrast_between(maps.levels[0].means[:4]), maps.corner)
                for maps, logs in (
                    model.evidence(w.patch.pixels, w.patch.tile) for w in fold.held_out
                )
            ]
            for fold, model in zip(self.folds, self.models(ContrastPrior(), 0), strict=True)
        ]

    def typical_contrast(self) -> float:
        contrasts = [contrast.ravel()[::7] for fold in self.evidence for _, contrast, _ in fold]
        return max(float(np.quantile(np.concatenate(contrasts), 0.6)), 1e-3)

    def score(self, context: ContrastPrior, tilt: float) -> Scores:
        """Without a pixel stage."""
        counts = []
        for fold, fit, evidence in zip(self.folds, self.fits, self.evidence, strict=True):
            for piece, (logits, contrast, corner) in zip(fold.held_out, evidence, strict=True):
                tilted = logits + tilt * fit.tilt[:, None, None]
                posterior = context.smooth(tilted, contrast, corner, SegmentSettings())
                found = interpolate_at(posterior, self.recipe.block, piece.rows, piece.columns)
                counts.append(piece.confusion(found))
        return Scores.of(np.sum(counts, axis=0))


def pixel_confusions(
    fold: Fold, model: Segmenter, stages: Sequence[PixelNetwork], thresholds: Sequence[float]
) -> tuple[Floats, Floats]:
    """A confusion for each stage and threshold, and the pixels under each threshold."""
    classes = model.emission.classes
    counts = np.zeros((len(stages), len(thresholds), classes, classes + 1))
    sent = np.zeros(len(thresholds))
    for piece in fold.held_out:
        evidence = model.evidence(piece.patch.pixels, piece.patch.tile)
        posterior = model.prior.posterior(evidence, SegmentSettings())
        plain = interpolate_at(posterior, model.features.stride, piece.rows, piece.columns)
        inputs = Surroundings.of(evidence, posterior).at(piece.rows, piece.columns)
        unsure = plain.max(axis=0) < np.array(thresholds)[:, None]
        sent += unsure @ piece.weights
        for index, stage in enumerate(stages):
            fine = stage.probabilities(inputs)
            counts[index] += [piece.confusion(np.where(some, fine, plain)) for some in unsure]
    return counts, sent
