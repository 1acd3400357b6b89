"""What one mask file holds, found window by window."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from hmfseg import limits
from hmfseg.arrays import Array, Bools, Indices
from hmfseg.errors import InputError, LimitError
from hmfseg.io.images.stored import Cache, Stored
from hmfseg.io.labels.codes import BLENDED, COLOUR, UNCOVERED, Runs, code_colour, read_runs
from hmfseg.io.labels.legends import read_note
from hmfseg.windows import Window, cut_tiles

SMALL = 32  # numbers below this look black, so they are indices and not shades
_WINDOW = 2048
FEWEST_INSTANCES = 20


@dataclass(slots=True, eq=False)
class Survey:
    mask: Stored
    counts: Counter[int] = field(default_factory=Counter)  # pixels, by code
    borders: int = 0  # pairs of neighbours that differ
    inner_borders: int = 0  # those that do not involve the commonest code
    zeros: list[int] = field(default_factory=list)  # pixels of code 0, in each plane
    painted: list[int] = field(default_factory=list)  # those of other numbers or colours
    unpainted: frozenset[int] = frozenset()  # planes to leave out
    # Of a NIfTI: (2, rows) and (2, columns), with `zeros` and `painted` through all the planes.
    lines: tuple[Indices, ...] = ()
    unpainted_lines: Bools | None = None  # (rows, columns): places to leave out of every plane


def mask_windows(mask: Stored) -> list[Window]:
    return [tile.core for tile in cut_tiles(mask.header.shape, _WINDOW)]


def survey(mask: Stored, listed: Collection[int] = (), painted: bool = True) -> Survey:
    """Count the codes. A `painted` mask is also checked for blended edges, and for being no mask.

    Codes `listed` in a legend are beyond suspicion.
    """
    note = read_note(mask)
    if note and note.kind not in ("labels", "states"):
        raise InputError(f"{mask.name}: is a map of {note.kind}, not of labels")
    found, cache = Survey(mask), Cache()
    if mask.header.layout and mask.header.layout.kind == "nifti":
        found.lines = tuple(np.zeros((2, side), np.int64) for side in mask.header.shape)
    for plane in range(mask.header.planes):
        found.zeros.append(0)
        found.painted.append(0)
        for window in mask_windows(mask):
            runs = read_runs(mask, plane, window, cache)
            codes = np.array(runs.codes)
            if painted and not note and len(codes) > 1:
                codes[_inspect(found, runs, listed)] = BLENDED
            for code, count in zip(codes.tolist(), runs.counts().tolist(), strict=True):
                found.counts[code] += count
                found.zeros[plane] += count * (code == 0)
                found.painted[plane] += count * (code > 0)
            if found.lines:
                both = np.array([runs.paint(codes == 0), runs.paint(codes > 0)])
                for lines, part, along in zip(found.lines, window.slices, (2, 1), strict=True):
                    lines[:, part] += np.count_nonzero(both, axis=along)
            if sum(code >= 0 for code in found.counts) > limits.MAX_CLASSES + 1:
                raise too_many(mask.name)
    return found


def too_many(name: str) -> LimitError:
    return LimitError(
        f"{name}: has too many colours or values for a mask (the limit is {limits.MAX_CLASSES} "
        "classes); is it a photo, or instance ids with a number for each object?"
    )


def _inspect(found: Survey, runs: Runs, listed: Collection[int]) -> Bools:
    """Count the borders, refuse what is no mask, and tell which codes are blends."""
    mask, codes, counts = found.mask, np.array(runs.codes), runs.counts()
    which = runs.paint(np.arange(len(codes), dtype=np.min_scalar_type(len(codes))))
    borders, commonest = 0, np.argmax(counts * (codes != UNCOVERED))
    for first, second in ((which[1:], which[:-1]), (which[:, 1:], which[:, :-1])):
        differs = first != second
        borders += int(np.count_nonzero(differs))
        sides = np.stack([first[differs], second[differs]])
        sides = sides[:, (codes[sides] != UNCOVERED).all(axis=0)]
        found.inner_borders += int(np.count_nonzero((sides != commonest).all(axis=0)))
    found.borders += borders

    suspects = (codes >= 0) & ~np.isin(codes, list(listed))
    if suspects.sum() > SMALL and borders > which.size:
        raise too_many(mask.name)
    if suspects.sum() >= FEWEST_INSTANCES and _are_instances(codes, counts, which):
        raise InputError(
            f"{mask.name}: looks like instance ids, with a number for each of {len(codes) - 1} "
            "objects; give all objects of a class one value, or name the classes in a --legend"
        )
    may_be_shades = mask.palette is not None or codes[-1] >= 128
    if len(codes) < 3 or not may_be_shades:
        return np.zeros(len(codes), bool)
    if mask.palette is None:
        colours = np.array([code_colour(max(code, 0)) for code in runs.codes], np.int16)
    else:
        colours = mask.palette[np.maximum(codes, 0), :3].astype(np.int16)
    blends = _blends(which, codes, counts, colours, suspects)
    if counts[blends].sum() > which.size / 2:
        raise too_many(mask.name)
    return blends


def _are_instances(codes: Indices, counts: Indices, which: Indices) -> bool:
    """Whether nearly every number is one blob on a background of 0."""
    if codes[0] != 0 or codes[-1] >= COLOUR or counts[0] < 5 * np.median(counts):
        return False
    if codes[-1] > 1.25 * len(codes):  # instance ids run 1, 2, 3, with few gaps
        return False
    from skimage.measure import label

    return bool(label(which).max() < 1.1 * len(codes))


def _blends(
    which: Indices, codes: Indices, counts: Indices, colours: Array, suspects: Bools
) -> Bools:
    """A blend fills no area and lies, in colour, between its neighbours on either side.

    A stroke fills no area either, but has the same background on both sides.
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
    """Whether it lies on the line between two of the pure colours."""
    distance = np.linalg.norm(pure - colour, axis=1)
    direct = np.linalg.norm(pure[:, None] - pure, axis=2)
    return bool((distance[:, None] + distance - direct < 1).any())
