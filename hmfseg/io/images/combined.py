"""Several files of one band each, read as one image on the grid of the finest."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Array, Bools, Indices
from hmfseg.errors import InputError
from hmfseg.io.bands import band_names
from hmfseg.io.images.collar import Collar
from hmfseg.io.images.header import Header, stated_names
from hmfseg.io.images.stored import Cache, Stored
from hmfseg.windows import Window


def combined(folder: Path, bands: Sequence[Stored]) -> Stored:
    """A pixel takes the coarser pixel under its centre, and is a gap if any band is."""
    if not bands:
        raise InputError(f"{folder}: holds no bands")
    for band in bands:
        if band.bands > 1 or (band.palette is not None and not band.has_display_table):
            raise InputError(
                f"{band.name}: is not a single band of numbers, as --combine bands needs"
            )
    finest = max(bands, key=lambda band: Window.whole(band.header.shape).area)
    lookups = [_Resampled(band, *_places(finest, band)) for band in bands]
    dtype = np.result_type(*(band.dtype for band in bands))

    def read(plane: int, window: Window, cache: Cache) -> tuple[Array, Bools]:
        new: Callable[[], Any] = lambda: [Cache() for _ in range(len(bands) + 1)]  # noqa: E731
        *caches, recent = cache.whole(new)

        def both(_: object) -> Any:
            numbers = np.empty((*window.shape, len(bands)), dtype)
            valid = np.ones(window.shape, bool)
            for index, (lookup, own) in enumerate(zip(lookups, caches, strict=True)):
                numbers[..., index], has_data = lookup.read(plane, window, own)
                valid &= has_data
            return numbers, valid

        # The gaps of a window are asked for just after its numbers.
        return next(recent.fetch([(plane, window)], both, 2))[1]

    has_gaps = any(band.footprint or band.nodata is not None for band in bands)
    stored = Stored(
        str(folder),
        _header(folder, finest.header, bands),
        len(bands),
        dtype,
        lambda plane, window, cache: read(plane, window, cache)[0],
        windowed=all(band.windowed for band in bands),
        orientation=1,
        footprint=(lambda plane, window, cache: read(plane, window, cache)[1])
        if has_gaps
        else None,
    )
    return replace(stored, collar=Collar(stored)) if finest.header.grid and not has_gaps else stored


@dataclass(frozen=True, slots=True, eq=False)
class _Resampled:
    band: Stored
    rows: Indices  # the band's row under each row of the image
    columns: Indices

    def read(self, plane: int, window: Window, cache: Cache) -> tuple[Array, Bools]:
        band = self.band
        rows, columns = self.rows[window.slices[0]], self.columns[window.slices[1]]
        held = Window(*map(int, (rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)))
        numbers = band.read(plane, held, cache)[..., 0]
        valid = np.ones(held.shape, bool) if band.nodata is None else numbers != band.nodata
        if band.footprint:
            valid &= band.footprint(plane, held, cache)
        if (np.diff(rows) == 1).all() and (np.diff(columns) == 1).all():
            return numbers, valid
        rows, columns = rows - held.top, columns - held.left
        return numbers[rows][:, columns], valid[rows][:, columns]


def _places(finest: Stored, band: Stored) -> list[Indices]:
    ours, theirs = finest.header, band.header
    shape, size = np.array(ours.shape), np.array(theirs.shape)
    steps, corner, fits = size / shape, np.zeros(2), ours.planes == theirs.planes
    if ours.grid and theirs.grid and ours.grid.transform and theirs.grid.transform:
        from rasterio import CRS

        first, second = (
            np.reshape([*t, 0, 0, 1], (3, 3)) for t in (ours.grid.transform, theirs.grid.transform)
        )
        matrix = np.linalg.solve(second, first)[1::-1]
        steps, corner = matrix[[0, 1], [1, 0]], matrix[:, 2]
        systems = [CRS.from_wkt(grid.crs) for grid in (ours.grid, theirs.grid) if grid.crs]
        fits &= all(crs == systems[0] for crs in systems)
        fits &= bool((np.abs(matrix[[0, 1], [0, 1]]) * shape[::-1] < 0.5).all())
    else:  # with no grid to go by, sizes must differ by a whole factor
        steps = np.full(2, 1 / round(shape.max() / size.max()))
    ends = np.array([corner, corner + steps * shape - size])
    if not (fits and (np.abs(ends) < 1 - 1e-6).all()):
        raise InputError(
            f"{band.name}: does not cover the same ground as {finest.name}, so they are not "
            "bands of one image"
        )
    return [
        np.floor(start + (np.arange(count) + 0.5) * step + 1e-6).clip(0, most - 1).astype(int)
        for start, count, step, most in zip(corner, shape, steps, size, strict=True)
    ]


def _header(folder: Path, finest: Header, bands: Sequence[Stored]) -> Header:
    names = stated_names(band_names([Path(band.name) for band in bands]))
    scales = tuple((band.header.scales or (1.0,))[0] for band in bands)
    offsets = tuple((band.header.offsets or (0.0,))[0] for band in bands)
    if not any(band.header.scales for band in bands):
        scales, offsets = (units * len(bands) for units in _sentinel_units(folder))
    header = replace(finest, is_tiff=True, channel_names=names, scales=scales, offsets=offsets)
    size = finest.pixel_size
    return header.calibrated(size) if size and not (finest.is_tiff or finest.grid) else header


def _sentinel_units(folder: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Sentinel-2 states its scale, and since 2022 its offset, only in the product's own XML."""
    for path in folder.glob("MTD_MSIL*.xml"):
        text = path.read_text("utf-8", "replace")
        steps = re.search(r"<(?:BOA_)?QUANTIFICATION_VALUE[^>]*>\s*([1-9][\d.]*)", text)
        added = re.search(r"<(?:BOA|RADIO)_ADD_OFFSET[\s>][^<]*?(-?[\d.]+)\s*<", text)
        if steps:
            return (1 / float(steps[1]),), ((float(added[1]) if added else 0.0) / float(steps[1]),)
    return (), ()
