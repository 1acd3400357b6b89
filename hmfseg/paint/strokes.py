"""The strokes on one image, of which only the painted squares are held, and their file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.io.images.header import Header
from hmfseg.io.maps.forms import MapForm, MapPiece, in_format, with_suffix
from hmfseg.io.maps.writing import open_map
from hmfseg.paint.brushes import Brushes
from hmfseg.windows import TILE_STEP, Window

Square = tuple[int, int, int]  # plane, top, left

# Past this many pixels a PNG, strips or a GIS's overviews take too long to write at each stroke.
_QUICK_PIXELS = 2**24


def _square(top: int, left: int) -> Window:
    return Window(top, left, top + TILE_STEP, left + TILE_STEP)


def _corners(window: Window) -> Iterator[tuple[int, int]]:
    spans = (window.top, window.bottom), (window.left, window.right)
    rows, columns = (range(start - start % TILE_STEP, end, TILE_STEP) for start, end in spans)
    return product(rows, columns)


@dataclass(frozen=True, eq=False)
class Strokes:
    """Brush numbers, with 0 for unpainted. It never changes, so threads and undo can share it."""

    squares: Mapping[Square, Indices] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.squares)

    @cached_property
    def counts(self) -> Indices:
        """Painted pixels, by brush number."""
        counts = np.zeros(256, np.int64)
        for numbers in self.squares.values():
            counts += np.bincount(numbers[numbers != 0], minlength=256)
        return counts

    @cached_property
    def planes(self) -> frozenset[int]:
        return frozenset(plane for plane, _, _ in self.squares)

    def differing_planes(self, other: "Strokes") -> list[int]:
        keys = {*self.squares, *other.squares}
        return sorted({k[0] for k in keys if self.squares.get(k) is not other.squares.get(k)})

    def touches(self, plane: int, window: Window) -> bool:
        """Whether a painted square meets the window."""
        return any((plane, *corner) in self.squares for corner in _corners(window))

    def read(self, plane: int, window: Window) -> Indices:
        out = np.zeros(window.shape, np.uint8)
        for corner in _corners(window):
            if (numbers := self.squares.get((plane, *corner))) is not None:
                part = window.overlap(square := _square(*corner))
                out[part.within(window).slices] = numbers[part.within(square).slices]
        return out

    def written(self, plane: int, window: Window, numbers: Array) -> "Strokes":
        """With `numbers` in the window. It is the same object if they change nothing."""
        changed = {}
        for corner in _corners(window):
            part = window.overlap(square := _square(*corner))
            new = numbers[part.within(window).slices]
            if not np.array_equal(new, self.read(plane, part)):
                changed[plane, *corner] = whole = self.read(plane, square)
                whole[part.within(square).slices] = new
        return self._with(changed)

    def without(self, number: int) -> "Strokes":
        return self._with(
            {key: old * (old != number) for key, old in self.squares.items() if number in old}
        )

    def _with(self, changed: dict[Square, Indices]) -> "Strokes":
        if not changed:
            return self
        kept = {key: old for key, old in self.squares.items() if key not in changed}
        return Strokes(kept | {key: new for key, new in changed.items() if new.any()})


def stroke_form(image: Header, brushes: Brushes, continues: str | None) -> MapForm:
    """Plain values. Names and colours are in the legend alone, so that none can be out of date."""
    if image.container == ".zarr":  # a folder cannot be replaced in one step, and is slow to write
        image = with_suffix(image, ".tif")
    if Window.whole(image.shape).area > _QUICK_PIXELS:
        image = replace(in_format(replace(image, grid=None), True), tiled=True)
    note = {"map": "labels", "classes": [], "by_colour": False, "ignored": []}
    own = {"unlabelled": brushes.unlabelled, "strokes": True, "continues": continues}
    dtype = np.min_scalar_type(max([brushes.unlabelled, *(brush.value for brush in brushes)]))
    return MapForm(image, dtype, note | own, nodata=brushes.unlabelled)


def write_strokes(path: Path, form: MapForm, strokes: Strokes, brushes: Brushes) -> None:
    values = np.full(256, brushes.unlabelled, form.dtype)
    values[[brush.number for brush in brushes]] = [brush.value for brush in brushes]
    whole = Window.whole(form.header.shape)
    width = TILE_STEP if form.is_tiled else whole.right
    corners = product(range(0, whole.bottom, TILE_STEP), range(0, whole.right, width))
    cores = [whole.overlap(Window(top, at, top + TILE_STEP, at + width)) for top, at in corners]
    blanks: dict[tuple[int, int], MapPiece] = {}  # most of a large file, and encoded only once
    with open_map(path, form) as add:
        for plane, core in product(range(form.header.planes), cores):
            is_blank = not strokes.touches(plane, core)
            if is_blank and (piece := blanks.get(core.shape)):
                add(MapPiece(plane, core, piece.pixels, piece.segments))
                continue
            add(piece := form.encode(plane, core, values.take(strokes.read(plane, core))))
            if is_blank:
                blanks[core.shape] = piece
