"""The tokens of the training patches, and logistic regression on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field.softmax import softmax
from hmfseg.pixels import Pixels
from hmfseg.stages.emissions.pretrained import Probe
from hmfseg.stages.features.pretrained.stage import Tokeniser
from hmfseg.stages.features.pretrained.tokens import TokenWindow, token_windows
from hmfseg.threads import ordered_map
from hmfseg.training.job import FitJob
from hmfseg.training.patches import Patch, labels_of
from hmfseg.windows import Tile, Window

MOST_PIXELS = 48_000_000  # of training images, whose tokens are held: some 12 to 45 bytes each
_MOST_VALUES = 60_000_000  # in the tokens that one classifier learns from; 4 bytes each
_BALANCE = 0.7  # at 1, each class would count as much as any other
_STEPS = 50
_BIAS_SCALE = 5.0  # lets L-BFGS move the biases as fast as the many weights


class TokenStore:
    """Each patch goes through the network once, however often its labels change."""

    def __init__(self, tokeniser: Tokeniser) -> None:
        self.tokeniser = tokeniser
        self.windows: dict[Pixels, list[TokenWindow]] = {}

    def update(self, patches: Sequence[Patch], job: FitJob) -> None:
        """Hold the tokens of these patches, and no others."""
        tokeniser = self.tokeniser
        known = {p.pixels: self.windows[p.pixels] for p in patches if p.pixels in self.windows}
        work = [
            (pixels, cells)
            for pixels in dict.fromkeys(patch.pixels for patch in patches)
            if pixels not in known
            for cells in token_windows(pixels.shape, tokeniser.cell, Window.whole(pixels.shape))
        ]

        def run(item: tuple[Pixels, Window]) -> TokenWindow:
            return tokeniser.window(item[0], Tile.whole(item[0].shape), item[1])

        for number, window in enumerate(ordered_map(run, work, job.jobs)):
            known.setdefault(work[number][0], []).append(window)
            job.progress("Running the pretrained network", number + 1, len(work))
        self.windows = known


class LabelledTokens(NamedTuple):
    tokens: Floats  # (samples, width) float16
    targets: Floats  # (samples, classes): a row's sum is its weight
    places: Indices  # (3, samples): the number of its patch, its row and its column

    def where(self, chosen: Indices) -> "LabelledTokens":
        return LabelledTokens(self.tokens[chosen], self.targets[chosen], self.places[:, chosen])


def cell_counts(labels: Indices, cell: int, classes: int) -> Floats:
    """(rows, columns, classes): the pixels of each class in each square."""
    shape = -(-labels.shape[0] // cell), -(-labels.shape[1] // cell), classes
    rows, columns = np.nonzero(labels < classes)
    places = (rows // cell * shape[1] + columns // cell) * classes + labels[rows, columns]
    return np.bincount(places, minlength=math.prod(shape)).reshape(shape).astype(np.float32)


def labelled_tokens(
    store: TokenStore, patches: Sequence[Patch], classes: int, random: np.random.Generator
) -> LabelledTokens:
    """All that lie on labels, or a sample in which the rare classes are thinned the least."""
    cell, parts = store.tokeniser.cell, []
    for number, patch in enumerate(patches):
        counts = cell_counts(labels_of(patch), cell, classes)
        for cells, tokens in store.windows[patch.pixels]:
            own = counts[cells.slices]
            rows, columns = np.nonzero(own.any(axis=2))
            own = own[rows, columns]
            # A thin stroke across a token counts as much as a mask that fills it.
            own /= np.maximum(own.sum(axis=1, keepdims=True), cell)
            parts.append((number, cells, tokens, rows, columns, own))
    weights = np.maximum(sum(part[-1].sum(axis=0) for part in parts), 1) ** -_BALANCE
    masses = np.concatenate([part[-1] @ weights for part in parts])
    most = _MOST_VALUES // store.tokeniser.width
    rate = most / masses.sum() if len(masses) > most else np.inf
    found = []
    for number, cells, tokens, rows, columns, own in parts:
        chances = np.minimum(rate * (own @ weights), 1)
        kept = random.random(len(own)) < chances
        rows, columns = rows[kept], columns[kept]
        places = np.stack([np.full_like(rows, number), rows + cells.top, columns + cells.left], 1)
        found.append((tokens[rows, columns], own[kept] * weights / chances[kept, None], places))
    tokens, targets, places = map(np.concatenate, zip(*found, strict=True))
    return LabelledTokens(tokens, targets.astype(np.float32), places.T)


def fit_probe(samples: LabelledTokens, penalty: float) -> Probe:
    """It gives log likelihoods, and about 0 for a class that it has not seen.

    The loss is the mean cross-entropy, plus `penalty` / 2 times the squared standardised weights.
    """
    from scipy.optimize import minimize  # late, since training without tokens has no use for it

    count, classes = samples.targets.shape
    if not count:
        return Probe(np.zeros((samples.tokens.shape[1], classes), "f"), np.zeros(classes, "f"))
    inputs = samples.tokens.astype(np.float32)
    centre = inputs.mean(axis=0)
    inputs -= centre
    spread = np.sqrt(np.einsum("nw,nw->w", inputs, inputs) / count) + np.float32(1e-3)
    inputs /= spread
    targets = (samples.targets / samples.targets.sum()).T
    masses = targets.sum(axis=0)
    shares = np.log(targets.sum(axis=1, keepdims=True) + np.float32(1e-9))

    def loss(values: Floats) -> tuple[float, Floats]:
        weights, biases = np.split(values.reshape(classes, -1).astype("f"), [-1], axis=1)
        found = softmax(
            np.ascontiguousarray((inputs @ weights.T).T) + _BIAS_SCALE * biases + shares
        )
        value = penalty / 2 * np.sum(weights**2) - np.sum(targets * np.log(found), dtype=float)
        errors = found * masses - targets
        slopes = errors @ inputs + penalty * weights, _BIAS_SCALE * errors.sum(1, keepdims=True)
        return float(value), np.hstack(slopes).ravel().astype(float)

    start = np.zeros(classes * (len(centre) + 1))
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}).x
    best = best.reshape(classes, -1).T
    weights = best[:-1] / spread[:, None]
    biases = _BIAS_SCALE * best[-1] - centre @ weights
    return Probe(np.ascontiguousarray(weights, np.float32), biases.astype(np.float32))
