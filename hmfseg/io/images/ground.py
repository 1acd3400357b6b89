"""Lengths and areas on the ground, which a map's projection distorts from place to place."""

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.io.images.header import Grid, Header
from hmfseg.units import PixelSize
from hmfseg.windows import Shape, Window

# Areas are exact at nodes this many metres apart, and interpolated between them.
_NODE_SPACING, _MOST_NODES = 20_000, 129
# A projection this true all over a scene, as UTM is in its zone, gives the areas that a GIS gives.
_TRUE_ENOUGH = 0.0025
_ROWS_AT_ONCE = 64


def class_areas(header: Header, window: Window, indices: Indices, pixels: Floats) -> Floats:
    """Return the area of each class in a window, given its class indices and the `pixels` of each.

    In `header.area_unit`, and 0 if there is none.
    """
    size, grid = header.pixel_size, header.grid
    if not (size and grid and header.size_varies):
        return pixels * (header.pixel_area or 0)
    rows, columns, areas = _lattice(grid, header.shape, size)
    across = areas @ interpolation_matrix(np.arange(window.left, window.right), columns).T
    down = interpolation_matrix(np.arange(window.top, window.bottom), rows)
    totals = np.zeros(UNLABELLED + 1)
    for top in range(0, len(indices), _ROWS_AT_ONCE):
        some = slice(top, top + _ROWS_AT_ONCE)
        totals += np.bincount(indices[some].ravel(), (down[some] @ across).ravel(), len(totals))
    return totals[: len(pixels)]


def run_areas(header: Header, rows: Indices, starts: Indices, ends: Indices) -> Floats:
    """Return the area of each run of pixels, where their size varies.

    They add up to `class_areas`.
    """
    assert header.grid
    assert header.pixel_size
    nodes, sums = _summed_along_rows(header.grid, header.shape, header.pixel_size)
    above, below, part = _between(rows, nodes)
    first, second = (sums[node, ends] - sums[node, starts] for node in (above, below))
    return first + part * (second - first)


def pixel_sides(header: Header, rows: Floats, columns: Floats) -> tuple[Any, Any, Any]:
    """Return a pixel's width, its height, and how far a step down also leads across.

    Each is one number, or one for each place where the size varies.
    """
    size, grid = header.pixel_size, header.grid
    if not size:
        return 1.0, 1.0, 0.0
    if not (grid and grid.transform):
        return size.across, size.down, size.down * header.shear[0]
    a, b, _, d, e, _ = grid.transform
    if not header.size_varies:
        return size.across, size.down, size.down * (a * b + d * e) / abs(a * e - b * d)
    from scipy.ndimage import map_coordinates

    *nodes, sides = _sides_at_nodes(grid, header.shape, size)
    places = [
        np.interp(p, n, np.arange(len(n))) for p, n in zip((rows, columns), nodes, strict=True)
    ]
    across, down, skew = (map_coordinates(side, places, order=1, mode="nearest") for side in sides)
    return across, down, skew


def _between(places: Indices, nodes: Floats) -> tuple[Indices, Indices, Floats]:
    """Return the nodes before and after each place, and how far it lies from the first to the
    second.
    """
    part, before = np.modf(np.interp(places, nodes, np.arange(len(nodes))))
    return before.astype(int), np.minimum(before.astype(int) + 1, len(nodes) - 1), part


@lru_cache(maxsize=4)
def _summed_along_rows(grid: Grid, shape: Shape, size: PixelSize) -> tuple[Floats, Floats]:
    """Return the rows of the nodes, and in each the area to the left of each column."""
    rows, columns, areas = _lattice(grid, shape, size)
    every = np.array([np.interp(np.arange(shape[1]), columns, row) for row in areas])
    return rows, np.pad(every.cumsum(axis=1), ((0, 0), (1, 0)))


@lru_cache(maxsize=4)
def _sides_at_nodes(grid: Grid, shape: Shape, size: PixelSize) -> tuple[Floats, Floats, Floats]:
    rows, columns, areas = _lattice(grid, shape, size)
    across, down = _steps(grid, rows, columns)
    width = np.linalg.norm(across, axis=-1)
    width[~(width > 0)] = size.across  # off the globe
    return (
        rows,
        columns,
        np.array([width, areas / width, np.nan_to_num((across * down).sum(-1) / width)]),
    )


def interpolation_matrix(places: Indices, nodes: Floats) -> Floats:
    """Return linear interpolation from nodes to places, as a (places, nodes) matrix."""
    return np.stack([np.interp(places, nodes, one) for one in np.eye(len(nodes))], axis=1)


def size_on_grid(grid: Grid, shape: Shape) -> tuple[PixelSize | None, bool]:
    """Return the size of a pixel, and whether the projection makes it vary.

    If it varies, the size is a typical one.
    """
    if grid.transform is None:
        return None, False
    a, b, _, d, e, _ = grid.transform
    metres = re.findall(r'UNIT\["(?!unknown)[^"]*",([\d.]+)', grid.crs or "")
    factor, across = float(metres[-1]) if metres else 1.0, math.hypot(a, d)
    down = abs(a * e - b * d) / across
    nominal = PixelSize(across * factor, down * factor, "m" if metres else "map units")
    if not (grid.crs and _geocentric(grid.crs)):
        return nominal, False
    steps = _steps(grid, *(np.linspace(0, count - 1, 5) for count in shape)).reshape(2, -1, 3)
    areas = np.linalg.norm(np.cross(*steps), axis=-1)
    if np.allclose(areas, nominal.across * nominal.down, rtol=_TRUE_ENOUGH, atol=0):
        return nominal, False
    if not (areas > 0).any():  # its coordinates are no place on the globe
        return None, False
    across, down = np.median(np.linalg.norm(steps[:, areas > 0], axis=-1), axis=1).tolist()
    return PixelSize(across, down, "m"), True


def projected(source: str, target: str, points: Floats) -> Floats:
    """Project (n, 2) points to (n, 3) in another coordinate system, with NaN where that fails."""
    from rasterio import CRS, Env, warp
    from rasterio._err import CPLE_BaseError

    def convert(part: Floats) -> Floats:
        try:
            return np.transpose(warp.transform(*systems, *part.T, np.zeros(len(part))))
        except CPLE_BaseError:  # one such point fails them all
            if len(part) == 1:
                return np.full((1, 3), np.nan)
            return np.concatenate([convert(half) for half in np.array_split(part, 2)])

    with Env():
        systems = [CRS.from_user_input(crs) for crs in (source, target)]
        found = convert(points)
    return np.where(np.isfinite(found), found, np.nan)


def on_map(grid: Grid, rows: Floats, columns: Floats) -> Floats:
    """Return the map's x and y at the centres of pixels, as (rows, columns, 2)."""
    matrix = np.reshape(np.array(grid.transform), (2, 3))
    return np.dstack(np.meshgrid(columns + 0.5, rows + 0.5)) @ matrix[:, :2].T + matrix[:, 2]


def _geocentric(crs: str) -> str | None:
    """Return the geocentric system of a map's own ellipsoid, which needs no change of datum."""
    found = re.search(r'(?:SPHEROID|ELLIPSOID)\["[^"]*",([\d.]+),([\d.]+)', crs)
    if not found:
        return None
    radius, flattening = found.groups()
    form = f"+a={radius} +rf={flattening}" if float(flattening) else f"+R={radius}"
    return f"+proj=geocent {form} +units=m"


def _steps(grid: Grid, rows: Floats, columns: Floats) -> Floats:
    """Return the vectors across and down each pixel, in space, as (2, rows, columns, 3)."""
    assert grid.crs
    edges = [(0, 0.5), (0.5, 0), (0, -0.5), (-0.5, 0)]
    points = np.array([on_map(grid, rows + down, columns + across) for down, across in edges])
    places = projected(grid.crs, str(_geocentric(grid.crs)), points.reshape(-1, 2))
    far, near = places.reshape(2, 2, len(rows), len(columns), 3)
    return far - near


@lru_cache(maxsize=4)
def _lattice(grid: Grid, shape: Shape, size: PixelSize) -> tuple[Floats, Floats, Floats]:
    """Return the rows and columns of the nodes, and the area of the pixel at each."""
    rows, columns = (
        np.linspace(0, count - 1, min(2 + int(count * side / _NODE_SPACING), count, _MOST_NODES))
        for count, side in zip(shape, (size.down, size.across), strict=True)
    )
    areas = np.linalg.norm(np.cross(*_steps(grid, rows, columns)), axis=-1)
    if np.isnan(areas).all():
        areas[:] = size.across * size.down
    elif np.isnan(areas).any():  # the corners of a map of the world
        from scipy.ndimage import distance_transform_edt

        nearest = distance_transform_edt(np.isnan(areas), None, False, True)
        areas = areas[tuple(nearest)]
    return rows, columns, areas
