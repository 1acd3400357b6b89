"""Parting touching objects at their necks, by a watershed on the distance from the outline."""

from itertools import pairwise

import numpy as np
from scipy import ndimage
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from hmfseg.arrays import UNLABELLED, Array, Bools, Indices
from hmfseg.measuring.runs import joined, painted, runs_of
from hmfseg.measuring.sweep import ReadKeys, sweep
from hmfseg.windows import Shape, Window, cut_tiles

# A part stands alone if its radius exceeds its neck's by this share, and by this many pixels more.
# Less would cut objects at every ripple of their outlines; more would leave close pairs whole.
_NECK_SHARE, _NECK_PIXELS = 0.1, 0.7
_FEWEST_PIXELS = 18  # two parts of 3 x 3; nothing thinner can be wider than a neck
WINDOW, MARGIN = 1024, 256  # a larger clump is split in windows, which bounds the memory
_CORNERS = np.ones((3, 3), bool)


def split(read: ReadKeys, shape: Shape, aspect: float, left_whole: int | None) -> ReadKeys:
    """Keys that tell the parts apart. `aspect` is a pixel's height over its width."""

    def read_others(window: Window) -> Array:
        indices = read(window)
        return (
            indices if left_whole is None else np.where(indices == left_whole, UNLABELLED, indices)
        )

    sides = max(aspect, 1), max(1 / aspect, 1)
    found: list[Indices] = [np.zeros((0, 4), np.int32)]
    for finished in sweep(read_others, shape, keep_runs=True):
        finished = finished.only(finished.blobs.pixels >= _FEWEST_PIXELS)
        bounds = np.searchsorted(finished.runs[:, 0], np.arange(len(finished.blobs) + 1))
        found += [_parts(finished.runs[first:last], sides) for first, last in pairwise(bounds)]
    parts = np.concatenate(found)
    parts = parts[np.argsort(parts[:, 1])]
    return lambda window: painted(parts, window) << 8 | read(window)


def _parts(runs: Indices, sides: tuple[float, float]) -> Indices:
    """The runs of one object's parts, with each part's number; but none of the part numbered 0."""
    corner = np.array([0, runs[0, 1] - 1, *[runs[:, 2].min() - 1] * 2], np.int32)
    runs = runs - corner
    runs[:, 0] = 1
    shape = int(runs[-1, 1]) + 2, int(runs[:, 3].max()) + 1
    if shape[0] * shape[1] <= (WINDOW + 2 * MARGIN) ** 2:
        basins = _basins(painted(runs, Window.whole(shape)) > 0, sides)
        parts = runs_of(basins * (basins > 1)) if basins.max() > 1 else runs[:0]
    else:
        parts = _in_windows(runs, shape, sides)
    return (parts + corner).astype(np.int32)


def _basins(inside: Bools, sides: tuple[float, float]) -> Indices:
    """The parts, numbered from 1."""
    distance = ndimage.distance_transform_edt(inside, sides)
    # On this scale, a peak that stands alone rises a fixed amount above its neck.
    height = np.log(distance + max(sides) * _NECK_PIXELS / _NECK_SHARE).astype(np.float32)
    if np.count_nonzero(inside & (height == ndimage.maximum_filter(height, 3))) > 1:
        levelled = reconstruction(height - np.float32(np.log1p(_NECK_SHARE)), height)
        tops, count = ndimage.label(local_maxima(levelled) & inside, _CORNERS)
        if count > 1:
            basins = watershed(-height, tops, connectivity=2, mask=inside)
            return np.where(inside & (basins == 0), count + 1, basins)
    return inside.astype(np.int32)


def _in_windows(runs: Indices, shape: Shape, sides: tuple[float, float]) -> Indices:
    """Parts that two windows see on one pixel of their seam are one part."""
    parts, seams, count = [], [], 1
    for tile in cut_tiles(shape, WINDOW, MARGIN):
        core, inside = tile.core, painted(runs, tile.padded) > 0
        if not inside[core.within(tile.padded).slices].any():
            continue
        basins = _basins(inside, sides)
        basins[inside] += count - 1
        count = int(basins.max()) + 1
        own = runs_of(basins[core.within(tile.padded).slices])
        parts.append((own + np.array([0, core.top, core.left, core.left])).astype(np.int32))
        seam = core.grown(1, shape)
        near = basins[seam.within(tile.padded).slices]
        near[2:-2, 2:-2] = 0
        rows, columns = np.nonzero(near)
        seams.append([(rows + seam.top) * shape[1] + columns + seam.left, near[rows, columns]])
    places, numbers = np.concatenate(seams, axis=1)
    _, first, which = np.unique(places, return_index=True, return_inverse=True)
    found = np.concatenate(parts)
    found[:, 0] = joined(count, numbers, numbers[first[which]])[1][found[:, 0]]
    return found
