"""Bringing shapes onto an image's pixels, and burning them into a mask a window at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.ground import projected
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import Cache, Stored, is_transposed, reading
from hmfseg.io.labels.codes import UNCOVERED
from hmfseg.io.labels.legends import Meaning, read_note
from hmfseg.io.labels.shapes.marks import COCO, GIS, LABELME, Drawing, Mark, covered
from hmfseg.windows import Shape, Window

_EVERY_PLANE = -1
_FEW_DEGREES = 3  # shapes that span less, and could be longitude and latitude, are not in pixels


@dataclass(frozen=True, slots=True, eq=False)
class Placed:
    """The shapes that meet one image, in its pixels."""

    marks: list[Mark]
    boxes: Indices  # (marks, 4): top, left, bottom and right
    orientation: int  # that of the image, if they were drawn on it as it is stored


class Placer:
    """One drawing, for any number of images."""

    def __init__(self, drawing: Drawing) -> None:
        self.drawing = drawing
        paths = [path for mark in drawing.marks for path in mark.paths]
        self.points = np.concatenate([np.zeros((0, 2)), *paths])
        self.bounds = np.cumsum([0, *(sum(map(len, mark.paths)) for mark in drawing.marks)])
        self.crs = drawing.crs
        self._in_crs: dict[str, Floats] = {}
        self._fits_degrees = drawing.may_be_degrees and (np.abs(self.points) <= (360, 90)).all()

    @property
    def needs_map(self) -> bool:
        """Whether its coordinates can only be those of a map."""
        is_small = len(self.points) and np.ptp(self.points, axis=0).max() < _FEW_DEGREES
        return bool(self.crs or (self._fits_degrees and is_small and (self.points % 0.5).any()))

    def on(self, image: Stored) -> Placed:
        orientation, shape = self._frame(image)
        if not self.drawing.marks:
            return Placed([], np.zeros((0, 4), np.int64), orientation)
        points, marks = self._in_pixels(image), self.drawing.marks
        reach = np.array([mark.width // 2 + (mark.width > 1) for mark in marks])[:, None]
        low = np.floor(np.minimum.reduceat(points, self.bounds[:-1])[:, ::-1]) - reach
        high = np.floor(np.maximum.reduceat(points, self.bounds[:-1])[:, ::-1]) + reach + 1
        meeting = np.flatnonzero(((high > 0) & (low < shape)).all(axis=1)).tolist()

        def moved(index: int) -> Mark:
            own = points[self.bounds[index] : self.bounds[index + 1]]
            ends = np.cumsum([len(path) for path in marks[index].paths])
            return replace(marks[index], paths=np.split(own, ends[:-1]))

        boxes = np.hstack([low[meeting], high[meeting]]).clip(0, shape * 2).astype(np.int64)
        kept = [marks[index] if points is self.points else moved(index) for index in meeting]
        return Placed(kept, boxes, orientation)

    def _frame(self, image: Stored) -> tuple[int, Shape]:
        """LabelMe and most sources of COCO show an image upright, the others as it is stored."""
        drawing, header, note = self.drawing, image.header, read_note(image)
        turned_by = note.turned_by if note else header.turned_by
        stored = (header.shape[1], header.shape[0]) if is_transposed(turned_by) else header.shape
        frames = [(0, header.shape), (turned_by, stored)]
        for orientation, shape in frames if drawing.source in (LABELME, COCO) else frames[1:]:
            sizes = None, shape, (shape[0] - header.data_bar, shape[1])
            if drawing.shape in sizes and drawing.planes in (None, header.planes):
                return orientation, shape

        def size(shape: Shape | None, planes: int | None) -> str:
            stack = f" in {planes} planes" if (planes or 1) > 1 else ""
            return f"{' x '.join(map(str, (shape or ())[::-1]))} pixels{stack}"

        raise InputError(
            f"{drawing.path}: was drawn on {size(drawing.shape, drawing.planes)}, "
            f"but {image.name} has {size(header.shape, header.planes)}"
        )

    def _in_pixels(self, image: Stored) -> Floats:
        """NaN for a point that has no place there."""
        grid, points = image.header.grid, self.points
        if self.drawing.source != GIS:
            return points
        if not (grid and grid.transform):
            if self.needs_map:
                return points * np.nan
            # A GIS shows an image that has no place below the axis.
            return points * (1, -1) if np.median(points[:, 1]) < 0 else points
        crs = self.crs or ("EPSG:4326" if self._fits_degrees else None)
        if crs and grid.crs:
            if grid.crs not in self._in_crs:
                with reading(str(self.drawing.path)):
                    self._in_crs[grid.crs] = projected(crs, grid.crs, points)[:, :2]
            points = self._in_crs[grid.crs]
        matrix = np.reshape(np.array(grid.transform), (2, 3))
        return ((points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T).round(6)


def burnt(
    name: str,
    image: Stored,
    layers: Sequence[Placed],
    codes: Mapping[Meaning | None, int],
    rest: int,
) -> Stored:
    """A mask of codes, with `rest` outside all shapes; but a plane with none stays unlabelled."""
    header = image.header
    if header.layout and header.layout.is_turned:
        raise InputError(f"{name}: shapes cannot be placed on {image.name}; save them as a mask")
    marks = [mark for layer in layers for mark in layer.marks]
    boxes = np.concatenate([layer.boxes for layer in layers])
    planes = np.array([_plane(mark, image, name) for mark in marks], int)

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        here = (planes == plane) | (planes == _EVERY_PLANE)
        is_drawn_on = here.any() or not marks
        numbers = np.full(window.shape, rest if is_drawn_on else UNCOVERED, np.int32)
        here &= (boxes[:, :2] < (window.bottom, window.right)).all(axis=1)
        here &= (boxes[:, 2:] > (window.top, window.left)).all(axis=1)
        for index in np.flatnonzero(here):
            part, mark = Window(*boxes[index].tolist()).overlap(window), marks[index]
            np.copyto(
                numbers[part.within(window).slices], codes[mark.meaning], where=covered(mark, part)
            )
        return numbers[..., None]

    own = Header(header.shape, stack_axes=header.stack_axes, stack_shape=header.stack_shape)
    orientation = layers[0].orientation or 1
    dtype = np.dtype(np.int32)
    return Stored(name, own, 1, dtype, decode, True, orientation, holds_codes=True)


def _plane(mark: Mark, image: Stored, name: str) -> int:
    header = image.header
    if header.planes == 1 or (mark.plane is None and mark.page is None):
        return _EVERY_PLANE
    if mark.plane is None:
        place = [(mark.page or 0) // (1 if image.channel_axis is None else image.bands)]
        sizes: Sequence[int] = [header.planes]
    elif len(header.stack_shape) == 1:  # programs differ on whether a plain stack is depth or time
        place, sizes = [sum(mark.plane)], header.stack_shape
    else:
        place = [dict(zip("ZT", mark.plane, strict=True)).get(a, 0) for a in header.stack_axes]
        sizes = header.stack_shape
    if not all(0 <= at < size for at, size in zip(place, sizes, strict=True)):
        raise InputError(f"{name}: has a shape beyond the {header.planes} planes of {image.name}")
    return int(np.ravel_multi_index(place, sizes))
