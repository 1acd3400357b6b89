"""Measuring the shapes of whole objects, from their runs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from hmfseg.arrays import Bools, Floats
from hmfseg.io.images.ground import pixel_sides
from hmfseg.measuring.components import Components
from hmfseg.measuring.frames import Frame
from hmfseg.measuring.regions import Table
from hmfseg.measuring.shapes.bitmaps import WORD, Shape, count_exits, draw
from hmfseg.measuring.shapes.holes import without_holes
from hmfseg.measuring.shapes.hulls import convex_sizes
from hmfseg.measuring.shapes.skeleton import Skeleton
from hmfseg.measuring.shapes.thickness import Thickness
from hmfseg.measuring.shapes.thinning import CENTRE, STEPS

_FAR = 2**40  # planes between a flat frame and its edges along Z


class ShapeMeasurer:
    """Measures the columns of `--shape` in one frame."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.thickness = frame, Thickness()
        self.is_flat = frame.dimensions == 2
        self.spacing = np.append([1] * self.is_flat, frame.spacing / frame.spacing.min())
        self.steps = STEPS[CENTRE + 1 : CENTRE + 5 if self.is_flat else None]
        self.weights = _crofton_weights(tuple(self.spacing[-frame.dimensions :]))

    def columns(self, finished: Components, table: Table, is_wanted: Bools) -> Table:
        """Measure some objects, and use up their runs. `table` has the usual columns."""
        dimensions, to_lengths = self.frame.dimensions, self._voxel_edges(table)
        to_pixels = np.linalg.inv(to_lengths)
        found = np.full((6, len(is_wanted)), np.nan)
        for number, shape in self._shapes(finished, is_wanted):
            found[:, number] = (
                *self._along_skeleton(shape),
                *convex_sizes(shape, to_lengths[number], to_pixels[number]),
                count_exits(shape.runs, shape.box, shape.bits, self.steps) @ self.weights,
            )
        thickness, length, solidity, feret_max, feret_min, outline = found
        # Where a projection distorts, the typical pixel is scaled to the area of the object's.
        scale = (np.linalg.det(to_lengths) / self.spacing.prod()) ** (1 / dimensions)
        length = length * scale
        # No whole object is shorter than its diameter, but one that an edge cuts at a slant is.
        is_short = (length == 0) | ((length < feret_max) & ~table["touches_border"])
        size = table["pixels"] * self.spacing.prod()
        of_ball = 4 * np.pi * size if self.is_flat else 36 * np.pi * size**2
        return {
            "thickness": thickness * scale,
            "length": np.where(is_short, feret_max, length),
            "feret_max": feret_max,
            "feret_min": feret_min,
            "solidity": solidity,
            "circularity": np.minimum(of_ball / outline**dimensions, 1),
        }

    def _shapes(self, finished: Components, is_wanted: Bools) -> Iterator[tuple[int, Shape]]:
        """Yield the wanted objects with their places. A giant's runs are too many to copy."""
        regions, runs, sides = finished.regions, finished.runs, self.frame.shape
        bounds = np.searchsorted(runs[:, 0], np.arange(len(regions) + 1, dtype=np.int32)).tolist()
        np.divmod(runs[:, 1], sides[-2], runs[:, 0], runs[:, 1])
        planes, extents = ((0, 0), (self.is_flat, 0)), (regions.high - regions.low).T
        corners = np.pad(regions.low.T - 1, planes)
        boxes = np.pad(extents + 2, planes, constant_values=1)
        boxes[:, 2] += -boxes[:, 2] % WORD
        limits = [(-_FAR, _FAR)] * self.is_flat + [(-1, side) for side in sides]
        edges = np.ascontiguousarray(np.transpose(limits) - corners[:, None], float)
        is_open = np.ascontiguousarray(np.pad(np.equal(extents, sides), planes))
        origins = corners[:, [0, 1, 2, 2]].astype(np.int32)
        for number in np.flatnonzero(is_wanted).tolist():
            own, box = runs[bounds[number] : bounds[number + 1]], tuple(boxes[number].tolist())
            own -= origins[number]
            bits = np.zeros(math.prod(box) // WORD, np.uint32)
            draw(own, box, bits)
            frame = edges[number], is_open[number], self.spacing
            yield number, Shape(own, int(regions.pixels[number]), box, bits, *frame)

    def _along_skeleton(self, shape: Shape) -> tuple[float, float]:
        """Return the thickness and the length, in units of a pixel's shortest side."""
        if shape.pixels == math.prod(self.frame.shape):  # it has no outline
            return np.nan, np.nan
        skeleton = Skeleton(shape)
        thickness, radii = self.thickness.measure(shape, skeleton.places)
        if skeleton.has_loops and (filled := without_holes(shape, thickness)):
            del skeleton, radii
            if filled.pixels == math.prod(self.frame.shape):  # the edge is all its outline
                filled = replace(filled, is_open=np.zeros(3, bool))
            skeleton = Skeleton(filled)
            radii = self.thickness.measure(filled, skeleton.places)[1]
        return thickness, skeleton.length(radii)

    def _voxel_edges(self, table: Table) -> Floats:
        """Return the matrix from steps to lengths at each object's centroid."""
        header = self.frame.scale
        edges = np.tile(
            np.eye(3) if self.is_flat else header.voxel_edges, (len(table["index"]), 1, 1)
        )
        across, down, skew = pixel_sides(header, table["centroid_row"], table["centroid_column"])
        edges[:, 1, 1], edges[:, 2, 1], edges[:, 2, 2] = down, skew, across
        return edges


@lru_cache
def _crofton_weights(spacing: tuple[float, ...]) -> Floats:
    """Return what each exit along a step adds to the perimeter or surface, by Crofton's formula.

    A step stands for the directions that are nearest to it (Lehmann and Legland, 2012).
    """
    axes = len(spacing)
    steps = STEPS[CENTRE + 1 : CENTRE + 1 + 3**axes // 2, -axes:] * spacing
    lengths = np.linalg.norm(steps, axis=1)
    if axes == 2:
        slant = math.atan2(*spacing)
        shares = np.array([slant, np.pi / 4, np.pi / 2 - slant, np.pi / 4]) / np.pi
    else:
        from scipy.spatial import SphericalVoronoi

        directions = steps / lengths[:, None]
        areas = SphericalVoronoi(np.concatenate([directions, -directions])).calculate_areas()
        shares = areas[: len(steps)] / (2 * np.pi)
    return (np.pi if axes == 2 else 4) * shares * np.prod(spacing) / lengths
