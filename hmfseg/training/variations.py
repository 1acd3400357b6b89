"""Other exposures, contrasts, tints and focus: for whole crops, or more cheaply for samples."""

from collections.abc import Sequence

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.nn.trainer import Trainer, Variants
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.stages.features.pyramid import Role

_VARIANTS = 1024
_FARTHEST_BLACK = 8  # spreads; further from the data, black is an offset and not lack of light
# Some samples stay as they are, so that a network can still use the exact level where nothing else
# tells two classes apart. Others go as far as a third, or three times, the light.
_STRENGTHS = np.array([0, 0.3, 1, 1, 1, 1, 2.2, 2.2])
_EACH_STRENGTH = np.resize(_STRENGTHS, (_VARIANTS, 1))


def _exposures(
    colours: ColourSpace, strengths: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """(variants, planes) gains and shifts, from (variants, 1) strengths."""
    planes, mild = len(colours.matrix), np.minimum(strengths, 1)

    def draw(width: int, reach: Floats) -> Floats:
        return reach * random.triangular(-1, 0, 1, (len(reach), width))

    light = np.exp(draw(1, 0.5 * strengths))
    contrast = np.exp(draw(1, 0.4 * strengths) + draw(planes, 0.2 * mild))
    black = colours.black / max(1.0, float(np.linalg.norm(colours.black)) / _FARTHEST_BLACK)
    shifts = (1 - light) * black + draw(planes, 0.3 * mild)
    shifts[:, planes - colours.differences :] = 0
    return light * contrast, shifts


def random_exposures(
    colours: ColourSpace, count: int, random: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Draw changes of light, as (count, 1) strengths and (count, planes) gains and shifts."""
    strengths = random.choice(_STRENGTHS, (count, 1))
    return strengths, *_exposures(colours, strengths, random)


def exposed(colours: ColourSpace, random: np.random.Generator) -> ColourSpace:
    """The colour space as it would see an image taken in other light."""
    _, (gains,), (shifts,) = random_exposures(colours, 1, random)
    matrix = colours.matrix * gains[:, None]
    centre = colours.centre - np.linalg.pinv(matrix, 1e-9) @ shifts
    return ColourSpace(centre.astype(np.float32), matrix.astype(np.float32))


def exposure_variants(
    roles: Sequence[Role],
    colours: ColourSpace,
    random: np.random.Generator,
    jitter: float = 1,
    band_noise: float = 0,
) -> Variants:
    """Return what such changes do to features with these roles.

    `band_noise` also shifts each channel on its own, by so many of its spreads.
    """
    strengths = jitter * _EACH_STRENGTH
    kinds, planes, levels = map(np.array, zip(*roles, strict=True))
    gains, shifts = (each[:, planes] for each in _exposures(colours, strengths, random))
    if band_noise:
        spreads = np.linalg.norm(np.linalg.pinv(colours.matrix), axis=1)
        noise = band_noise * spreads * random.standard_normal((_VARIANTS, len(spreads)))
        shifts += (noise @ colours.matrix.T)[:, planes]
    focus = np.minimum(strengths, 1) * random.triangular(-1, 0, 1, (_VARIANTS, 1))
    factors = np.where((kinds == "mean") | (kinds == "slope"), gains, 1)
    terms = (kinds == "mean") * shifts + (kinds == "log spread") * np.log(gains)
    terms += (kinds == "log energy") * (2 * np.log(gains) + focus * 0.5**levels)
    return Variants(factors.astype("f", order="C"), terms.astype("f", order="C"))


def for_learner(
    variants: Variants,
    trainer: Trainer,
    noise: float,
    widths: Sequence[int],
    random: np.random.Generator,
) -> Variants:
    """Standardised, with `noise` in spreads. Half also hide the inputs past one of `widths`.

    Coarse inputs come last. With few labels they tell one stroke from another, so hiding them
    makes the network use the fine ones.
    """
    factors, terms = trainer.standardising(variants)
    terms += noise * np.minimum(_EACH_STRENGTH, 1) * random.standard_normal(terms.shape, np.float32)
    if widths:
        half = len(factors) // 2
        hidden = np.arange(factors.shape[1]) >= random.choice(widths, (half, 1))
        factors[:half][hidden] = terms[:half][hidden] = 0
    return Variants(factors, terms)
