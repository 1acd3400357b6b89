"""Reading a plane with the channels that a model wants."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hmfseg.arrays import Array, Bools
from hmfseg.errors import InputError
from hmfseg.io.band_names import band_of
from hmfseg.io.images.planes import Plane, contiguous, with_gaps
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.stored import Cache, Selection, StoredImage
from hmfseg.pixels import Pixels
from hmfseg.windows import Window


def is_grey(pixels: Pixels) -> bool:
    """Tell whether red, green and blue are equal wherever there is data."""
    red, green, blue = np.moveaxis(pixels.values[..., :3], 2, 0)
    differs = (red != green) | (red != blue)
    return not (differs if pixels.valid is None else differs & pixels.valid).any()


def with_channels(raster: Raster, count: int, wanted_by: str = "the model") -> Raster:
    """Read a plane as `count` channels: without its alpha, or with R=G=B as grey."""
    channels = raster.channels
    spare = isinstance(raster, Plane) and raster.stored.alpha == "maybe"
    if channels == count:
        if isinstance(raster, Plane) and spare and raster.opaque_share == 1:
            raise _mismatch(raster, f"{_channels(count - 1)} and alpha", count, wanted_by)
        return raster
    if channels - spare != count and (channels - spare, count) != (3, 1):
        raise _mismatch(raster, _channels(channels), count, wanted_by)
    return _Narrowed(raster, count, spare, wanted_by)


def _channels(count: int) -> str:
    return "1 channel" if count == 1 else f"{count} channels"


def _mismatch(raster: Raster, found: str, count: int, wanted_by: str) -> InputError:
    message = f"{raster.name}: has {found}, but {wanted_by} has {_channels(count)}"
    if isinstance(raster, Plane) and raster.stored.header.planes == count > 1:
        message += "; if its planes are channels, mark them so in ImageJ or OME metadata"
    elif raster.shape[0] == count:  # as rasterio and PyTorch hold an image
        message += "; an array is (rows, columns, channels), so move its first axis to the end"
    elif raster.channels == 1 and band_of(Path(raster.name)):
        message += "; if its folder holds the other bands, pass --combine bands"
    elif raster.channels > count:
        message += "; --channels chooses among them"
    return InputError(message)


class _Narrowed:
    def __init__(self, source: Raster, channels: int, drops_last: bool, wanted_by: str) -> None:
        self.source, self.drops_last, self.wanted_by = source, drops_last, wanted_by
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype
        self.channels = channels

    def read(self, window: Window) -> Pixels:
        pixels = self.source.read(window)
        if isinstance(self.source, Plane) and self.source.ends_in_alpha:
            pixels = with_gaps(pixels, [pixels.values[..., -1] == 0])
        if self.source.channels - self.drops_last > self.channels and not is_grey(pixels):
            raise _mismatch(self, "3 channels of colour", self.channels, self.wanted_by)
        return Pixels(contiguous(pixels.values[..., : self.channels], self.dtype), pixels.valid)


def with_named_bands(stored: StoredImage, names: Sequence[str], wanted_by: str) -> StoredImage:
    """Select the bands with these names, in this order, and keep any alpha band.

    Unless both the file and `names` name their bands, the image stays as it is. So does one whose
    bands the user chose, if they have other names.
    """
    header = stored.header
    own, wanted = ([name.casefold() for name in each] for each in (header.channel_names, names))
    if not (own and wanted) or own == wanted:
        return stored
    if stored.selection and any(own.count(key) != 1 for key in wanted):
        return stored
    for name, key in zip(names, wanted, strict=True):
        if own.count(key) != 1:
            raise InputError(
                f"{stored.name}: has {'several channels' if key in own else 'no channel'} named "
                f"{name!r}, which {wanted_by} needs; its channels are "
                f"{', '.join(map(repr, header.channel_names))}, and --channels chooses among them"
            )
    return _with_bands(stored, [own.index(key) for key in wanted])


def with_chosen_bands(stored: StoredImage, chosen: Sequence[str]) -> StoredImage:
    """Select the bands that `--channels` lists, and keep any alpha band."""
    if stored.selection:
        return stored
    is_coded = stored.palette is not None and not stored.has_display_table
    if is_coded or stored.cmyk or stored.black or stored.transparent:
        stored = _as_light(stored)
    bands = [_band_called(stored, word) for word in chosen]
    selection = Selection(tuple(band + 1 for band in bands), Plane(stored, 0, Cache()).channels)
    if stored.alpha == "maybe":  # near-infrared must not come along unasked
        is_alpha = stored.bands - 1 not in bands and Plane(stored, 0, Cache()).opaque_share >= 0.5
        stored = replace(stored, alpha="yes" if is_alpha else "no")
    if len(set(bands)) < len(bands):
        raise InputError(f"{stored.name}: --channels lists one of its channels twice")
    return replace(_with_bands(stored, bands), selection=selection)


def with_selection(stored: StoredImage, selection: Selection | None) -> StoredImage:
    """Choose the channels that were chosen in training, if the image has as many to choose from."""
    if selection and Plane(stored, 0, Cache()).channels == selection.among:
        return with_chosen_bands(stored, list(map(str, selection.numbers)))
    return stored


def _band_called(stored: StoredImage, word: str) -> int:
    """Return the band with this number from 1, or else with this name, such as 488."""
    count = stored.bands - (stored.alpha == "yes")
    if word.isdecimal() and len(word) < 10 and 1 <= int(word) <= count:
        return int(word) - 1
    names = stored.header.channel_names[:count]
    bands = [band for band, name in enumerate(names) if name.casefold() == word.casefold()]
    if len(bands) == 1:
        return bands[0]
    problem = f"several channels named {word!r}" if bands else f"no channel {word!r}"
    listed = ", ".join(f"{number} {name!r}" for number, name in enumerate(names, 1))
    known = f"its channels are {listed}" if names else f"it has {_channels(count)}, with no names"
    raise InputError(f"{stored.name}: has {problem}; {known}, and --channels counts from 1")


def _as_light(stored: StoredImage) -> StoredImage:
    """Apply a palette, inks or an inversion, so that each band is a channel."""

    def read(plane: int, window: Window, cache: Cache) -> Pixels:
        return Plane(stored, plane, cache).read(window)

    def footprint(plane: int, window: Window, cache: Cache) -> Bools:
        valid = read(plane, window, cache).valid
        return np.ones(window.shape, bool) if valid is None else valid

    first = Plane(stored, 0, Cache())
    is_same = first.channels == stored.bands
    return StoredImage(
        stored.name,
        stored.header
        if is_same
        else replace(stored.header, channel_names=(), scales=(), offsets=()),
        first.channels,
        first.dtype,
        lambda plane, window, cache: read(plane, window, cache).values,
        stored.windowed,
        guesses_nodata=False,
        footprint=footprint,
    )


def _with_bands(stored: StoredImage, chosen: list[int]) -> StoredImage:
    keeps_alpha = stored.alpha != "no" and stored.bands - 1 not in chosen
    bands = chosen + [stored.bands - 1] * keeps_alpha

    def picked(each: tuple) -> tuple:
        return tuple(each[band] for band in bands) if each else ()

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        return stored.decode(plane, window, cache).take(bands, axis=2)

    def band_gaps(plane: int, window: Window, cache: Cache) -> Array:
        assert stored.band_gaps
        return stored.band_gaps(plane, window, cache)[bands]

    header = replace(
        stored.header,
        channel_names=picked(stored.header.channel_names),
        scales=picked(stored.header.scales),
        offsets=picked(stored.header.offsets),
    )
    alpha = stored.alpha if keeps_alpha else "no"
    return replace(
        stored,
        header=header,
        bands=len(bands),
        decode=decode,
        decode_band=None,
        alpha=alpha,
        band_gaps=band_gaps if stored.band_gaps else None,
    )
