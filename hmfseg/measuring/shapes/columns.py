"""Measuring the shapes of whole objects, from their runs."""

from functools import lru_cache

import numpy as np

from hmfseg.arrays import Bools, Floats, Indices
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
        """Measure some objects, whose runs were kept. `table` has the usual columns."""
        frame, regions, runs = self.frame, finished.regions, finished.runs
        bounds = np.searchsorted(runs[:, 0], np.arange(len(regions) + 1))
        flat = ((self.is_flat, 0), (0, 0))
        corners = np.pad(regions.low - 1, flat).T
        boxes = np.pad(regions.high - regions.low + 2, flat, constant_values=1).T
        boxes[:, 2] += -boxes[:, 2] % WORD
        limits = np.array(
            [(-_FAR, _FAR)] * self.is_flat + [(-1, side) for side in frame.shape], float
        )
        edges = np.ascontiguousarray(limits.T - corners[:, None])
        is_open = np.ascontiguousarray(
            np.pad(np.equal((regions.high - regions.low).T, frame.shape), flat[::-1])
        )
        to_lengths = self._voxel_edges(table)
        to_pixels = np.linalg.inv(to_lengths)
        found = np.full((6, len(regions)), np.nan)
        for number in np.flatnonzero(is_wanted).tolist():
            own, box = (
                self._moved(runs[bounds[number] : bounds[number + 1]], corners[number]),
                tuple(boxes[number].tolist()),
            )
            bits = np.zeros(box[0] * box[1] * box[2] // WORD, np.uint32)
            draw(own, box, bits)
            shape = Shape(own, int(regions.pixels[number]), box, edges[number], self.spacing, bits)
            found[:, number] = (
                *self._along_skeleton(shape, is_open[number]),
                *convex_sizes(shape, to_lengths[number], to_pixels[number]),
                count_exits(own, box, bits, self.steps) @ self.weights,
            )
        thickness, length, solidity, feret_max, feret_min, outline = found
        # Where a projection distorts, the typical pixel is scaled to the area of the object's.
        size = regions.pixels * self.spacing.prod()
        scale = (np.linalg.det(to_lengths) / self.spacing.prod()) ** (1 / frame.dimensions)
        # No whole object is shorter than its diameter, but one that an edge cuts at a slant is.
        length = length * scale
        is_short = (length == 0) | ((length < feret_max) & ~table["touches_border"])
        of_ball = 4 * np.pi * size if self.is_flat else 36 * np.pi * size**2
        return {
            "thickness": thickness * scale,
            "length": np.where(is_short, feret_max, length),
            "feret_max": feret_max,
            "feret_min": feret_min,
            "solidity": solidity,
            "circularity": np.minimum(of_ball / outline**frame.dimensions, 1),
        }

    def _moved(self, runs: Indices, corner: Indices) -> Indices:
        """Convert an object's `Components.runs` to the runs of its `Shape`."""
        own = runs.copy()
        np.divmod(runs[:, 1], self.frame.shape[-2], own[:, 0], own[:, 1])
        own -= corner[[0, 1, 2, 2]]
        return own

    def _along_skeleton(self, shape: Shape, is_open: Indices) -> tuple[float, float]:
        """Return the thickness and the length, in units of a pixel's shortest side."""
        if shape.pixels == np.prod(self.frame.shape):  # it has no outline
            return np.nan, np.nan
        skeleton = Skeleton(shape)
        thickness, radii = self.thickness.measure(shape, is_open, skeleton.places)
        if skeleton.has_loops and (filled := without_holes(shape, thickness)):
            del skeleton, radii
            skeleton = Skeleton(filled)
            is_solid = filled.pixels == np.prod(self.frame.shape)
            radii = self.thickness.measure(filled, is_open & (not is_solid), skeleton.places)[1]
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
        slant = np.arctan2(*spacing)
        shares = np.array([slant, np.pi / 4, np.pi / 2 - slant, np.pi / 4]) / np.pi
    else:
        from scipy.spatial import SphericalVoronoi

        directions = steps / lengths[:, None]
        areas = SphericalVoronoi(np.concatenate([directions, -directions])).calculate_areas()
        shares = areas[: len(steps)] / (2 * np.pi)
    return (np.pi if axes == 2 else 4) * shares * np.prod(spacing) / lengths
