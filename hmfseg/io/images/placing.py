"""Laying scenes on one grid: choosing that grid, and resampling those that are off it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hmfseg.arrays import Array, Floats
from hmfseg.errors import InputError
from hmfseg.io.format_table import TIFF
from hmfseg.io.images.band_gaps import DATA, MISSING, BandValues
from hmfseg.io.images.grid_mapping import SAME_PLACE, GridMapping, is_same_system
from hmfseg.io.images.ground import size_on_grid
from hmfseg.io.images.header import Grid, Header
from hmfseg.io.images.stored import StoredImage
from hmfseg.pixels import stored_as
from hmfseg.windows import Window

Read = Callable[[Window], BandValues]

_PROBES = 17  # places along each side of an image, at which it is projected


def map_grid(header: Header) -> Grid | None:
    """Return an image's grid if it has a transform. Control points alone give none."""
    return header.grid if header.grid and header.grid.transform else None


def _corners_on(grid: Grid, header: Header) -> tuple[Floats, Floats]:
    """Return a lattice of an image's pixel corners, on `grid` and on its own, each as (2, n)."""
    assert header.grid
    own = [np.linspace(0, count, _PROBES) for count in header.shape]
    places = GridMapping(header.grid, grid, (0, 0)).exact(own[0] - 0.5, own[1] - 0.5)
    return places.reshape(2, -1), np.reshape(np.meshgrid(*own, indexing="ij"), (2, -1))


def is_on(grid: Grid | None, header: Header) -> bool:
    """Tell whether an image's pixels are pixels of a grid, so that it needs no resampling."""
    if not (grid and header.grid):
        return True
    if not is_same_system(grid.crs, header.grid.crs):
        return False
    places, own = _corners_on(grid, header)
    return bool(np.abs(places - own - np.rint(places[:, :1])).max() < SAME_PLACE)


def extent_on(grid: Grid | None, image: StoredImage) -> Window:
    """Return the pixels of a grid whose centres an image may cover. They may be negative."""
    if not grid:
        return Window.whole(image.header.shape)
    places, _ = _corners_on(grid, image.header)
    if not np.isfinite(places).all():
        raise InputError(f"{image.name}: lies outside the coordinate system of the other scenes")
    ends = np.ceil([places.min(axis=1) - 0.5 - 1e-6, places.max(axis=1) - 0.5 - 1e-6])
    return Window(*map(int, ends.ravel()))


def covered_share(header: Header, image: StoredImage) -> float:
    """Estimate the share of a scene that another georeferenced image covers."""
    assert header.grid
    assert image.header.grid
    mapping = GridMapping(header.grid, image.header.grid, image.header.shape)
    middles = ((np.arange(32) + 0.5) * count / 32 - 0.5 for count in header.shape)
    return float(mapping.covers(mapping.exact(*middles)).mean())


def shared_header(scenes: Sequence[StoredImage]) -> Header:
    """Return a header that spans georeferenced scenes, on the grid that most pixels lie on."""
    pixels: Counter[Grid | None] = Counter()
    for scene in scenes:
        own = scene.header
        grid = next((grid for grid in pixels if is_on(grid, own)), own.grid)
        pixels[grid] += Window.whole(own.shape).area
    ((grid, _),) = pixels.most_common(1)
    assert grid
    assert grid.transform
    extents = [extent_on(grid, scene) for scene in scenes]
    top, left = min(each.top for each in extents), min(each.left for each in extents)
    shape = max(each.bottom for each in extents) - top, max(each.right for each in extents) - left
    a, b, c, d, e, f = grid.transform
    grid = Grid(grid.crs, (a, b, c + a * left + b * top, d, e, f + d * left + e * top))
    size, varies = size_on_grid(grid, shape)
    header = Header(shape, TIFF, any(scene.header.tiled for scene in scenes), grid=grid)
    return replace(header, pixel_size=size, size_varies=varies)


def placed(read: Read, image: StoredImage, grid: Grid | None, interpolate: bool) -> Read:
    """Turn a function that reads an image's own windows into one that reads those of a grid.

    `image` has the bands and the type that `read` gives. If it is on the grid, the windows must
    lie inside its extent.
    """
    if is_on(grid, image.header):
        extent = extent_on(grid, image)
        return lambda window: read(window.within(extent))
    assert grid
    assert image.header.grid
    mapping = GridMapping(grid, image.header.grid, image.header.shape)
    return partial(_resampled, read, image, mapping, interpolate)


def _resampled(
    read: Read, image: StoredImage, mapping: GridMapping, interpolate: bool, window: Window
) -> BandValues:
    """Give each pixel the value under its centre, or else interpolate it bilinearly."""
    found = blank(window, image.bands, image.dtype)
    for block, inside, places in mapping.blocks(window):
        nearest = places.astype(np.intp)
        source = Window(*map(int, (*nearest.min(axis=1), *(nearest.max(axis=1) + 1))))
        source = source.grown(int(interpolate), mapping.their_shape)
        corner, own = np.array([[source.top], [source.left]]), read(source)
        picks = np.ravel_multi_index(tuple(nearest - corner), source.shape)
        part = block.within(window).slices
        for band, gaps in zip(found.gaps, own.gaps, strict=True):
            band[part][inside] = gaps.take(picks)
        values = own.values.reshape(source.area, -1).take(picks, axis=0)
        if interpolate:
            _interpolate(own, places - corner - 0.5, values)
        found.values[part][inside] = values
    return found


def _interpolate(own: BandValues, places: Floats, values: Array) -> None:
    """Overwrite (pixels, bands) `values` with the bilinear mean of the data around each place."""
    from scipy.ndimage import map_coordinates

    around = partial(map_coordinates, coordinates=places, order=1, mode="nearest")
    for band, gaps in enumerate(own.gaps):
        has_data = gaps == DATA
        means = around(np.where(has_data, own.values[..., band], 0).astype(float))
        if not has_data.all():
            means /= np.maximum(around(has_data.astype(float)), 1e-9)
        values[:, band] = stored_as(means, values.dtype)


def blank(window: Window, bands: int, dtype: np.dtype) -> BandValues:
    """Return a window of zeros in which every band is missing."""
    gaps = np.full((bands, *window.shape), MISSING)
    return BandValues(np.zeros((*window.shape, bands), dtype), gaps)
