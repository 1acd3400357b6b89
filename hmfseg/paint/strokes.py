"""The strokes on one image, of which only the painted squares are held, and their file."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.accepted import accepted_metadata, pack_square, read_accepted
from hmfseg.io.labels.codes import mask_windows
from hmfseg.io.maps.specs import MapPiece, MapSpec, with_suffix
from hmfseg.io.maps.writing import open_map
from hmfseg.paint.brushes import Brushes
from hmfseg.windows import TILE_STEP, Window

ACCEPTED = 256  # added to the brush number of a label that was accepted from a model
NUMBERS = np.dtype(np.uint16)

Square = tuple[int, int, int]  # plane, top, left

# Past this many pixels a PNG, strips or a GIS's overviews take too long to write at each stroke.
_QUICK_PIXELS = 2**24


def _square(top: int, left: int) -> Window:
    return Window(top, left, top + TILE_STEP, left + TILE_STEP)


def _corners(window: Window) -> Iterator[tuple[int, int]]:
    spans = (window.top, window.bottom), (window.left, window.right)
    rows, columns = (range(start - start % TILE_STEP, end, TILE_STEP) for start, end in spans)
    return product(rows, columns)


@dataclass(frozen=True, slots=True)
class _Packed:
    """A square's brush numbers, compressed so that a whole mask takes as little as its file."""

    data: bytes
    counts: tuple[tuple[int, int], ...]  # each number other than 0, and its pixels
    accepted: str  # those pixels as the file's metadata has them, or "" if there are none

    @classmethod
    def of(cls, numbers: Indices) -> "_Packed":
        counts = enumerate(np.bincount(numbers.ravel()).tolist())
        data = zlib.compress(numbers.astype(NUMBERS).tobytes(), 1)
        has_accepted = numbers.max() > ACCEPTED
        # Gaps go with the accepted pixels, which leaves only the strokes to store.
        accepted = pack_square((numbers > ACCEPTED) | (numbers == 0)) if has_accepted else ""
        return cls(data, tuple((n, c) for n, c in counts if n and c), accepted)

    def numbers(self) -> Indices:
        return np.frombuffer(zlib.decompress(self.data), NUMBERS).reshape(TILE_STEP, TILE_STEP)


@dataclass(frozen=True, eq=False)
class Strokes:
    """An image's brush numbers, with 0 for unpainted, and with `ACCEPTED` added to some.

    Threads and undo share it unchanged.
    """

    squares: Mapping[Square, _Packed] = field(default_factory=dict)

    @classmethod
    def of(cls, mask: StoredImage, read: Callable[[int, Window], Indices]) -> "Strokes":
        """Gather the brush numbers that `read` gives for each plane and window of a mask.

        The mask has been conformed, so it knows which of them were accepted.
        """
        squares: dict[Square, _Packed] = {}
        for plane, window in product(range(mask.header.planes), mask_windows(mask)):
            numbers = read(plane, window)
            if mask.accepted:
                is_accepted = read_accepted(mask.accepted, plane, window) & (numbers > 0)
                numbers = numbers + NUMBERS.type(ACCEPTED) * is_accepted
            squares |= cls().written(plane, window, numbers).squares
        return cls(squares)

    def __bool__(self) -> bool:
        return bool(self.squares)

    @cached_property
    def counts(self) -> Indices:
        """The labelled pixels, whether painted or accepted, by brush number."""
        counts = np.zeros(256, np.int64)
        for square in self.squares.values():
            for number, pixels in square.counts:
                counts[number % ACCEPTED] += pixels
        return counts

    @cached_property
    def has_accepted(self) -> bool:
        return any(square.accepted for square in self.squares.values())

    @cached_property
    def planes(self) -> frozenset[int]:
        """The planes that have strokes."""
        return frozenset(plane for plane, _, _ in self.squares)

    def differing_planes(self, other: "Strokes") -> list[int]:
        """List the planes on which other strokes differ from these."""
        keys = {*self.squares, *other.squares}
        return sorted({k[0] for k in keys if self.squares.get(k) != other.squares.get(k)})

    def touches(self, plane: int, window: Window) -> bool:
        """Say whether a painted square meets the window."""
        return any((plane, *corner) in self.squares for corner in _corners(window))

    def read(self, plane: int, window: Window) -> Indices:
        out = np.zeros(window.shape, NUMBERS)
        for corner in _corners(window):
            if packed := self.squares.get((plane, *corner)):
                part = window.overlap(square := _square(*corner))
                out[part.within(window).slices] = packed.numbers()[part.within(square).slices]
        return out

    def written(self, plane: int, window: Window, numbers: Array) -> "Strokes":
        """Put `numbers` in a window. The result is this object if they change nothing."""
        changed = {}
        for corner in _corners(window):
            part = window.overlap(square := _square(*corner))
            new = numbers[part.within(window).slices]
            if not np.array_equal(new, self.read(plane, part)):
                whole = self.read(plane, square)
                whole[part.within(square).slices] = new
                changed[plane, *corner] = _Packed.of(whole)
        return self._with(changed)

    def without(self, number: int) -> "Strokes":
        """Erase all the labels of one brush number."""
        holding = (
            (key, old.numbers())
            for key, old in self.squares.items()
            if any(each % ACCEPTED == number for each, _ in old.counts)
        )
        return self._with({k: _Packed.of(old * (old % ACCEPTED != number)) for k, old in holding})

    def merged(self, base: "Strokes", edited: "Strokes") -> "Strokes":
        """Make the changes that lead from `base` to `edited` here too."""
        changed = {}
        for key in {*base.squares, *edited.squares}:
            if base.squares.get(key) != edited.squares.get(key):
                own, old, new = (
                    one.read(key[0], _square(*key[1:])) for one in (self, base, edited)
                )
                changed[key] = _Packed.of(np.where(old != new, new, own))
        return self._with(changed)

    def _with(self, changed: dict[Square, _Packed]) -> "Strokes":
        if not changed:
            return self
        kept = {key: old for key, old in self.squares.items() if key not in changed}
        return Strokes(kept | {key: new for key, new in changed.items() if new.counts})


def stroke_form(image: Header, brushes: Brushes, continues: str, palette: bool) -> MapSpec:
    """Return the form of a file of class values, whose names are in the legend alone.

    Among masks that tell classes apart by colour, it needs a `palette`.
    """
    if image.map_format.is_folder:  # a folder cannot be replaced in one step, and is slow to write
        image = with_suffix(image, ".tif")
    if Window.whole(image.shape).area > _QUICK_PIXELS:
        image = replace(replace(image, grid=None).for_large_maps(), tiled=True)
    note = {"map": "labels", "classes": [], "by_colour": False, "ignored": []}
    own = {"unlabelled": brushes.unlabelled, "strokes": True, "continues": continues}
    dtype = np.min_scalar_type(max([brushes.unlabelled, *(brush.value for brush in brushes)]))
    colours = {brush.value: brush.colour for brush in brushes if palette}
    return MapSpec(image, dtype, note | own, colours=colours, nodata=brushes.unlabelled)


def write_strokes(path: Path, form: MapSpec, strokes: Strokes, brushes: Brushes) -> None:
    """Write strokes to a file, as the values of their classes."""
    values = np.full(256, brushes.unlabelled, form.dtype)
    values[[brush.number for brush in brushes]] = [brush.value for brush in brushes]
    accepted = {key: each.accepted for key, each in strokes.squares.items() if each.accepted}
    form = replace(
        form, metadata=form.metadata | accepted_metadata(accepted, form.needs_file_order)
    )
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
            add(
                piece := form.encode(plane, core, values.take(strokes.read(plane, core) % ACCEPTED))
            )
            if is_blank:
                blanks[core.shape] = piece
