"""What the tokens say of training crops, from classifiers that have not seen their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.pixels import Pixels
from hmfseg.stages.emissions.pretrained import Probe
from hmfseg.stages.refiners.bilinear import interpolate_at
from hmfseg.training.crops import Crop
from hmfseg.training.patches import Patch, independent_groups
from hmfseg.training.pretrained.probes import LabelledTokens, TokenStore, fit_probe

_FOLDS = 3
_PENALTY, _FEW = 0.3, 2000  # on the weights, up to so many tokens; more masks need less of it
_SQUARE = 6  # tokens along the pieces into which a file is cut, where files cannot be the folds


@dataclass(frozen=True, slots=True, eq=False)
class TokenLogits:
    logits: Mapping[Pixels, Floats]  # (classes, rows, columns) for the tokens of each patch
    cell: int

    def of_crop(self, crop: Crop, block: int) -> Floats:
        """(classes, rows, columns) at its blocks. A crop never goes through the network."""
        middles = (
            np.minimum(np.arange(0, n, block) + block // 2, n - 1) for n in crop.labels.shape
        )
        grid = np.meshgrid(*middles, indexing="ij")
        rows, columns = crop.origin.sources(grid[0].ravel(), grid[1].ravel())
        found = interpolate_at(self.logits[crop.origin.pixels], self.cell, rows, columns)
        return found.reshape(-1, *grid[0].shape)


def predict_tokens(probe: Probe, store: TokenStore, patches: Sequence[Patch]) -> TokenLogits:
    logits = {patch.pixels: probe.across(store.windows[patch.pixels])[1] for patch in patches}
    return TokenLogits(logits, store.tokeniser.cell)


def cross_fit(
    samples: LabelledTokens, store: TokenStore, patches: Sequence[Patch]
) -> tuple[Probe, TokenLogits]:
    """The mean of some classifiers, and for each token the logits of the one that left it out.

    A classifier is too sure of its own samples, and the later stages would learn to obey it.
    """
    groups = independent_groups(patches)
    shown = np.zeros((_FOLDS, samples.targets.shape[1]))
    np.add.at(shown, groups[samples.places[0]] % _FOLDS, samples.targets)
    by_file = np.all(np.count_nonzero(shown, axis=0) > 1)

    def folds(patch: Indices | int, rows: Indices, columns: Indices) -> Indices:
        squares = rows // _SQUARE + columns // _SQUARE
        return (groups[patch] + (0 if by_file else 1) * squares) % _FOLDS

    parts = (samples.where(folds(*samples.places) != n) for n in range(_FOLDS))
    probes = [fit_probe(part, _PENALTY * _FEW / max(len(part.tokens), _FEW)) for part in parts]
    together, logits = Probe(*map(np.hstack, zip(*probes, strict=True))), {}
    for number, patch in enumerate(patches):
        each = np.split(together.across(store.windows[patch.pixels])[1], _FOLDS)
        logits[patch.pixels] = np.choose(folds(number, *np.indices(each[0].shape[1:])), each)
    mean = Probe(*(np.mean(each, axis=0) for each in zip(*probes, strict=True)))
    return mean, TokenLogits(logits, store.tokeniser.cell)
