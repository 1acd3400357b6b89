"""Georeferenced scenes read as one, in which each fills the gaps of those before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg import limits
from hmfseg.errors import InputError, LimitError
from hmfseg.io.images.band_gaps import BLACK, DATA, BandValues, composite
from hmfseg.io.images.collar import Collar, all_zero
from hmfseg.io.images.header import Header
from hmfseg.io.images.placing import blank, extent_on, is_on, map_grid, placed, shared_header
from hmfseg.io.images.scene_bands import SceneBands
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.windows import Window


@dataclass(frozen=True, slots=True, eq=False)
class _Layer:
    scene: StoredImage
    extent: Window
    interpolates: bool = False
    yields_black: bool = False  # its zeros may be a collar, so any other scene is better there


def mosaic(folder: Path, scenes: Sequence[StoredImage]) -> StoredImage:
    """Join scenes by their coordinates. Where they overlap, the first that has data counts.

    Scenes that need no resampling come before those that do.
    """
    header = spanning_header(folder, scenes)
    bands, grid = SceneBands.of(scenes), header.grid
    on_grid = [scene for scene in scenes if is_on(grid, scene.header)]
    others = [scene for scene in scenes if scene not in on_grid]
    # The collar is that of the whole: black water that a scene's edge cuts through is data.
    layers = [
        _Layer(
            replace(scene, collar=None),
            extent_on(grid, scene),
            yields_black=bool(scene.collar) and scene.nodata_is_unknown,
        )
        for scene in (*on_grid, *others)
    ]
    stored = _overlaid(str(folder), header, layers, bands)
    marks = {(scene.nodata, scene.dtype, scene.header.offsets) for scene in scenes}
    return replace(
        stored,
        nodata=scenes[0].nodata if len(marks) == 1 and scenes[0].palette is None else None,
        collar=Collar(stored) if any(layer.yields_black for layer in layers) else None,
        extents=tuple(layer.extent for layer in layers),
        notes=resampling_notes(scenes, header, "the other scenes"),
    )


def spanning_header(folder: Path, scenes: Sequence[StoredImage]) -> Header:
    """Return the header of the ground that scenes span, or say why they cannot share a grid."""
    grids = {scene: map_grid(scene.header) for scene in scenes}
    has_system = any(grid and grid.crs for grid in grids.values())
    for scene, grid in grids.items():
        if not grid or (has_system and not grid.crs):
            lacks = "coordinate system" if grid else "georeferencing"
            if scene.header.grid and not grid:
                lacks = "georeferencing but control points or RPCs"
            raise InputError(
                f"{scene.name}: has no {lacks}, so its place among the scenes is unknown; "
                f"georeference it, or move it out of {folder}"
            )
    header = shared_header(scenes)
    extents = {scene: extent_on(header.grid, scene) for scene in scenes}
    area, covered = Window.whole(header.shape).area, sum(each.area for each in extents.values())
    if area > max(limits.MAX_MOSAIC_SPREAD * covered, limits.MAX_SPARSE_MOSAIC):
        corners = np.array([(each.top, each.left) for each in extents.values()])
        furthest = scenes[np.abs(corners - np.median(corners, axis=0)).sum(axis=1).argmax()]
        raise LimitError(
            f"{furthest.name}: lies so far from the other scenes that they would fill under "
            f"1/{limits.MAX_MOSAIC_SPREAD} of {header.shape[1]:,} x {header.shape[0]:,} pixels; "
            "give each area a folder of its own"
        )
    return header


def laid_on(
    header: Header, scene: StoredImage, bands: SceneBands, interpolate: bool = False
) -> StoredImage:
    """Read one scene on the pixels of `header`, with gaps where it does not reach."""
    is_aligned = is_on(header.grid, scene.header)
    extent = extent_on(header.grid, scene) if is_aligned else Window.whole(header.shape)
    return _overlaid(scene.name, header, [_Layer(scene, extent, interpolate)], bands)


def resampling_notes(scenes: Sequence[StoredImage], header: Header, onto: str) -> tuple[str, ...]:
    """Say which scenes are off the grid of `header`, after what they say themselves."""
    notes = [note for scene in scenes for note in scene.notes]
    if off := [scene for scene in scenes if not is_on(header.grid, scene.header)]:
        more = f" (and {len(off) - 1:,} more)" if len(off) > 1 else ""
        notes.append(f"{off[0].name}{more}: has another grid, and was resampled to that of {onto}")
    return tuple(notes)


def _overlaid(
    name: str, header: Header, layers: Sequence[_Layer], bands: SceneBands
) -> StoredImage:
    ends = np.array([(e.top, e.left, e.bottom, e.right) for e in (each.extent for each in layers)])

    def open_layer(layer: _Layer) -> Any:
        shown = replace(layer.scene, bands=bands.count, dtype=bands.dtype)
        return placed(bands.reader(layer.scene), shown, header.grid, layer.interpolates)

    def read(plane: int, window: Window, cache: Cache) -> BandValues:
        starts = np.maximum(ends[:, :2], (window.top, window.left))
        stops = np.minimum(ends[:, 2:], (window.bottom, window.right))
        meets = [layers[index] for index in np.flatnonzero((starts < stops).all(axis=1)).tolist()]
        found = blank(window, bands.count, bands.dtype)
        for layer in meets:
            shared = layer.extent.overlap(window)
            rows, columns = shared.within(window).slices
            below = BandValues(found.values[rows, columns], found.gaps[:, rows, columns])
            if below.gaps.any():
                # Only the scenes around the latest windows keep what they have decoded.
                reader: Any = next(cache.fetch([layer], open_layer, 2 * len(meets) + 2))[1]
                _fill(below, reader(shared), layer.yields_black)
        found.gaps[found.gaps == BLACK] = DATA
        return found

    stored = composite(name, bands.described(header), bands.count, bands.dtype, read)
    has_clouds = any(layer.scene.obscured for layer in layers)
    return stored if has_clouds else replace(stored, obscured=None)


def _fill(found: BandValues, new: BandValues, yields_black: bool) -> None:
    """Take each value of a scene that is better than the one found so far, in place.

    A whole pixel replaces one that lacks some bands, so that its bands are of one moment.
    """
    gaps = np.maximum(new.gaps, all_zero(new.values) * BLACK) if yields_black else new.gaps
    takes = (gaps < found.gaps) | (found.gaps.any(axis=0) & ~gaps.any(axis=0))
    if takes.all():
        found.values[:], found.gaps[:] = new.values, gaps
    else:
        np.copyto(found.values, new.values, where=np.moveaxis(takes, 0, 2))
        np.copyto(found.gaps, gaps, where=takes)
