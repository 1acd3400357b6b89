"""Deciding which of two overlapping shapes lies on top, and finding classes that are hidden."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hmfseg.arrays import Bools, Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.header import Header
from hmfseg.io.labels.codes import BOXED
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import Annotation, Layer
from hmfseg.io.labels.shapes.class_values import is_background
from hmfseg.io.labels.shapes.coordinates import PlacedShapes
from hmfseg.io.labels.shapes.objects import object_numbers
from hmfseg.io.labels.shapes.rasterize import draw, footprint, in_window, on_plane
from hmfseg.windows import cut_tiles

_TILE = 1024  # pixels along the side of what is rasterized at once
_NEARLY_ALL = 0.9  # of a class's pixels; what is left beyond this is the rim of a hidden shape


@dataclass(frozen=True, slots=True, eq=False)
class _Occlusion:
    """Pixel counts for each annotation of an image."""

    area: Indices
    hidden: Indices  # under another class
    buried: Indices  # those of `hidden` that are not under a shape nested in this one
    cover: Indices  # an annotation that hides some of it, or -1


class Overlaps:
    """Stacks the layers of each image, and keeps count of what each file's classes lose."""

    def __init__(self, classes: Mapping[LegendEntry | None, LegendEntry], objects: bool) -> None:
        """Start counting. `classes` gives the numbered class of each annotation's label.

        Shapes that are `objects` can hide others of their own class too.
        """
        self._classes, self._objects = classes, objects
        self._area: Counter[tuple[Path, LegendEntry]] = Counter()
        self._hidden: Counter[tuple[Path, LegendEntry]] = Counter()
        self._buried: Counter[tuple[Path, LegendEntry]] = Counter()
        self._advice: dict[tuple[Path, LegendEntry], str] = {}
        self._inside: dict[LegendEntry, Path] = {}  # classes with a shape wholly in an image

    def stack(self, layers: Mapping[Layer, PlacedShapes], header: Header) -> PlacedShapes:
        """Join an image's layers in the order in which they are rasterized.

        That is the order of the files. But if it hides most of a shape, and is not the author's
        choice, smaller shapes go on top of larger ones.
        """
        placed = PlacedShapes.joined(list(layers.values()))
        paths = [layer.path for layer, own in layers.items() for _ in own.annotations]
        classes = [self._classes[one.label] for one in placed.annotations]
        values = np.array([one.value for one in classes], np.int64)
        is_ground = np.array([self._is_ground(one) for one in placed.annotations], bool)
        if self._objects:
            values = object_numbers(placed.annotations) << 32 | values.astype(np.uint32)
        is_ordered = any(layer.program.is_ordered for layer in layers)
        if len(set(values.tolist())) < 2:  # nothing can be hidden, so its boxes stand for its area
            sizes = (placed.boxes[:, 2:] - placed.boxes[:, :2]).prod(axis=1)
            for key, size in zip(zip(paths, classes, strict=True), sizes, strict=True):
                self._area[key] += size
            return placed
        order, found = np.arange(len(values)), _occlusion(placed, values, header)
        if not is_ordered and (2 * found.buried > found.area)[~is_ground].any():
            # Two shapes may both fill the image, so the extent of the whole shape breaks ties.
            bounds = _bounds(placed)
            extents = (bounds[:, 2:] - bounds[:, :2]).prod(axis=1)
            order = np.lexsort((-extents, -found.area, ~is_ground))
            placed = placed.reordered(order)
            found = _occlusion(placed, values[order], header)
        advice = "move its shapes after those" if is_ordered else "keep one class at each place"
        is_inside = (placed.boxes[:, :2] > 0) & (placed.boxes[:, 2:] < header.shape)
        for at, index in enumerate(order.tolist()):
            key = paths[index], classes[index]
            if is_inside[at].all():
                self._inside.setdefault(classes[index], paths[index])
            self._area[key] += found.area[at]
            self._hidden[key] += found.hidden[at]
            self._buried[key] += found.buried[at]
            if found.cover[at] >= 0:
                cover = classes[order[found.cover[at]]]
                self._advice[key] = f"under shapes of {_shown(cover)}; {advice}"
        return placed

    def _is_ground(self, annotation: Annotation) -> bool:
        """Tell whether it lies below all true shapes: a bare box, a region or a crowd."""
        is_bare_box = annotation.label is not None and annotation.label.value == BOXED
        return is_bare_box or (self._objects and annotation.role is not None)

    def check(self) -> None:
        """Raise an InputError if all, or nearly all, of a class in some file is hidden."""
        for key, advice in self._advice.items():
            (path, lost), area = key, self._area[key]
            if (lost.value or 0) < 0 or is_background(lost):
                continue
            if self._hidden[key] == area or self._buried[key] > _NEARLY_ALL * area:
                raise InputError(
                    f"{path}: {_shown(lost)} would be lost, since "
                    f"{self._hidden[key] / area:.0%} of it lies {advice}"
                )

    def check_sizes(self) -> None:
        """Raise an InputError if a class has shapes in an image, and yet no pixel in any."""
        drawn = {label for (_, label), area in self._area.items() if area}
        for lost, path in self._inside.items():
            if lost not in drawn and (lost.value or 0) >= 0:
                raise InputError(
                    f"{path}: {_shown(lost)} would be lost, since its shapes are too small to "
                    "hold the centre of a pixel; draw them as points, or remove them"
                )


def _shown(label: LegendEntry) -> str:
    return "no class" if (label.value or 0) < 0 else f"class {label.name or label.value!r}"


def _bounds(placed: PlacedShapes) -> Floats:
    """Return the left, top, right and bottom of each whole shape, in the image or not."""
    points = (np.concatenate(one.paths) for one in placed.annotations)
    return np.reshape([(own.min(axis=0), own.max(axis=0)) for own in points], (-1, 4))


def _occlusion(placed: PlacedShapes, values: Indices, header: Header) -> _Occlusion:
    """Count each annotation's pixels, and those of them that later annotations cover."""
    area, hidden, buried = np.zeros((3, len(values)), np.int64)
    cover, bounds = np.full(len(values), -1), _bounds(placed)
    rows, columns = placed.boxes[:, 2:].max(axis=0).tolist()
    tiles = cut_tiles((rows, columns), _TILE)
    for chosen in _distinct_planes(placed, header):
        for window in (tile.core for tile in tiles):
            if not (parts := list(in_window(placed, chosen, window))):
                continue
            drawn = [(placed.annotations[index], part, index) for index, part in parts]
            top, bottom = draw(drawn, window, -1), draw(drawn[::-1], window, -1)
            for annotation, part, index in drawn:
                box = part.within(window).slices
                area[index] += np.count_nonzero(top[box] == index)
                # It can only be covered where it is between the lowest and the highest shape.
                between = (bottom[box] <= index) & (index < top[box])
                if not between.any():
                    continue
                if (bottom[box][between] != index).any():
                    between &= footprint(annotation, part)
                above, counts = np.unique(top[box][between], return_counts=True)
                area[index] += counts.sum()
                if (is_other := values[above] != values[index]).any():
                    above, counts = above[is_other], counts[is_other]
                    is_nested = ((bounds[above] - bounds[index]) * (1, 1, -1, -1) > 0).all(axis=1)
                    hidden[index] += counts.sum()
                    buried[index] += counts[~is_nested].sum()
                    cover[index] = above[counts.argmax()]
    return _Occlusion(area, hidden, buried, cover)


def _distinct_planes(placed: PlacedShapes, header: Header) -> list[Bools]:
    """Return which annotations lie on a plane, once for all the planes that have the same."""
    every = (on_plane(placed, header, plane) for plane in range(header.planes))
    return list({np.flatnonzero(chosen).tobytes(): chosen for chosen in every}.values())
