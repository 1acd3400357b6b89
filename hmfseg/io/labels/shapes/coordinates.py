"""Transforming a layer's coordinates to the pixels and planes of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from hmfseg.arrays import Bools, Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.images.ground import on_map, projected
from hmfseg.io.images.stored import StoredImage, is_transposed, reading
from hmfseg.io.labels.map_metadata import read_map_metadata
from hmfseg.io.labels.shapes.annotations import Annotation, Layer, Position
from hmfseg.windows import Shape

EVERY = -1  # in place of an index along one of a stack's axes
_FEW_DEGREES = 3  # shapes that span less, and could be longitude and latitude, are not in pixels


@dataclass(frozen=True, slots=True, eq=False)
class PlacedShapes:
    """The annotations that meet one image, in its pixels. Later ones cover earlier ones."""

    annotations: list[Annotation]
    boxes: Indices  # (annotations, 4): top, left, bottom and right, cut to the image
    planes: Indices  # (annotations, stack axes): an index along each axis, or EVERY
    orientation: int  # that of the image, if they were drawn on it as it is stored
    inside: float = 1.0  # the mean share of a shape's box that is in the image, over the layer

    @classmethod
    def joined(cls, parts: Sequence["PlacedShapes"]) -> "PlacedShapes":
        """Stack the layers of one image, the first lowest."""
        return cls(
            [one for part in parts for one in part.annotations],
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.planes for part in parts]),
            parts[0].orientation,
        )

    def reordered(self, order: Indices) -> "PlacedShapes":
        """Return the same annotations, stacked in another order."""
        annotations = [self.annotations[index] for index in order]
        return replace(
            self, annotations=annotations, boxes=self.boxes[order], planes=self.planes[order]
        )


class Placer:
    """Places one layer on any number of images."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        paths = [path for one in layer.annotations for path in one.paths]
        self.points = np.concatenate([np.zeros((0, 2)), *paths])
        self.bounds = np.cumsum([0, *(sum(map(len, one.paths)) for one in layer.annotations)])
        self._in_crs: dict[str, Floats] = {}
        self._fits_degrees = layer.may_be_degrees and (np.abs(self.points) <= (360, 90)).all()

    @property
    def needs_map(self) -> bool:
        """Whether its coordinates can only be those of a map."""
        is_small = len(self.points) and np.ptp(self.points, axis=0).max() < _FEW_DEGREES
        is_fine = self._fits_degrees and is_small and (self.points % 0.5).any()
        return bool(self.layer.crs or is_fine)

    def on(self, image: StoredImage) -> PlacedShapes:
        """Return the annotations that meet the image, in its pixels."""
        orientation, shape = self._frame(image)
        annotations = self.layer.annotations
        if not annotations:
            return PlacedShapes([], np.zeros((0, 4), np.int64), _planes([], image, ""), orientation)
        points = self._in_pixels(image)
        reach = np.array([one.width // 2 + (one.width > 1) for one in annotations])[:, None]
        low = np.floor(np.minimum.reduceat(points, self.bounds[:-1])[:, ::-1]) - reach
        high = np.floor(np.maximum.reduceat(points, self.bounds[:-1])[:, ::-1]) + reach + 1
        meeting = np.flatnonzero(((high > 0) & (low < shape)).all(axis=1)).tolist()

        def moved(index: int) -> Annotation:
            ends = accumulate(map(len, annotations[index].paths), initial=self.bounds[index])
            paths = [points[start:end] for start, end in pairwise(ends)]
            return replace(annotations[index], paths=paths)

        boxes = np.hstack([low[meeting], high[meeting]]).clip(0, shape * 2).astype(np.int64)
        shares = ((boxes[:, 2:] - boxes[:, :2]) / (high[meeting] - low[meeting])).prod(axis=1)
        kept = [annotations[index] if points is self.points else moved(index) for index in meeting]
        planes = _planes([one.position for one in kept], image, str(self.layer.path))
        return PlacedShapes(kept, boxes, planes, orientation, shares.sum() / len(annotations))

    def _frame(self, image: StoredImage) -> tuple[int, Shape]:
        """Return the EXIF orientation and the size of the image as the layer's author saw it."""
        layer, header, metadata = self.layer, image.header, read_map_metadata(image)
        turned_by = metadata.turned_by if metadata else header.turned_by
        stored = (header.shape[1], header.shape[0]) if is_transposed(turned_by) else header.shape
        frames = [(0, header.shape), (turned_by, stored)]
        for orientation, shape in frames if layer.program.is_upright else frames[1:]:
            sizes = None, shape, (shape[0] - header.data_bar, shape[1])
            if layer.shape in sizes and layer.planes in (None, header.planes):
                return orientation, shape

        def size(shape: Shape | None, planes: int | None) -> str:
            stack = f" in {planes} planes" if (planes or 1) > 1 else ""
            return f"{' x '.join(map(str, (shape or ())[::-1]))} pixels{stack}"

        raise InputError(
            f"{layer.path}: was drawn on {size(layer.shape, layer.planes)}, "
            f"but {image.name} has {size(header.shape, header.planes)}"
        )

    def _in_pixels(self, image: StoredImage) -> Floats:
        """Return every point in the image's pixels, or NaN where it has no place there."""
        grid, points = image.header.grid, self.points
        if not self.layer.program.uses_maps:
            return points
        if not (grid and grid.transform):
            if self.needs_map:
                return points * np.nan
            # A GIS shows an image that has no place below the axis.
            return points * (1, -1) if np.median(points[:, 1]) < 0 else points
        crs = self.layer.crs or ("EPSG:4326" if self._fits_degrees else None)
        if crs and grid.crs:
            if grid.crs not in self._in_crs:
                with reading(str(self.layer.path)):
                    self._in_crs[grid.crs] = projected(crs, grid.crs, points)[:, :2]
            points = self._in_crs[grid.crs]
            if len(points) > len(self.layer.annotations):
                points = np.where(self._are_far(crs, image)[:, None], np.nan, points)
        matrix = np.reshape(np.array(grid.transform), (2, 3))
        return ((points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T).round(6)

    def _are_far(self, crs: str, image: StoredImage) -> Bools:
        """Mark the points of shapes that lie far from a map, judged in the layer's own system.

        A projection tears a shape on the far side of the earth, which may then seem to cover it.
        """
        grid = image.header.grid
        assert grid
        lattice = on_map(grid, *(np.linspace(-1, count, 5) for count in image.header.shape))
        around = projected(str(grid.crs), crs, lattice.reshape(-1, 2))[:, :2]
        span = np.ptp(around, axis=0)
        low, high = (f.reduceat(self.points, self.bounds[:-1]) for f in (np.minimum, np.maximum))
        is_far = np.ones(len(low), bool)
        for turn in (-360, 0), (0, 0), (360, 0):  # longitudes may run from 0 or from -180
            outside = (low + turn > around.max(0) + span) | (high + turn < around.min(0) - span)
            is_far &= outside.any(axis=1)
        return np.repeat(is_far, np.diff(self.bounds))


def _planes(positions: Sequence[Position], image: StoredImage, name: str) -> Indices:
    """Return each position's index along each of the image's stack axes, or EVERY."""
    header = image.header
    planes = np.full((len(positions), len(header.stack_shape)), EVERY, np.int64)
    if header.planes == 1:
        return planes
    # As in ImageJ, time is the slowest axis, and any other axis is depth.
    axes = sorted(range(planes.shape[1]), key=lambda axis: header.stack_axes[axis] != "T")
    frames = header.stack_shape[axes[0]] if "T" in header.stack_axes else 1
    slices = header.planes // frames
    inner = axes[1:] if "T" in header.stack_axes else axes
    for row, (depth, time) in zip(
        planes, _depths_and_times(positions, _channel_pages(image), slices, frames), strict=True
    ):
        if not (0 <= (depth or 0) < slices and 0 <= (time or 0) < frames):
            raise InputError(
                f"{name}: has a shape beyond the {header.planes} planes of {image.name}"
            )
        if depth is not None and inner:
            row[inner] = np.unravel_index(depth, [header.stack_shape[axis] for axis in inner])
        if time is not None and inner != axes:
            row[axes[0]] = time
    return planes


def _channel_pages(image: StoredImage) -> int:
    """Count the pages that ImageJ shows for one plane of the image."""
    metadata = read_map_metadata(image)  # a label map has one band, but stands for its image
    return metadata.channel_pages if metadata else image.header.channel_pages


def _depths_and_times(
    positions: Sequence[Position], channels: int, slices: int, frames: int
) -> list[tuple[int | None, int | None]]:
    """Resolve the positions of one layer, which were all counted in the same way.

    A plain position on a hyperstack is a slice if it can be, else a frame, and else a stack
    index, as in ImageJ's `RoiManager.restore`.
    """
    last = max((one.page or 0 for one in positions if one.may_be_slice), default=0)
    # Programs differ on whether the only axis of a plain stack is depth or time.
    has_depth, has_time = any(one.depth for one in positions), any(one.time for one in positions)
    is_swapped = (slices == 1 and has_depth and not has_time) or (
        frames == 1 and has_time and not has_depth
    )

    def resolve(one: Position) -> tuple[int | None, int | None]:
        if one.page is None:
            return (one.time, one.depth) if is_swapped else (one.depth, one.time)
        if one.may_be_slice and last < slices:
            return one.page, 0
        if one.may_be_slice and last < frames:
            return 0, one.page
        return one.page // channels % slices, one.page // channels // slices

    return list(map(resolve, positions))
