"""Segmenting at the model's scale, for a map of the image's own size."""

import math
from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import Array, Bools, Floats
from hmfseg.io.images.rescaled import Resizing
from hmfseg.model.segmenter import Segmenter
from hmfseg.stages.protocols import PixelLabels
from hmfseg.windows import TILE_STEP, Shape, Tile, Window, cut_tiles


@dataclass(frozen=True, slots=True)
class ScaledTile(Tile):
    """A tile of the map, whose labels are resampled from those of `inner`."""

    inner: Tile  # of the image at the model's scale

    @property
    def resizing(self) -> Resizing:
        return Resizing(self.inner.image_shape, self.image_shape)

    def nearest(self, values: Array) -> Array:
        """Resample values of the inner core to this one, by nearest neighbour."""
        return self.resizing.nearest(values, self.inner.core, self.core)

    def height(self, inner: Array, is_object: Bools) -> Array:
        """Resample the inner tile's uint8 height, which stays above 0 just where objects are."""
        smooth = self.resizing.resample(inner, self.inner.core, self.core)
        return np.maximum(smooth + 0.5, 1).astype(np.uint8) * is_object

    def labels(self, inner: PixelLabels, keep_probabilities: bool) -> PixelLabels:
        """Resample the inner tile's labels, whose probabilities are NaN at gaps.

        It interpolates the probabilities, so that outlines stay smooth.
        """
        if inner.probabilities is None:
            return PixelLabels(self.nearest(inner.indices), self.nearest(inner.confidence), None)
        shape, classes = self.core.shape, inner.probabilities.shape[2]
        indices, best = np.zeros(shape, np.uint8), np.zeros(shape, np.float32)
        total = np.full(shape, np.finfo(np.float32).tiny)
        kept: Floats | None = (
            np.empty((*shape, classes), np.float32) if keep_probabilities else None
        )
        for index in range(classes):
            known = np.nan_to_num(inner.probabilities[..., index])
            share = self.resizing.resample(known, self.inner.core, self.core)
            indices[share > best] = index
            np.maximum(best, share, out=best)
            total += share
            if kept is not None:
                kept[..., index] = share
        if kept is not None:
            kept /= total[..., None]
        return PixelLabels(indices, best / total, kept)


def scaled_tiles(
    segmenter: Segmenter, shape: Shape, working: Shape, size: int | None
) -> list[Tile]:
    """Cut an image of `shape`, which is segmented at the size `working`."""
    if segmenter.needs_whole(working):
        return [scaled_tile(segmenter, Window.whole(shape), shape, working)]
    steps, (size, _) = Resizing(working, shape).steps, segmenter.tiling(size)
    size = max(int(size / max(*steps, 1)) // TILE_STEP, 1) * TILE_STEP
    return [scaled_tile(segmenter, tile.core, shape, working) for tile in cut_tiles(shape, size)]


def scaled_tile(segmenter: Segmenter, core: Window, shape: Shape, working: Shape) -> ScaledTile:
    """Return the tile that labels a window of an image of `shape` at the size `working`."""
    if segmenter.needs_whole(working):
        return ScaledTile(core, core, shape, Tile.whole(working))
    needed, (_, margin) = Resizing(working, shape).needed(core), segmenter.tiling(TILE_STEP)
    step = math.gcd(segmenter.features.alignment, TILE_STEP)
    inner = Window(
        needed.top // step * step,
        needed.left // step * step,
        min(needed.bottom + -needed.bottom % step, working[0]),
        min(needed.right + -needed.right % step, working[1]),
    )
    return ScaledTile(core, core, shape, Tile(inner, inner.grown(margin, working), working))
