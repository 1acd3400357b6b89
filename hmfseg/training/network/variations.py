"""Varying the exposure of single samples, which costs far less than drawing a view for each."""

from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.features.planes import ColourSpace
from hmfseg.jit import kernel
from hmfseg.training.network.recipe import Recipe

_VARIANTS = 512
_FARTHEST_BLACK = 8  # spreads; further from the data, black is an offset and not lack of light


def exposures(
    colours: ColourSpace, strength: float, count: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """(count, planes) gains and shifts: other exposures, contrasts and tints."""
    planes = len(colours.matrix)
    # Even mild jitter goes the whole way now and then, or a new exposure could wreck the result.
    strengths = np.where(random.random((count, 1)) < 0.4 * strength, 1, strength)

    def draw(width: int, reach: float) -> Floats:
        return strengths * reach * random.triangular(-1, 0, 1, (count, width))

    light, contrast = np.exp(draw(1, 0.5)), np.exp(draw(1, 0.4) + draw(planes, 0.2))
    black = colours.black / max(1.0, float(np.linalg.norm(colours.black)) / _FARTHEST_BLACK)
    return light * contrast, (1 - light) * black + draw(planes, 0.3)


@dataclass(frozen=True, slots=True, eq=False)
class Variations:
    """Each variant multiplies the inputs by a row of `factors`, and adds a row of `terms`."""

    factors: Floats  # (variants, inputs) float32
    terms: Floats
    widths: tuple[int, ...] = ()  # half of the variants hide the inputs past one of these

    @classmethod
    def none(cls, inputs: int) -> "Variations":
        ones = np.ones((1, inputs), np.float32)
        return cls(ones, 0 * ones)

    @classmethod
    def of(cls, recipe: Recipe, colours: ColourSpace, random: np.random.Generator) -> "Variations":
        """Exposure and focus vary, and coarse levels are hidden so that none is relied on."""
        kinds, planes, levels = map(np.array, zip(*recipe.roles(colours), strict=True))
        gains, shifts = (
            each[:, planes] for each in exposures(colours, recipe.jitter, _VARIANTS, random)
        )
        focus = recipe.jitter * random.triangular(-1, 0, 1, (_VARIANTS, 1)) * 0.5**levels
        factors = np.where((kinds == "mean") | (kinds == "slope"), gains, 1)
        terms = (kinds == "mean") * shifts + (kinds == "log energy") * (2 * np.log(gains) + focus)
        depths = range(2, len(recipe.features(colours).scales))
        widths = tuple(len(recipe.roles(colours, depth)) for depth in depths)
        return cls(factors.astype("f", order="C"), terms.astype("f", order="C"), widths)

    def standardised(self, centre: Floats, scale: Floats) -> "Variations":
        """The same, followed by standardising, and by hiding inputs behind their mean."""
        factors, terms = self.factors * scale, (self.terms - centre) * scale
        for variant in range(len(factors) // 2 if self.widths else 0):
            width = self.widths[variant % len(self.widths)]
            factors[variant, width:] = terms[variant, width:] = 0
        return Variations(factors, terms)

    def apply(self, pool: Floats, picks: Indices, random: np.random.Generator) -> Floats:
        """Some rows of a pool, each under a random variant."""
        variants = random.integers(len(self.factors), size=len(picks))
        return _varied(pool, picks, self.factors, self.terms, variants)


@kernel
def _varied(
    pool: Floats, picks: Indices, factors: Floats, terms: Floats, variants: Indices
) -> Floats:
    out = np.empty((len(picks), pool.shape[1]), np.float32)
    for n in range(len(picks)):
        row, factor, term = pool[picks[n]], factors[variants[n]], terms[variants[n]]
        for f in range(len(row)):
            out[n, f] = row[f] * factor[f] + term[f]
    return out
