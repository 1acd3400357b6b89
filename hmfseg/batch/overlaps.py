"""Finding where georeferenced label maps overlap, so that a score counts each place once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import UNLABELLED, Bools, Floats
from hmfseg.errors import InputError
from hmfseg.io.images.ground import on_map, projected
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.alignment import aligned
from hmfseg.io.labels.masks import MaskPlane, MaskReading
from hmfseg.windows import Window

_SAME_EXTENT = 0.9  # of both maps: those that share so much are two dates, not two neighbours


@dataclass(frozen=True, slots=True, eq=False)
class Neighbour:
    """Another map that overlaps a map."""

    labels: StoredImage
    mask: StoredImage | None  # None if the truth is shapes, which lie on both maps alike
    is_earlier: bool  # in the order of the files


def find_neighbours(
    pairs: Sequence[tuple[StoredImage, StoredImage]],
) -> dict[StoredImage, list[Neighbour]]:
    """Return the neighbours of each label map that has any, given each map with its truth.

    Maps of the same ground with a truth each are separate dates, and no neighbours.
    """
    placed = [both for both in pairs if (g := both[0].header.grid) and g.crs and g.transform]
    if len(placed) < 2:
        return {}
    boxes = np.array([_bounds(labels, placed[0][0]) for labels, _ in placed])
    areas = np.diff(boxes, axis=1).prod(axis=(1, 2))
    neighbours: dict[StoredImage, list[Neighbour]] = {}
    for index, (labels, mask) in enumerate(placed):
        sides = np.minimum(boxes[:, 1], boxes[index, 1]) - np.maximum(boxes[:, 0], boxes[index, 0])
        for other in np.flatnonzero((sides > 0).all(axis=1)).tolist():
            their_labels, their_mask = placed[other]
            if other == index or their_labels.header.planes != labels.header.planes:
                continue
            if sides[other].prod() < _SAME_EXTENT * max(areas[index], areas[other]):
                own_mask = None if their_mask.holds_codes else their_mask
                neighbour = Neighbour(their_labels, own_mask, other < index)
                neighbours.setdefault(labels, []).append(neighbour)
            elif mask.name == their_mask.name:
                raise InputError(
                    f"{labels.name} and {their_labels.name} overlap almost wholly, so "
                    f"{mask.name} would count twice; evaluate one of them at a time"
                )
    return neighbours


def _bounds(labels: StoredImage, first: StoredImage) -> Floats:
    """Return the least and greatest x and y of a map's pixel centres, in the system of `first`."""
    grid, target = labels.header.grid, first.header.grid
    assert grid
    assert target
    # A quarter of a pixel inside the edge, so that maps which only adjoin do not meet.
    lattice = (np.linspace(-0.25, count - 0.75, 9) for count in labels.header.shape)
    points = on_map(grid, *lattice).reshape(-1, 2)
    if grid.crs != target.crs:
        points = projected(str(grid.crs), str(target.crs), points)[:, :2]
    return np.array([np.fmin.reduce(points), np.fmax.reduce(points)])


class Overlap:
    """Tells which pixels of one map are counted in a neighbour instead.

    As in a mosaic, a place belongs to the first map that gives it a class, or else to the first.
    """

    def __init__(
        self, labels: StoredImage, neighbours: Sequence[Neighbour], predicted: MaskReading
    ) -> None:
        self._predicted = predicted
        self._placed = []
        for one in neighbours:
            with suppress(InputError):  # only their bounding boxes meet
                mask = aligned(labels, one.mask) if one.mask else None
                self._placed.append((one, aligned(labels, one.labels), mask, Cache(), Cache()))

    def counted_elsewhere(
        self, plane: int, window: Window, has_class: Bools, truth: MaskReading | None = None
    ) -> Bools:
        """Return the mask of the pixels in a window that a neighbour counts.

        `has_class` marks where this map has a class. With `truth`, a neighbour counts only the
        pixels that its own mask labels.
        """
        elsewhere = np.zeros(window.shape, bool)
        for one, labels, mask, cache, mask_cache in self._placed:
            indices = MaskPlane(labels, plane, self._predicted.indices[one.labels], cache).read(
                window
            )
            takes = indices != UNLABELLED
            if not one.is_earlier:
                takes &= ~has_class
            else:
                takes |= ~has_class & (labels.footprint or _all)(plane, window, cache)
            if truth and mask and one.mask:
                known = MaskPlane(mask, plane, truth.indices[one.mask], mask_cache).read(window)
                takes &= known != UNLABELLED
            elsewhere |= takes
        return elsewhere


def _all(plane: int, window: Window, cache: Cache) -> Bools:
    return np.ones(window.shape, bool)
