"""Rasterizing many shapes apart from each other, so that they may overlap."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from hmfseg.arrays import Bools, Floats
from hmfseg.io.labels.shapes.annotations import Annotation
from hmfseg.io.labels.shapes.rasterize import draw, footprint
from hmfseg.windows import Window

_ATLAS_PIXELS = 2**19  # more would save calls, and no longer fit the processor's cache

Part = tuple[Annotation, Window]  # a shape, and the box in which it is wanted


def footprints(parts: Iterable[Part]) -> Iterator[Bools]:
    """Yield the `footprint` of each shape in its box, in order.

    A call of GDAL costs more than a small polygon, so those are drawn side by side in an atlas.
    """
    waiting: list[Part] = []
    rows = columns = 0
    for annotation, box in parts:
        fits = annotation.geometry == "polygon"
        if fits:
            annotation = replace(annotation, paths=[_shortened(r, box) for r in annotation.paths])
            across = np.concatenate(annotation.paths)[:, 0]
            fits = box.left <= across.min() and across.max() <= box.right
        if not fits or max(rows, box.shape[0]) * (columns + box.shape[1]) > _ATLAS_PIXELS:
            yield from _side_by_side(waiting)
            waiting, rows, columns = [], 0, 0
        if fits:
            waiting.append((annotation, box))
            rows, columns = max(rows, box.shape[0]), columns + box.shape[1]
        else:
            yield footprint(annotation, box)
    yield from _side_by_side(waiting)


def _side_by_side(parts: Sequence[Part]) -> list[Bools]:
    """Draw polygons that keep within the columns of their boxes."""
    if len(parts) < 2:
        return [footprint(*part) for part in parts]
    lefts = accumulate((box.shape[1] for _, box in parts), initial=0)
    moved = []
    for (annotation, box), left in zip(parts, lefts, strict=False):
        rings = [ring + np.array([left - box.left, -box.top]) for ring in annotation.paths]
        cell = Window(0, left, box.shape[0], left + box.shape[1])
        moved.append((replace(annotation, paths=rings), cell, 1))
    cells = [cell for _, cell, _ in moved]
    atlas = draw(moved, Window(0, 0, max(cell.bottom for cell in cells), cells[-1].right), 0) > 0
    return [atlas[cell.slices] for cell in cells]


def _shortened(ring: Floats, box: Window) -> Floats:
    """Cut each stretch of a ring that lies above or below a box down to its two ends.

    That changes no pixel in the box, and GDAL visits every side for each row that it fills.
    """
    side = (ring[:, 1] > box.bottom).view(np.int8) - (ring[:, 1] < box.top).view(np.int8)
    kept = np.ones(len(ring), bool)
    kept[1:-1] = np.abs(side[:-2] + side[1:-1] + side[2:]) < 3
    return ring[kept]
