"""Finding the colours that anti-aliasing or resampling has left along the edges in a mask."""

import numpy as np

from hmfseg.arrays import Array, Bools, Indices
from hmfseg.io.labels.codes import (
    COLOUR,
    SMALL,
)


def find_blends(
    which: Indices, codes: Indices, counts: Indices, colours: Array, suspects: Bools
) -> Bools:
    """Tell which codes are blends of other colours, and so no classes.

    A blend fills no area and lies, in colour, between its neighbours on either side. A stroke fills
    no area either, but has the same background on both sides.
    """
    centre = which[1:-1, 1:-1]
    sides = ((which[:-2, 1:-1], which[2:, 1:-1]), (which[1:-1, :-2], which[1:-1, 2:]))
    is_solid = np.logical_and.reduce([side == centre for pair in sides for side in pair])
    at_edge = np.bincount(centre[~is_solid], minlength=len(codes))
    rim = np.concatenate([which[0], which[-1], which[1:-1, 0], which[1:-1, -1]])
    solid = counts - at_edge - np.bincount(rim, minlength=len(codes))
    thin = suspects & ((solid < 0.05 * counts) & (at_edge > 0) | (counts < 8))
    shades = int((thin & (colours.max(axis=1) >= SMALL)).sum())
    is_all_edge = len(codes) <= SMALL and counts[thin].sum() > which.size / 2  # tiny, or speckled
    if not shades or is_all_edge:
        return np.zeros(len(codes), bool)

    at = thin[centre]
    middle = centre[at]
    is_between = np.zeros(len(middle), bool)
    for before, after in sides:
        low, mid, high = colours[before[at]], colours[middle], colours[after[at]]
        within = (np.minimum(low, high) <= mid) & (mid <= np.maximum(low, high))
        is_between |= within.all(axis=1) & (before[at] != middle) & (after[at] != middle)
    between = np.bincount(middle, is_between, len(codes)) / np.maximum(at_edge, 1)

    are_greys = np.ptp(colours, axis=1).max() == 0
    if shades < (2 if are_greys else 3) or is_between.sum() <= 0.25 * len(middle):
        # One or two thin shades may be outlines drawn as a class, so ask for an exact mixture.
        mixtures = np.flatnonzero(thin & (between > 0.5) & (codes >= COLOUR))
        pure = colours[~thin & (codes >= 0)]
        return np.isin(codes, [codes[i] for i in mixtures if _is_mixture(colours[i], pure)])
    # Resampling leaves specks close to a pure colour; the core of a thin stroke is far from all.
    specks = suspects & ~thin & (solid < 16)
    cores = thin & (between < 0.2) & (counts > 0.02 * counts[thin].sum())
    is_pure = ~(thin | specks) & (codes >= 0)
    for index in sorted(np.flatnonzero(specks | cores), key=lambda index: -counts[index]):
        is_pure[index] = (np.abs(colours[is_pure] - colours[index]).max(axis=1) > 48).all()
    return (thin | specks) & ~is_pure


def _is_mixture(colour: Array, pure: Array) -> bool:
    """Tell whether it lies on the line between two of the pure colours."""
    distance = np.linalg.norm(pure - colour, axis=1)
    direct = np.linalg.norm(pure[:, None] - pure, axis=2)
    return bool((distance[:, None] + distance - direct < 1).any())
