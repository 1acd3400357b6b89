"""Several files with a band each, read as one image on the grid of the finest."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import Array, Bools, Indices
from hmfseg.errors import InputError
from hmfseg.io.band_names import band_names, band_of
from hmfseg.io.format_table import TIFF
from hmfseg.io.images.band_gaps import (
    MISSING,
    OBSCURED,
    BandValues,
    composite,
    marked_gaps,
    with_more_gaps,
)
from hmfseg.io.images.collar import Collar
from hmfseg.io.images.grid_mapping import is_same_system
from hmfseg.io.images.header import Header, stated_names
from hmfseg.io.images.mosaic import laid_on, resampling_notes
from hmfseg.io.images.placing import covered_share, map_grid
from hmfseg.io.images.scene_bands import SceneBands
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.quality import quality_table
from hmfseg.windows import Window


def combined(
    folder: Path,
    bands: Sequence[StoredImage],
    quality: Sequence[StoredImage] = (),
    names: Sequence[str] = (),
) -> StoredImage:
    """Join bands, which have these `names` or else those of their files.

    A pixel takes the coarser pixel under its centre, and a band on another grid is resampled. What
    the `quality` files call fill is a gap too, and their clouds are `obscured`.
    """
    if not bands:
        raise InputError(f"{folder}: holds no bands")
    for file in quality:
        if file.bands > 1:
            raise InputError(f"{file.name}: is a picture, not the quality codes; move it elsewhere")
    stacked = _stacked_scene(bands)
    bands = [*stacked, *(band for band in bands if band not in stacked)]
    names = names or band_names([Path(band.name) for band in bands])
    for scene in stacked:
        own = scene.header.channel_names or [str(band + 1) for band in range(scene.bands)]
        names = [*own, *names[1:]]
    finest = _finest(stacked or bands)
    on_grid = [band for band in bands if _places(finest, band)]
    parts = [band if band in on_grid else on_scene_grid(finest, band) for band in bands]
    stored = joined(str(folder), finest, parts, _finest_of_each_kind(quality))
    if finest.header.grid and not quality and not any(map(_marks_gaps, on_grid)):
        if len(on_grid) == len(bands):
            stored = replace(stored, collar=Collar(stored))
        elif finest.guesses_nodata:
            stored = _without_collar(stored, Collar(joined(str(folder), finest, on_grid)))
    others = [band for band in bands if band not in on_grid]
    notes = resampling_notes(others, finest.header, "the scene")
    return replace(stored, header=_header(folder, stored, names), notes=notes)


def joined(
    name: str,
    finest: StoredImage,
    files: Sequence[StoredImage],
    quality: Sequence[StoredImage] = (),
) -> StoredImage:
    """Put the bands of files that cover the ground of `finest` one after another."""
    parts = [_Part(file, _band_window, *_checked_places(finest, file)) for file in files]
    judges = [_Part(file, _quality_gaps, *_checked_places(finest, file)) for file in quality]
    dtype, ends = np.result_type(*(f.dtype for f in files)), np.cumsum([f.bands for f in files])

    def read(plane: int, window: Window, cache: Cache) -> BandValues:
        new: Callable[[], Any] = lambda: {part: Cache() for part in (*parts, *judges)}  # noqa: E731
        caches: Any = cache.whole(new)
        values = np.empty((*window.shape, ends[-1]), dtype)
        gaps = np.empty((ends[-1], *window.shape), np.uint8)
        for part, end in zip(parts, ends, strict=True):
            own = slice(end - part.file.bands, end)
            values[..., own], gaps[own] = part.read(plane, window, caches[part])
        for judge in judges:
            gaps |= judge.read(plane, window, caches[judge]).gaps
        return BandValues(values, gaps)

    scales = offsets = tuple[float, ...]()
    for file in files if any(file.header.scales for file in files) else ():
        scales += file.header.scales or (1.0,) * file.bands
        offsets += file.header.offsets or (0.0,) * file.bands
    header = replace(finest.header, scales=scales, offsets=offsets)
    stored = composite(name, header, int(ends[-1]), dtype, read)
    return replace(
        stored,
        windowed=all(file.windowed for file in (*files, *quality)),
        footprint=stored.footprint if quality or any(map(_marks_gaps, files)) else None,
        obscured=stored.obscured if quality or any(file.obscured for file in files) else None,
    )


def on_scene_grid(scene: StoredImage, band: StoredImage) -> StoredImage:
    """Resample a band to a scene. Numbers of 8 bits may be classes, so they are not mixed."""
    is_placed = all(map_grid(each.header) and each.header.planes == 1 for each in (scene, band))
    if not (is_placed and covered_share(scene.header, band) > 0.5):
        raise _other_ground(scene, band)
    band = replace(band, collar=None)  # the sea is 0 in a DEM
    return laid_on(scene.header, band, SceneBands.of([band]), interpolate=band.dtype.itemsize > 1)


def with_clouds(scene: StoredImage, mask: StoredImage) -> StoredImage:
    """Obscure a scene where a mask that came with it is not 0."""
    part = _Part(mask, _cloud_window, *_checked_places(scene, mask))

    def open_mask() -> Callable[[int, Window], Bools]:
        cache = Cache()
        return lambda plane, window: part.read(plane, window, cache).values[..., 0] != 0

    return with_more_gaps(scene, open_mask, OBSCURED)


def _cloud_window(file: StoredImage, plane: int, window: Window, cache: Cache) -> BandValues:
    found = _band_window(file, plane, window, cache)
    numbers = found.values[..., 0]
    is_known = np.isin(numbers, (0, 1, 255)) | np.isnan(numbers) | (found.gaps[0] == MISSING)
    if file.bands > 1 or not is_known.all():
        raise InputError(
            f"{file.name}: is named like a cloud mask, but is not one band of 0 and 1 or 255; "
            "make it so, or move it to a folder for --exclude and --exclude-values"
        )
    return found


def _stacked_scene(bands: Sequence[StoredImage]) -> list[StoredImage]:
    """Return the georeferenced scene of several bands that the others add to, if there is one."""
    stacked = [band for band in bands if band.bands > 1]
    is_named = any(band_of(Path(band.name)) for band in bands)
    allowed = [] if is_named else [band for band in stacked[:1] if map_grid(band.header)]
    for band in bands:
        has_colours = band.palette is not None and not band.has_display_table
        if has_colours or (band in stacked and band not in allowed):
            advice = "; for several scenes, pass --combine mosaic or dates" if allowed else ""
            raise InputError(
                f"{band.name}: is not a single band of numbers, as --combine bands needs{advice}"
            )
    return allowed


def _finest(bands: Sequence[StoredImage]) -> StoredImage:
    """Return the finest band of the grid that most bands share.

    Of two such grids, that of named bands counts, or else the one that the other covers.
    """
    groups: list[list[StoredImage]] = []
    for band in sorted(bands, key=_area, reverse=True):
        if group := next((group for group in groups if _places(group[0], band)), None):
            group.append(band)
        else:
            groups.append([band])
    placed = [group[0] for group in groups if map_grid(group[0].header)]

    def rank(group: list[StoredImage]) -> tuple[float, ...]:
        own = group[0]
        shares = (covered_share(own.header, other) for other in placed if own in placed)
        is_named = any(band_of(Path(band.name)) for band in group)
        return is_named, len(group), sum(shares), not own.header.size_varies

    return max(groups, key=rank)[0] if len(groups) > 1 else groups[0][0]


def _marks_gaps(file: StoredImage) -> bool:
    return bool(file.footprint) or file.nodata is not None


def _without_collar(stored: StoredImage, collar: Collar) -> StoredImage:
    """Make gaps of the zeros around a scene, whatever the bands that were resampled hold there."""

    def read(plane: int, window: Window, cache: Cache) -> BandValues:
        values, gaps = _band_window(stored, plane, window, cache)
        return BandValues(values, gaps | collar(window) * MISSING)

    whole = composite(stored.name, stored.header, stored.bands, stored.dtype, read)
    return replace(whole, windowed=stored.windowed, obscured=None)


def _area(file: StoredImage) -> int:
    return Window.whole(file.header.shape).area


def _finest_of_each_kind(quality: Sequence[StoredImage]) -> list[StoredImage]:
    """Leave out coarser copies: Sentinel-2 has its classes at 20 m and at 60 m."""
    kinds = {file: quality_table(Path(file.name)) for file in quality}
    largest = {kinds[file]: _area(file) for file in sorted(quality, key=_area)}
    return [file for file in quality if _area(file) == largest[kinds[file]]]


def _band_window(file: StoredImage, plane: int, window: Window, cache: Cache) -> BandValues:
    """Return a file's numbers, and its gaps."""
    numbers = file.read(plane, window, cache)
    gaps = marked_gaps(file, plane, window, cache)
    if file.nodata is not None:
        hits = np.moveaxis(numbers == file.nodata, 2, 0)
        gaps |= (hits.all(axis=0) if file.nodata in (0, 255) else hits) * MISSING
    return BandValues(numbers, gaps)


def _quality_gaps(file: StoredImage, plane: int, window: Window, cache: Cache) -> BandValues:
    has_data, is_cloud = quality_window(file, plane, window, cache)
    return BandValues(has_data, (is_cloud * OBSCURED | ~has_data * MISSING)[None])


def quality_window(file: StoredImage, plane: int, window: Window, cache: Cache) -> list[Array]:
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
class _Part:
    """A file that covers the image, perhaps with coarser pixels."""

    file: StoredImage
    reader: Callable[[StoredImage, int, Window, Cache], BandValues]
    rows: Indices  # the file's row under each row of the image
    columns: Indices

    def read(self, plane: int, window: Window, cache: Cache) -> BandValues:
        """Return what its reader finds in the file, on the image's grid."""
        rows, columns = self.rows[window.slices[0]], self.columns[window.slices[1]]
        held = Window(*map(int, (rows[0], columns[0], rows[-1] + 1, columns[-1] + 1)))
        values, gaps = self.reader(self.file, plane, held, cache)
        if (np.diff(rows) == 1).all() and (np.diff(columns) == 1).all():
            return BandValues(values, gaps)
        rows, columns = rows - held.top, columns - held.left
        return BandValues(values[rows][:, columns], gaps[:, rows][:, :, columns])


def _checked_places(finest: StoredImage, file: StoredImage) -> list[Indices]:
    if places := _places(finest, file):
        return places
    raise _other_ground(finest, file)


def _other_ground(finest: StoredImage, file: StoredImage) -> InputError:
    return InputError(
        f"{file.name}: does not cover the same ground as {finest.name}, so they are not "
        "bands of one image"
    )


def _places(finest: StoredImage, band: StoredImage) -> list[Indices] | None:
    """Return a band's row and column under each of the finest, or None if it is on another grid."""
    ours, theirs = finest.header, band.header
    shape, size = np.array(ours.shape), np.array(theirs.shape)
    steps, corner, fits = size / shape, np.zeros(2), ours.planes == theirs.planes
    if ours.grid and theirs.grid and ours.grid.transform and theirs.grid.transform:
        first, second = (
            np.reshape([*t, 0, 0, 1], (3, 3)) for t in (ours.grid.transform, theirs.grid.transform)
        )
        matrix = np.linalg.solve(second, first)[1::-1]
        steps, corner = matrix[[0, 1], [1, 0]], matrix[:, 2]
        fits &= is_same_system(ours.grid.crs, theirs.grid.crs)
        fits &= bool((np.abs(matrix[[0, 1], [0, 1]]) * shape[::-1] < 0.5).all())
    else:  # with no grid to go by, sizes must differ by a whole factor
        factor = shape.max() / size.max()
        steps = np.full(2, 1 / round(factor) if factor >= 1 else round(1 / factor))
    ends = np.array([corner, corner + steps * shape - size])
    if not (fits and (np.abs(ends) < 1 - 1e-6).all()):
        return None
    return [
        np.floor(start + (np.arange(count) + 0.5) * step + 1e-6).clip(0, most - 1).astype(int)
        for start, count, step, most in zip(corner, shape, steps, size, strict=True)
    ]


def _header(folder: Path, stored: StoredImage, names: Sequence[str]) -> Header:
    header = replace(stored.header, channel_names=stated_names(list(names)))
    if not header.scales:
        scales, offsets = (units * stored.bands for units in _sentinel_units(folder))
        header = replace(header, scales=scales, offsets=offsets)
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
