"""Parting touching objects at their necks, by a watershed on the distance from the outline.

The runs of a volume are those of one tall picture, which has each plane below the one before.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from statistics import geometric_mean

import numpy as np
from scipy import ndimage
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from hmfseg.arrays import UNLABELLED, Array, Bools, Indices
from hmfseg.measuring.runs import joined, painted, runs_of
from hmfseg.measuring.solids import sweep_volume
from hmfseg.measuring.sweep import ReadKeys, sweep
from hmfseg.windows import Shape, Window

# A part stands alone if its radius exceeds its neck's by this share, and by this many pixels more.
# Less would cut objects at every ripple of their outlines; more would leave close pairs whole.
_NECK_SHARE, _NECK_PIXELS = 0.1, 0.7
_FEWEST_PIXELS = 18  # two parts of 3 x 3; nothing thinner can be wider than a neck
# By dimensions: the side and margin of the boxes in which a larger clump is split, to bound memory.
BOXES = {2: (1024, 256), 3: (104, 40)}

Sides = Sequence[float]  # of a pixel: between planes if it has that, down, and across


def split(
    reads: Sequence[ReadKeys], shape: Shape, sides: Sides, left_whole: int | None
) -> list[ReadKeys]:
    """Keys that tell the parts apart, for one plane or for each plane of a volume."""

    def others(read: ReadKeys, window: Window) -> Array:
        indices = read(window)
        return (
            indices if left_whole is None else np.where(indices == left_whole, UNLABELLED, indices)
        )

    def keys(plane: int, window: Window) -> Array:
        return painted(parts, _in_plane(window, plane, shape[0])) << 8 | reads[plane](window)

    sides, rest = [side / min(sides) for side in sides], [partial(others, read) for read in reads]
    is_flat = len(sides) == 2
    lines = shape[:1] if is_flat else (len(reads), shape[0])
    found: list[Indices] = [np.zeros((0, 4), np.int32)]
    for finished in sweep(rest[0], shape, True) if is_flat else sweep_volume(rest, shape, "runs"):
        finished = finished.only(finished.blobs.pixels >= _FEWEST_PIXELS)
        bounds = np.searchsorted(finished.runs[:, 0], np.arange(len(finished.blobs) + 1))
        found += [_parts(finished.runs[a:b], lines, sides) for a, b in pairwise(bounds)]
    parts = np.concatenate(found)
    parts = parts[np.argsort(parts[:, 1])]
    return [partial(keys, plane) for plane in range(len(reads))]


def _in_plane(window: Window, plane: int, rows: int) -> Window:
    above = plane * rows
    return Window(window.top + above, window.left, window.bottom + above, window.right)


def _moved(runs: Indices, lines: Sequence[int], corner: Indices, into: Sequence[int]) -> Indices:
    """The runs of a box that has `lines` as its planes and rows, placed at `corner` of another."""
    plane, row = np.divmod(runs[:, 1], lines[-1])
    moved = runs.astype(np.int32)
    moved[:, 1] = row + corner[-2] + ((plane + corner[0]) * into[-1] if len(lines) > 1 else 0)
    moved[:, 2:] += corner[-1]
    return moved


def _parts(runs: Indices, lines: Sequence[int], sides: Sides) -> Indices:
    """The runs of one object's parts, with each part's number; but none of the part numbered 0."""
    places = np.divmod(runs[:, 1], lines[-1])[-len(lines) :]
    corner = np.array([*(each.min() for each in places), runs[:, 2].min()]) - 1
    shape = ([*(each.max() + 2 for each in places), runs[:, 3].max() + 1] - corner).tolist()
    runs = _moved(runs, lines, -corner, shape[:-1])
    runs[:, 0] = 1
    side, margin = BOXES[len(shape)]
    if math.prod(shape) <= (side + 2 * margin) ** len(shape):
        tall = Window(0, 0, math.prod(shape[:-1]), shape[-1])
        basins = _basins(painted(runs, tall).reshape(shape) > 0, sides).reshape(tall.shape)
        parts = runs_of(basins * (basins > 1)) if basins.max() > 1 else runs[:0]
    else:
        parts = _in_boxes(runs, shape, sides)
    return _moved(parts, shape[:-1], corner, lines)


def _basins(inside: Bools, sides: Sides) -> Indices:
    """The parts, numbered from 1."""
    # On this scale, a peak that stands alone rises a fixed amount above its neck.
    least = geometric_mean(sides) * _NECK_PIXELS / _NECK_SHARE
    height = np.log(ndimage.distance_transform_edt(inside, sides) + least).astype(np.float32)
    if np.count_nonzero(inside & (height == ndimage.maximum_filter(height, 3))) > 1:
        levelled = reconstruction(height - np.float32(np.log1p(_NECK_SHARE)), height)
        tops, count = ndimage.label(local_maxima(levelled) & inside, np.ones([3] * inside.ndim))
        if count > 1:
            basins = watershed(-height, tops, connectivity=inside.ndim, mask=inside)
            return np.where(inside & (basins == 0), count + 1, basins)
    return inside.astype(np.int32)


def _boxes(shape: Sequence[int], sides: Sides) -> Iterator[tuple[Indices, Indices]]:
    """Cores and their surroundings, as (2, axes) starts and ends. They are cubes in real space."""
    stretch = geometric_mean(sides) / np.array(sides)
    side, margin = (np.ceil(length * stretch).astype(int) for length in BOXES[len(shape)])
    cuts = [
        pairwise([*range(0, end, step if end > step + 2 * extra else end), end])
        for end, step, extra in zip(shape, side, margin, strict=True)
    ]
    for spans in product(*cuts):
        core = np.transpose(spans)
        yield core, np.clip(core + np.array([-margin, margin]), 0, shape)


def _cut(array: Array, box: Indices, outer: Indices) -> Array:
    """What an array that fills `outer` has of `box`."""
    return array[tuple(slice(*span) for span in np.maximum(box - outer[0], 0).T)]


def _in_boxes(runs: Indices, shape: Sequence[int], sides: Sides) -> Indices:
    """Parts that two boxes see on one pixel of their seam are one part."""
    parts, pairs, count = [], [np.zeros((2, 0), np.int64)], 1
    seams: dict[bytes, Array] = {}  # by their boxes, until the other side has been split
    for core, outer in _boxes(shape, sides):
        window = Window(*outer[:, -2:].ravel().tolist())
        planes = range(*outer[:, 0]) if len(shape) > 2 else [0]
        inside = np.array([painted(runs, _in_plane(window, p, shape[-2])) > 0 for p in planes])
        inside, near = inside.reshape(outer[1] - outer[0]), core + np.array([[-1], [1]])
        if not _cut(inside, near, outer).any():
            continue
        basins = _basins(inside, sides)
        basins[inside] += count - 1
        count = int(basins.max()) + 1
        own = _cut(basins, core, outer)
        own_runs = runs_of(own.reshape(-1, own.shape[-1]))
        parts.append(_moved(own_runs, own.shape[:-1], core[0], shape[:-1]))
        for end, axis in np.ndindex(core.shape):
            seam = near.copy()
            seam[:, axis] = core[end, axis] - 1, core[end, axis] + 1
            numbers = _cut(basins, seam, outer)
            if end:
                seams[seam.tobytes()] = numbers[numbers > 0]
            elif (earlier := seams.pop(seam.tobytes(), None)) is not None:
                codes = np.unique(earlier.astype(np.int64) << 32 | numbers[numbers > 0])
                pairs.append(np.array(np.divmod(codes, 1 << 32)))
    found = np.concatenate(parts)
    found[:, 0] = joined(count, *np.concatenate(pairs, axis=1))[1][found[:, 0]]
    return found
