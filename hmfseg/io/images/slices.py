"""A folder of numbered slices, read as one volume."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from hmfseg.arrays import Array, Bools
from hmfseg.errors import InputError
from hmfseg.io.format_table import TIFF
from hmfseg.io.images.blocks import BlockReader
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.spool import Box
from hmfseg.windows import Window

_BLOCK_SIDE = 2048  # of a slice that can be read by windows


def check_one_series(folder: Path, stems: Sequence[str]) -> None:
    """Raise an InputError unless the names are one series of numbers with no gap.

    Channels, masks or a preview among the slices would pass for planes.
    """
    series = defaultdict(list)
    for stem in stems:
        series[re.sub(r"\d+", "0", stem.casefold())].append(stem)
    if len(series) > 1 and any("0" in pattern for pattern in series):
        usual, other = sorted(series.values(), key=len, reverse=True)[:2]
        raise InputError(
            f"{folder}: {other[0]} is not named like the slice {usual[0]}; keep only the slices "
            "of one volume in a folder"
        )
    fields = list(zip(*(map(int, re.findall(r"\d+", stem)) for stem in stems), strict=False))
    counters = [sorted(field) for field in fields if len(set(field)) == len(stems)]
    if fields and not counters:
        raise InputError(
            f"{folder}: no one number counts its slices, {stems[0]} to {stems[-1]}; give each "
            "volume, time point or channel a folder of its own"
        )
    gaps = list(map(_first_gap, counters))
    if gaps and all(gaps) and (gap := gaps[-1]):
        raise InputError(
            f"{folder}: has no slice between numbers {gap[0]} and {gap[1]}; add what is missing, "
            "or number the slices evenly"
        )


def _first_gap(numbers: Sequence[int]) -> tuple[int, int] | None:
    """Return the numbers on either side of the first missing slice, if one is missing.

    Slices may be numbered in steps, or by their rounded depths.
    """
    step = min((high - low for low, high in pairwise(numbers)), default=1)
    return next(((low, high) for low, high in pairwise(numbers) if high - low >= 2 * step), None)


def stacked(
    folder: Path, slices: Sequence[StoredImage | None], names: Sequence[str]
) -> StoredImage:
    """Join slices into one volume.

    A plane that has no slice is not covered, as where only a few have a mask.
    """
    slices = _with_one_palette(slices)
    first, *others = filter(None, slices)
    for one in (first, *others):
        if one.header.planes > 1:
            raise InputError(f"{one.name}: is a stack, not a slice as --combine planes needs")
        if _form(one) != _form(first):
            raise InputError(f"{one.name}: has {_form(one)}, but {first.name} has {_form(first)}")
        for key in ("scales", "offsets", "channel_names"):
            if getattr(one.header, key) != getattr(first.header, key):
                raise InputError(f"{one.name}: differs in its {key} from {first.name}")

    def load(wanted: list[Box]) -> Iterator[tuple[Box, Array]]:
        cache = Cache()
        for box in wanted:
            planes, rows, columns, _ = box
            window = Window(rows.start, columns.start, rows.stop, columns.stop)
            own = slices[planes.start]
            assert own
            yield box, own.read(0, window, cache)[None]

    shape, is_windowed = first.header.shape, all(one.windowed for one in (first, *others))
    sizes = dict(zip("ZYXC", (len(slices), *shape, first.bands), strict=True))
    block = (1, *((_BLOCK_SIDE, _BLOCK_SIDE) if is_windowed else shape), first.bands)
    reader = BlockReader(str(folder), sizes, block, first.dtype, load)

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        if slices[plane] is None:
            return np.zeros((*window.shape, first.bands), first.dtype)
        return reader(plane, window, cache)

    def footprint(plane: int, window: Window, cache: Cache) -> Bools:
        own = slices[plane]
        if own and own.footprint:
            return own.footprint(0, window, Cache())
        return np.broadcast_to(own is not None, window.shape)

    def obscured(plane: int, window: Window, cache: Cache) -> Bools:
        own = slices[plane]
        if own and own.obscured:
            return own.obscured(0, window, Cache())
        return np.zeros(window.shape, bool)

    header = replace(first.header, layout=None)
    header = replace(header, map_format=TIFF) if header.grid else header.in_format(TIFF)
    if len(slices) > 1:
        header = replace(header, stack_axes="Z", stack_shape=(len(slices),))
    return replace(
        first,
        name=str(folder),
        header=replace(header, slice_names=tuple(names)),
        decode=decode,
        windowed=True,
        orientation=1,
        channel_axis=None,
        footprint=footprint if any(not one or one.footprint for one in slices) else None,
        obscured=obscured if any(one and one.obscured for one in slices) else None,
        collar=None,
        lossy=any(one.lossy for one in (first, *others)),
        decode_band=None,
    )


def _form(one: StoredImage) -> str:
    rows, columns = one.header.shape
    numbers = f"{one.bands} x {one.dtype.name}" if one.palette is None else "a palette"
    shown = ", inverted" if one.black and not one.has_display_table else ""
    gaps = "" if one.nodata is None else f", with nodata {one.nodata:g}"
    return f"{columns} x {rows} pixels of {numbers}{shown}{gaps}"


def _with_one_palette(slices: Sequence[StoredImage | None]) -> Sequence[StoredImage | None]:
    """Give all slices the same palette, or else turn them into colours.

    Palettes may list only the colours in use, and may number them differently.
    """
    palettes = [one.palette for one in slices if one and one.palette is not None]
    if not palettes or all(np.array_equal(own, palettes[0]) for own in palettes):
        return slices
    if any(one and one.has_display_table for one in slices):
        return [one and replace(one, palette=None) for one in slices]
    if len({own.shape for own in palettes}) == 1:
        fullest = max(palettes, key=_listed)
        if all(np.array_equal(own[: _listed(own)], fullest[: _listed(own)]) for own in palettes):
            return [one and replace(one, palette=fullest) for one in slices]
    return [one and _in_colour(one, max(own.shape[1] for own in palettes)) for one in slices]


def _listed(palette: Array) -> int:
    """Count the entries before the black ones that fill it up."""
    return int(np.flatnonzero(palette[:, :3].any(axis=1)).max(initial=0)) + 1


def _in_colour(one: StoredImage, bands: int) -> StoredImage:
    if one.palette is None:
        return one
    palette = np.pad(one.palette, [(0, 0), (0, bands - one.palette.shape[1])], constant_values=255)

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        return palette.take(one.decode(plane, window, cache)[..., 0], axis=0)

    alpha = "yes" if bands == 4 else one.alpha
    return replace(one, palette=None, bands=bands, dtype=palette.dtype, decode=decode, alpha=alpha)
