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
from hmfseg.io.format_table import TIFF
from hmfseg.io.images.collar import Collar
from hmfseg.io.images.header import Header, stated_names
from hmfseg.io.images.stored import Cache, Decode, StoredImage
from hmfseg.io.quality import quality_table
from hmfseg.windows import Window


def combined(
    folder: Path, bands: Sequence[StoredImage], quality: Sequence[StoredImage] = ()
) -> StoredImage:
    """Join bands. A pixel takes the coarser pixel under its centre, and is a gap if any band is.

    What the `quality` files call fill is a gap too, and their clouds are `obscured`.
    """
    if not bands:
        raise InputError(f"{folder}: holds no bands")
    for file in quality:
        if file.bands > 1:
            raise InputError(f"{file.name}: is a picture, not the quality codes; move it elsewhere")
    for band in bands:
        if band.bands > 1 or (band.palette is not None and not band.has_display_table):
            raise InputError(
                f"{band.name}: is not a single band of numbers, as --combine bands needs"
            )
    finest = max(bands, key=_area)
    lookups = [_Resampled(band, *_places(finest, band)) for band in bands]
    judges = [_Resampled(file, *_places(finest, file)) for file in _finest_of_each_kind(quality)]
    dtype = np.result_type(*(band.dtype for band in bands))

    def read(plane: int, window: Window, cache: Cache) -> tuple[Array, Bools, Bools]:
        new: Callable[[], Any] = lambda: {one: Cache() for one in (None, *lookups, *judges)}  # noqa: E731
        caches: Any = cache.whole(new)

        def decode(_: object) -> Any:
            numbers = np.empty((*window.shape, len(bands)), dtype)
            valid, obscured = np.ones(window.shape, bool), np.zeros(window.shape, bool)
            for index, lookup in enumerate(lookups):
                parts = lookup.read(_band_window, plane, window, caches[lookup])
                numbers[..., index], has_data, is_obscured = parts
                valid &= has_data
                obscured |= is_obscured
            for lookup in judges:
                has_data, is_obscured = lookup.read(_quality_window, plane, window, caches[lookup])
                valid &= has_data
                obscured |= is_obscured
            return numbers, valid, obscured

        # The gaps of a window are asked for just after its numbers.
        return next(caches[None].fetch([(plane, window)], decode, 2))[1]

    def part(index: int) -> Decode:
        return lambda plane, window, cache: read(plane, window, cache)[index]

    has_gaps = any(band.footprint or band.nodata is not None for band in bands)
    stored = StoredImage(
        str(folder),
        _header(folder, finest.header, bands),
        len(bands),
        dtype,
        part(0),
        windowed=all(file.windowed for file in (*bands, *quality)),
        orientation=1,
        footprint=part(1) if has_gaps or quality else None,
        obscured=part(2) if quality or any(band.obscured for band in bands) else None,
    )
    return replace(stored, collar=Collar(stored)) if finest.header.grid and not has_gaps else stored


def _area(file: StoredImage) -> int:
    return Window.whole(file.header.shape).area


def _finest_of_each_kind(quality: Sequence[StoredImage]) -> list[StoredImage]:
    """Leave out coarser copies: Sentinel-2 has its classes at 20 m and at 60 m."""
    kinds = {file: quality_table(Path(file.name)) for file in quality}
    largest = {kinds[file]: _area(file) for file in sorted(quality, key=_area)}
    return [file for file in quality if _area(file) == largest[kinds[file]]]


def _band_window(band: StoredImage, plane: int, window: Window, cache: Cache) -> list[Array]:
    """Return a band's numbers, where it has data, and where nothing was seen."""
    numbers = band.read(plane, window, cache)[..., 0]
    valid = np.ones(window.shape, bool) if band.nodata is None else numbers != band.nodata
    if band.footprint:
        valid &= band.footprint(plane, window, cache)
    return [
        numbers,
        valid,
        band.obscured(plane, window, cache) if band.obscured else np.zeros_like(valid),
    ]


def _quality_window(file: StoredImage, plane: int, window: Window, cache: Cache) -> list[Array]:
    """Return where a quality file finds data, and where it finds cloud or shadow."""
    table = quality_table(Path(file.name))
    assert table
    numbers = file.read(plane, window, cache)[..., 0]
    valid = ~np.isnan(numbers)
    if file.nodata:  # 0 is a code, and the table says what it means
        valid &= numbers != file.nodata
    numbers = np.where(valid, numbers, 0)
    codes = numbers.astype(np.uint16)  # a GIS may have saved the bits as int16, or as floats
    if codes.max() > table.largest or (numbers.dtype.kind == "f" and (codes != numbers).any()):
        raise InputError(
            f"{file.name}: is named like {table.name}, but holds other numbers than its codes; "
            "rename it, or resample it by nearest neighbour"
        )
    return [valid & ~table.is_fill(codes), table.is_cloud(codes)]


@dataclass(frozen=True, slots=True, eq=False)
class _Resampled:
    band: StoredImage
    rows: Indices  # the band's row under each row of the image
    columns: Indices

    def read(
        self, reader: Callable[..., list[Array]], plane: int, window: Window, cache: Cache
    ) -> list[Array]:
        """Return what `reader` finds in the band, on the image's grid."""
        rows, columns = self.rows[window.slices[0]], self.columns[window.slices[1]]
        held = Window(*map(int, (rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)))
        parts = reader(self.band, plane, held, cache)
        if (np.diff(rows) == 1).all() and (np.diff(columns) == 1).all():
            return parts
        return [part[rows - held.top][:, columns - held.left] for part in parts]


def _places(finest: StoredImage, band: StoredImage) -> list[Indices]:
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
        factor = shape.max() / size.max()
        steps = np.full(2, 1 / round(factor) if factor >= 1 else round(1 / factor))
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


def _header(folder: Path, finest: Header, bands: Sequence[StoredImage]) -> Header:
    names = stated_names(band_names([Path(band.name) for band in bands]))
    scales = tuple((band.header.scales or (1.0,))[0] for band in bands)
    offsets = tuple((band.header.offsets or (0.0,))[0] for band in bands)
    if not any(band.header.scales for band in bands):
        scales, offsets = (units * len(bands) for units in _sentinel_units(folder))
    header = replace(finest, channel_names=names, scales=scales, offsets=offsets)
    # A grid states the pixel size in any format.
    return replace(header, map_format=TIFF) if header.grid else header.for_large_maps()


def _sentinel_units(folder: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the scale and the offset of a Sentinel-2 scene, or two empty tuples.

    Sentinel-2 states its scale, and since 2022 its offset, only in the product's own XML.
    """
    for path in folder.glob("MTD_MSIL*.xml"):
        text = path.read_text("utf-8", "replace")
        steps = re.search(r"<(?:BOA_)?QUANTIFICATION_VALUE[^>]*>\s*([1-9][\d.]*)", text)
        added = re.search(r"<(?:BOA|RADIO)_ADD_OFFSET[\s>][^<]*?(-?[\d.]+)\s*<", text)
        if steps:
            return (1 / float(steps[1]),), ((float(added[1]) if added else 0.0) / float(steps[1]),)
    return (), ()
