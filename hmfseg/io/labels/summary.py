"""What one mask file holds, found window by window."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from hmfseg import limits
from hmfseg.arrays import Array, Bools, Indices
from hmfseg.errors import InputError, LimitError
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.codes import (
    BLENDED,
    COLOUR,
    UNCOVERED,
    Runs,
    code_colour,
    mask_windows,
    read_runs,
)
from hmfseg.io.labels.instances import (
    FEWEST_INSTANCES,
    is_named_as_instances,
    may_hold_instances,
    numbers_are_objects,
)
from hmfseg.io.labels.legends import read_map_metadata
from hmfseg.windows import Window

SMALL = 32  # numbers below this look black, so they are indices and not shades
_FEWEST_COUNTS = 4  # different numbers of objects; classes, too, may be missing from some masks


@dataclass(slots=True, eq=False)
class MaskSummary:
    mask: StoredImage
    counts: Counter[int] = field(default_factory=Counter)  # pixels, by code
    borders: int = 0  # pairs of neighbours that differ
    inner_borders: int = 0  # those that do not involve the commonest code
    has_instances: bool = False  # a number for each object; the other fields are then incomplete
    blank: list[int] = field(default_factory=list)  # pixels of the background, in each plane
    painted: list[int] = field(default_factory=list)  # those of other numbers or colours
    unpainted: frozenset[int] = frozenset()  # planes to leave out
    # Of a NIfTI: (2, rows) and (2, columns), with `blank` and `painted` through all the planes.
    lines: tuple[Indices, ...] = ()
    unpainted_lines: Bools | None = None  # (rows, columns): places to leave out of every plane


def summarise_mask(
    mask: StoredImage, listed: Collection[int] = (), painted: bool = True
) -> MaskSummary:
    """Count the codes. A `painted` mask is also checked for blended edges, and for being no mask.

    Codes `listed` in a legend are neither blends nor instance numbers.
    """
    metadata = read_map_metadata(mask)
    if metadata and metadata.kind not in ("labels", "states"):
        raise InputError(f"{mask.name}: is a map of {metadata.kind}, not of labels")
    found, cache, unlisted = MaskSummary(mask), Cache(), set[int]()
    if mask.header.is_anatomical:
        found.lines = tuple(np.zeros((2, side), np.int64) for side in mask.header.shape)
    is_open = may_hold_instances(mask)
    if is_open and is_named_as_instances(mask) and not listed:
        return MaskSummary(mask, has_instances=True)
    for plane in range(mask.header.planes):
        found.blank.append(0)
        found.painted.append(0)
        for window in mask_windows(mask):
            runs = read_runs(mask, plane, window, cache)
            if is_open:
                unlisted.update(code for code in runs.codes if code > 0 and code not in listed)
                is_open = len(unlisted) < FEWEST_INSTANCES
                if not is_open and numbers_are_objects(mask, listed):
                    return MaskSummary(mask, has_instances=True)
            codes = np.array(runs.codes)
            if painted and not metadata and len(codes) > 1:
                codes[_inspect(found, runs, listed)] = BLENDED
            _count(found, runs, codes, window)
            if sum(code >= 0 for code in found.counts) > limits.MAX_CLASSES + 1:
                raise too_many(mask.name)
    return found


def summarise_labels(labels: StoredImage, listed: Collection[int] = ()) -> MaskSummary:
    """MaskSummary a label map. A class that its model found nowhere is still one of its classes."""
    found = summarise_mask(labels, listed, painted=False)
    if metadata := read_map_metadata(labels):
        found.counts.update({entry.value or 0: 0 for entry in metadata.entries})
    return found


def _count(found: MaskSummary, runs: Runs, codes: Indices, window: Window) -> None:
    """Add a window of the last plane. `codes` are those of `runs`, with the blends marked."""
    pixels = runs.counts()
    for code, count in zip(codes.tolist(), pixels.tolist(), strict=True):
        found.counts[code] += count
    is_blank = (codes == found.mask.background) & (found.mask.background != found.mask.nodata)
    is_painted = (codes >= 0) & (codes != found.mask.background)
    found.blank[-1] += int(pixels[is_blank].sum())
    found.painted[-1] += int(pixels[is_painted].sum())
    if found.lines:
        both = np.array([runs.paint(is_blank), runs.paint(is_painted)])
        for lines, part, along in zip(found.lines, window.slices, (2, 1), strict=True):
            lines[:, part] += np.count_nonzero(both, axis=along)


def instance_masks(
    summaries: Sequence[MaskSummary], listed: Collection[int] = ()
) -> list[StoredImage]:
    """Return the masks which show that the set numbers objects, and not classes.

    Few objects look like classes, unless each mask counts from 1 to a number of its own.
    """
    if many := [found.mask for found in summaries if found.has_instances]:
        return many
    numbers = [{code for code in found.counts if code > 0} for found in summaries]
    if (
        listed
        or len({len(own) for own in numbers if own}) < _FEWEST_COUNTS
        or any(max(own, default=0) != len(own) for own in numbers)
    ):
        return []
    masks = [found.mask for found, own in zip(summaries, numbers, strict=True) if own]
    are_objects = all(may_hold_instances(mask) and numbers_are_objects(mask) for mask in masks)
    return masks if are_objects else []


def too_many(name: str) -> LimitError:
    return LimitError(
        f"{name}: has too many colours or values for a mask (the limit is {limits.MAX_CLASSES} "
        "classes); is it a photo, or instance ids with a number for each object?"
    )


def _inspect(found: MaskSummary, runs: Runs, listed: Collection[int]) -> Bools:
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
