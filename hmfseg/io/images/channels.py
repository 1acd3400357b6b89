"""Reading a plane with the number of channels that a model wants."""

from pathlib import Path

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.bands import band_of
from hmfseg.io.images.planes import Plane, packed, without
from hmfseg.io.images.raster import Raster
from hmfseg.pixels import Pixels
from hmfseg.windows import Window


def is_grey(pixels: Pixels) -> bool:
    """Whether red, green and blue are equal wherever there is data."""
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
    return InputError(message)


class _Narrowed:
    def __init__(self, source: Raster, channels: int, drops_last: bool, wanted_by: str) -> None:
        self.source, self.drops_last, self.wanted_by = source, drops_last, wanted_by
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype
        self.channels = channels

    def read(self, window: Window) -> Pixels:
        pixels = self.source.read(window)
        if isinstance(self.source, Plane) and self.source.ends_in_alpha:
            pixels = without(pixels, [pixels.values[..., -1] == 0])
        if self.source.channels - self.drops_last > self.channels and not is_grey(pixels):
            raise _mismatch(self, "3 channels of colour", self.channels, self.wanted_by)
        return Pixels(packed(pixels.values[..., : self.channels], self.dtype), pixels.valid)
