"""The accumulators of size, place and shape. Their values equal those of `regionprops`."""

from itertools import combinations_with_replacement

import numpy as np

from hmfseg.arrays import Array, Floats
from hmfseg.io.images.ground import pixel_sides, run_areas
from hmfseg.io.images.header import Header
from hmfseg.measuring.frames import PIXELS, Frame
from hmfseg.measuring.regions import Accumulator, Groups, Regions, Table
from hmfseg.measuring.runs import Runs


def _ground_areas(runs: Runs, header: Header) -> Floats:
    """Return the area of each run where a projection makes pixels differ in size."""
    rows, starts = runs.first[-2:]
    return run_areas(header, rows, starts, starts + runs.lengths)


class Size(Accumulator):
    """Measures the area or the volume, and the equivalent diameter.

    The column `size` is whichever applies, and counts pixels where their size is unknown.
    """

    def of_runs(self, runs: Runs) -> Array:
        scale = self.frame.scale
        return _ground_areas(runs, scale)[None] if scale.size_varies else super().of_runs(runs)

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        frame = self.frame
        size = values[0] if len(values) else regions.pixels * (frame.scale.pixel_area or 1)
        if frame.dimensions == 2:
            name, diameter = "area", np.sqrt(4 / np.pi * size)
        else:
            size = size * frame.spacing[0]
            name, diameter = "volume", np.cbrt(6 / np.pi * size)
        in_units = {} if frame.length_unit == PIXELS else {name: size}
        return {"size": size, "diameter": diameter} | in_units


class LargestSection(Accumulator):
    """Measures the area of the largest connected piece that a 3D object has in any one plane."""

    @classmethod
    def applies(cls, frame: Frame) -> bool:
        return frame.dimensions == 3 and frame.header.pixel_size is not None

    def of_runs(self, runs: Runs) -> Array:
        header = self.frame.header
        return (_ground_areas(runs, header) if header.size_varies else runs.lengths)[None]

    def merge(self, values: Array, groups: Groups) -> Array:
        return groups.max(values) if groups.across_planes else groups.sum(values)

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        header = self.frame.header
        return {"area": values[0] * (1 if header.size_varies else header.pixel_area or 1)}


class Moments(Accumulator):
    """Measures the centroid, and the ellipse or ellipsoid with the same second moments.

    The values are the centroid in pixels and then the upper triangle of the scatter matrix. Those
    are central moments, which unlike raw ones stay exact far from the image's corner.
    """

    def of_runs(self, runs: Runs) -> Array:
        axes, pixels = len(runs.first), runs.lengths.astype(float)
        values = np.zeros((axes + axes * (axes + 1) // 2, len(runs)))
        values[:axes] = runs.first
        values[axes - 1] += (pixels - 1) / 2
        values[-1] = pixels * (pixels**2 - 1) / 12
        return values

    def merge(self, values: Array, groups: Groups) -> Array:
        centroids, scatter = np.split(values, [self.frame.dimensions])
        centroid = groups.sum(centroids * groups.pixels) / groups.sum([groups.pixels])
        offsets = combinations_with_replacement(centroids - centroid.take(groups.label, axis=1), 2)
        moved = [
            own + groups.pixels * (first * second)  # the parallel axis theorem
            for own, (first, second) in zip(scatter, offsets, strict=True)
        ]
        return np.concatenate([centroid, groups.sum(moved)])

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        header = self.frame.scale
        centroid, scatter = np.split(values, [self.frame.dimensions])
        covariance = scatter / regions.pixels
        across, down, skew = sides = pixel_sides(header, *centroid[-2:])
        transform = header.grid and header.grid.transform
        matrix = np.reshape(transform, (2, 3)) if transform else np.diag([across, down, 0])[:2]
        x, y = matrix[:, :2] @ (centroid[[-1, -2]] + 0.5) + matrix[:, 2:]
        found = {"centroid_x": x, "centroid_y": y}
        found |= {"centroid_row": centroid[-2], "centroid_column": centroid[-1]}
        found |= _ellipse(covariance[-3:], *sides)  # of a volume, as seen along Z
        if self.frame.dimensions == 3:
            edges = np.tile(header.voxel_edges, (len(regions), 1, 1))
            edges[:, 1, 1], edges[:, 2, 1], edges[:, 2, 2] = down, skew, across
            found["centroid_plane"] = centroid[0]
            found["centroid_z"], y, x = header.voxel_edges @ (centroid + 0.5)
            if any(header.shear):
                found |= {"centroid_x": x, "centroid_y": y}
            found |= _ellipsoid(covariance, edges)
        return found


def _ellipse(covariance: Floats, across: Floats, down: Floats, skew: Floats) -> Table:
    """Return the axes and the orientation, from the covariance of rows and columns."""
    rows, both, columns = covariance
    wide = across**2 * columns + 2 * across * skew * both + skew**2 * rows
    tall, rising = down**2 * rows, -down * (across * both + skew * rows)
    mean, apart = (wide + tall) / 2, np.hypot((wide - tall) / 2, rising)
    angle = np.degrees(np.arctan2(2 * rising, wide - tall) / 2).round(6)
    return {
        "major_axis": 4 * np.sqrt(mean + apart),
        "minor_axis": 4 * np.sqrt(np.maximum(mean - apart, 0)),
        "orientation": np.where(apart > 1e-9 * mean, np.where(angle == -90, 90, angle), 0) + 0.0,
    }


def _ellipsoid(covariance: Floats, edges: Floats) -> Table:
    """Return the three axes, from the covariance in voxels and each object's `voxel_edges`."""
    moments = covariance.T[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    variances = np.maximum(np.linalg.eigvalsh(edges @ moments @ edges.swapaxes(1, 2)), 0)
    variances[variances < 1e-14 * variances[:, 2:]] = 0  # all that rounding leaves of a flat object
    axes = np.sqrt(20 * variances).T
    return dict(zip(("minor_axis", "middle_axis", "major_axis"), axes, strict=True))


class Extents(Accumulator):
    """Measures the sides of a 3D object's bounding box."""

    @classmethod
    def applies(cls, frame: Frame) -> bool:
        return frame.dimensions == 3

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        centroid = table["centroid_row"], table["centroid_column"]
        across, down, _ = pixel_sides(self.frame.scale, *centroid)
        planes, rows, columns = regions.high - regions.low
        step, shear = self.frame.spacing[0], self.frame.scale.shear
        return {  # a box of slanted voxels is not the object's
            "extent_x": columns * (np.nan if any(shear[:2]) else across),
            "extent_y": rows * (np.nan if shear[2] else down),
            "extent_z": planes * step,
        }
