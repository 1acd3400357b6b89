"""Rectangles of pixels, and cutting an image into overlapping tiles."""

from dataclasses import dataclass
from itertools import pairwise

Shape = tuple[int, int]  # rows, columns

TILE_STEP = 256  # the side of the tiles in a TIFF that hmfseg writes; cores start at its multiples


@dataclass(frozen=True, slots=True)
class Window:
    """Rows top to bottom and columns left to right, ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, shape: Shape) -> "Window":
        """Return the window that covers an image of this shape."""
        return cls(0, 0, *shape)

    @property
    def shape(self) -> Shape:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, margin: int, shape: Shape) -> "Window":
        """Return the window with a margin on each side, clipped to an image of `shape`."""
        return Window(
            max(self.top - margin, 0),
            max(self.left - margin, 0),
            min(self.bottom + margin, shape[0]),
            min(self.right + margin, shape[1]),
        )

    def overlap(self, other: "Window") -> "Window":
        """Return the intersection with another window, which must meet this one."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, left, min(self.bottom, other.bottom), min(self.right, other.right))

    def within(self, outer: "Window") -> "Window":
        """Return the same pixels, counted from the corner of `outer`."""
        top, left = outer.top, outer.left
        return Window(self.top - top, self.left - left, self.bottom - top, self.right - left)


@dataclass(frozen=True, slots=True)
class Tile:
    """One unit of work, in whole-image coordinates."""

    core: Window  # the pixels that it answers for
    padded: Window  # the pixels that it reads
    image_shape: Shape

    @classmethod
    def whole(cls, shape: Shape) -> "Tile":
        """Return one tile that covers an image of this shape."""
        return cls(Window.whole(shape), Window.whole(shape), shape)


def cut_tiles(shape: Shape, size: int, margin: int = 0) -> list[Tile]:
    """Cut an image into tiles in row order, which start at multiples of `size`.

    A thin remainder joins its neighbour.
    """
    rows, columns = ([*range(0, max(end - size // 4, 1), size), end] for end in shape)
    cores = [
        Window(top, left, bottom, right)
        for top, bottom in pairwise(rows)
        for left, right in pairwise(columns)
    ]
    return [Tile(core, core.grown(margin, shape), shape) for core in cores]
