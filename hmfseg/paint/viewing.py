"""The part of an image that is held for painting, and a model's labels on what is visible of it."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hmfseg.arrays import Array, Bools, Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.planes import Plane, probe, some_planes
from hmfseg.model.pipeline import Pipeline
from hmfseg.paint.brushes import Brushes
from hmfseg.pixels import Pixels
from hmfseg.settings import SegmentSettings
from hmfseg.threads import ordered_map
from hmfseg.windows import TILE_STEP, Tile, Window, cut_tiles

_HELD_SIDE, _HELD_BYTES = 3072, 2**28  # larger fills a screen from further out, and loads slower
_TILE = 1024  # of an image too large to label whole after each stroke
_OVERVIEW_CELLS, _OVERVIEW_CELL, _OVERVIEW_READ = 32, 32, 512


@dataclass(frozen=True, slots=True)
class Place:
    """A window of one plane of one image."""

    image: int
    plane: int
    window: Window


@dataclass(frozen=True, slots=True, eq=False)
class Canvas:
    """All of a plane of ordinary size, or a window of a huge one."""

    image: int
    plane: Plane
    window: Window
    pixels: Pixels

    @property
    def is_whole(self) -> bool:
        return self.window.shape == self.plane.shape

    def sample(self, count: int) -> Floats:
        """Sample its pixels and the rest of its stack, which may be far brighter or darker."""
        parts = [self.pixels]
        with suppress(InputError):  # a damaged plane is named when it comes into view
            for plane in some_planes(self.plane) if self.plane.stored.header.planes > 1 else ():
                parts += probe(plane)
        return np.concatenate([part.sample(count // len(parts) + 1) for part in parts])


def held_window(plane: Plane, visible: Window) -> Window:
    """Choose the window to hold in memory. It moves in steps, so small pans load nothing."""
    affordable = math.isqrt(_HELD_BYTES // (plane.channels * plane.dtype.itemsize))
    step = max(min(affordable, _HELD_SIDE) // 3 // TILE_STEP, 1) * TILE_STEP
    if math.prod(plane.shape) <= 2 * (3 * step) ** 2:
        return Window.whole(plane.shape)
    middle = (visible.top + visible.bottom) // 2, (visible.left + visible.right) // 2
    top, left = (
        min(max(at, 0), size - 1) // step * step
        for at, size in zip(middle, plane.shape, strict=True)
    )
    return Window(top, left, top + step, left + step).grown(step, plane.shape)


def overview(plane: Plane) -> Iterator[tuple[Array, int]]:
    """Yield a small picture of a huge plane as it fills, with the side of its pixels.

    Past some 250 megapixels, a corner of each cell stands for the cell.
    """
    step = -(-max(plane.shape) // (_OVERVIEW_CELLS * _OVERVIEW_CELL))
    small = np.zeros((*(-(-size // step) for size in plane.shape), plane.channels), plane.dtype)
    side, inner = step * _OVERVIEW_CELL, min(step, _OVERVIEW_READ // _OVERVIEW_CELL)
    whole, reach = Window.whole(plane.shape), inner * _OVERVIEW_CELL
    for top in range(0, whole.bottom, side):
        for left in range(0, whole.right, side):
            read = plane.read(whole.overlap(Window(top, left, top + reach, left + reach)))
            cell = small[top // step :, left // step :][:_OVERVIEW_CELL, :_OVERVIEW_CELL]
            cell[:] = read.values[::inner, ::inner][: cell.shape[0], : cell.shape[1]]
        yield small, step


@dataclass(frozen=True, slots=True, eq=False)
class Preview:
    """What a model says of a canvas. Outside the tiles that are `done`, all is 0."""

    canvas: Canvas
    model: Pipeline
    numbers: Indices  # of the brushes; 0 also where there is no data
    confidence: Floats
    unfamiliar: Bools
    height: Indices  # from a model of objects, what its decoder reads
    objects: Indices | None = None  # and their numbers from 1, or 0 between them
    done: frozenset[Tile] = frozenset()

    @classmethod
    def blank(cls, canvas: Canvas, model: Pipeline) -> "Preview":
        """Make a preview in which nothing is labelled yet."""
        numbers, confidence, unfamiliar, height = (np.zeros(canvas.window.shape, k) for k in "Bf?B")
        return cls(canvas, model, numbers, confidence, unfamiliar, height)

    def unfamiliar_share(self) -> float:
        """Return the share of the labelled pixels that are unlike the training images."""
        return float(np.count_nonzero(self.unfamiliar) / (np.count_nonzero(self.numbers) or 1))

    def object_count(self) -> int | None:
        """Count the objects, or return None if the model finds only classes."""
        if self.objects is None:
            return None
        return int(np.count_nonzero(np.bincount(self.objects.ravel())[1:]))

    def shares(self) -> dict[int, float]:
        """Return each brush number's share of the labelled pixels."""
        counts = np.bincount(self.numbers.ravel())[1:]
        return {n + 1: float(counts[n] / counts.sum()) for n in np.flatnonzero(counts).tolist()}

    def extended(
        self, visible: Window, brushes: Brushes, jobs: int, check: Callable[[], None]
    ) -> "Preview":
        """Label all that is visible. `check` is called before each tile, and may raise."""
        canvas, model = self.canvas, self.model
        is_small = len(cut_tiles(canvas.plane.shape, 2 * _TILE)) == 1
        wanted = visible.overlap(canvas.window)
        tiles = [
            tile
            for tile in model.tiles(canvas.plane.stored, None if is_small else _TILE)
            if tile not in self.done and (is_small or min(tile.core.overlap(wanted).shape) > 0)
        ]
        if not tiles:
            return self
        raster, table = model.preprocess(canvas.plane), np.zeros(256, np.uint8)
        for index, value in enumerate(model.classes.values):
            table[index] = brush.number if (brush := brushes.find(value=value)) else 0

        def label(tile: Tile) -> None:
            check()
            found = model.segment_tile(raster, tile, SegmentSettings())
            part = tile.core.overlap(canvas.window)
            source, target = part.within(tile.core).slices, part.within(canvas.window).slices
            self.numbers[target] = table.take(found.indices[source])
            self.confidence[target] = np.nan_to_num(found.confidence[source])
            if found.unfamiliar is not None:
                self.unfamiliar[target] = found.unfamiliar[source]
            if found.height is not None:
                self.height[target] = found.height[source]

        list(ordered_map(label, tiles, jobs))
        return replace(self, objects=self._decoded(), done=self.done.union(tiles))

    def _decoded(self) -> Indices | None:
        """Number the objects. Of a volume's, only the cross-sections in this plane are seen."""
        if not self.model.objects:
            return None
        decoder = self.model.decoder(self.canvas.plane.stored)
        if self.model.sees_volumes and self.canvas.plane.stored.header.planes > 1:
            flat = decoder.on_grid(1, *decoder.spacing[1:])
            decoder = replace(flat, least_size=decoder.least_size ** (2 / 3))
        return decoder.decode_array(self.height[None])[0]
