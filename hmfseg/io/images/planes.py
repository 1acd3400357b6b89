"""From the numbers in a file to upright planes of pixels, with their gaps."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Self

import numpy as np

from hmfseg.arrays import Array, Bools
from hmfseg.errors import InputError
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.stored import Cache, Stored
from hmfseg.pixels import Pixels, full_scale
from hmfseg.windows import Window

_CUSTOMARY_NODATA = -9999  # arrays have no tag to say so, and many files lose theirs
_LARGEST = np.float32(1e38)  # GIS programs fill with the extremes of float32
_PROBES, _PROBE_SIZE, _PROBED_PLANES = 5, 128, 16


class ImageFile:
    """The planes of an image. It keeps no file open; closing it frees what was decoded."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self.header, self.name = stored, stored.header, stored.name
        self.windowed = stored.windowed
        self._cache = Cache()

    @cached_property
    def planes(self) -> Sequence["Plane"]:
        return [Plane(self.stored, index, self._cache) for index in range(self.header.planes)]

    def close(self) -> None:
        self._cache.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Plane:
    """A `Raster` of the light that a file stands for. A band that may be alpha is still in it."""

    def __init__(self, stored: Stored, index: int, cache: Cache) -> None:
        self.stored, self.index, self.cache = stored, index, cache
        self.name, self.shape = stored.plane_name(index), stored.header.shape
        self._palette = None if stored.palette_is_display else stored.palette
        self.channels = stored.bands - (stored.alpha == "yes") - stored.cmyk
        if self._palette is not None:
            self.channels, self.dtype = 3, np.dtype(np.uint8)
        else:
            self.dtype = np.dtype({"b": "u1", "f": "f4"}.get(stored.dtype.kind, stored.dtype))

    def read(self, window: Window) -> Pixels:
        stored = self.stored
        values = stored.read(self.index, window, self.cache)
        missing = list(_missing(values[..., : stored.bands - (stored.alpha != "no")], stored))
        if self._palette is not None:
            values = self._palette.take(values[..., 0], axis=0)
        if stored.alpha == "yes" or (self._palette is not None and values.shape[2] == 4):
            missing.append(values[..., -1] == 0)
            values = values[..., :-1]
        if values.dtype == bool:
            values = (~values if stored.black else values) * np.uint8(255)
        elif stored.black:
            values = np.dstack([stored.black - values[..., :1], values[..., 1:]])
        if stored.cmyk:
            white = int(full_scale(values.dtype))
            light = (white - values[..., :3]).astype(np.uint32) * (white - values[..., 3:4])
            values = np.dstack([(light + white // 2) // white, values[..., 4:]])
        with np.errstate(over="ignore"):
            values = _packed(values, self.dtype)
        if self.dtype.kind == "f" and not -_LARGEST < values.min() <= values.max() < _LARGEST:
            missing.append(np.logical_not((np.abs(values) < _LARGEST).all(axis=2)))
        return _without(Pixels(values), missing)

    @cached_property
    def opaque_share(self) -> float:
        """How much of the last band, where it is not 0, is at full scale. Alpha mostly is."""
        last = np.concatenate([pixels.values[..., -1].ravel() for pixels in probe(self)])
        shown = last[last != 0]
        full = (full_scale(self.dtype), 255)
        return float(np.isin(shown, full).mean()) if shown.size else np.nan

    @property
    def ends_in_alpha(self) -> bool:
        """Whether a band that may be opacity looks like it, rather than like near-infrared."""
        return self.stored.alpha == "maybe" and not self.opaque_share < 0.5


def _missing(numbers: Array, stored: Stored) -> Iterator[Bools]:
    if stored.transparent is not None:
        yield (numbers == stored.transparent).all(axis=2)
    nodata = stored.nodata
    if nodata is None and numbers.dtype.kind in "if":
        nodata = _CUSTOMARY_NODATA
    if nodata is None:
        return
    with np.errstate(over="ignore"):
        hits = numbers == (int(nodata) if abs(nodata) < 2**31 and nodata % 1 == 0 else nodata)
    if hits.any():
        # One band of a real colour may well be 0 or 255.
        yield hits.all(axis=2) if nodata in (0, 255) else hits.any(axis=2)


def _packed(values: Array, dtype: np.dtype) -> Array:
    """C order and writable, since each other kind of array would compile the kernels anew."""
    return np.require(values, dtype, ["C", "W"])


def _without(pixels: Pixels, missing: list[Bools]) -> Pixels:
    if pixels.valid is not None:
        missing = [*missing, ~pixels.valid]
    gaps = reduce(np.logical_or, missing, np.zeros((), bool))
    return Pixels(pixels.values, np.ascontiguousarray(~gaps) if gaps.any() else None)


def probe(raster: Raster) -> Iterator[Pixels]:
    """All of a plane of ordinary size, or small windows spread over a huge one."""
    rows, columns = raster.shape
    if rows * columns <= 2**22:
        yield raster.read(Window.whole(raster.shape))
        return
    for row, column in np.ndindex(_PROBES, _PROBES):
        top, left = (int((row + 0.5) * rows / _PROBES), int((column + 0.5) * columns / _PROBES))
        centre = Window(top, left, top + 1, left + 1)
        yield raster.read(centre.grown(_PROBE_SIZE // 2, raster.shape))


def some_planes(raster: Raster) -> Iterator[Raster]:
    """Planes spread over the stack that `raster` is one of, or else itself."""
    if not isinstance(raster, Plane):
        yield raster
        return
    planes = raster.stored.header.planes
    for index in np.linspace(0, planes - 1, min(planes, _PROBED_PLANES), dtype=int).tolist():
        yield Plane(raster.stored, index, raster.cache)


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
    return InputError(message)


class _Narrowed:
    def __init__(self, source: Raster, channels: int, drops_last: bool, wanted_by: str) -> None:
        self.source, self.drops_last, self.wanted_by = source, drops_last, wanted_by
        self.name, self.shape, self.dtype = source.name, source.shape, source.dtype
        self.channels = channels

    def read(self, window: Window) -> Pixels:
        pixels = self.source.read(window)
        if isinstance(self.source, Plane) and self.source.ends_in_alpha:
            pixels = _without(pixels, [pixels.values[..., -1] == 0])
        if self.source.channels - self.drops_last > self.channels and not is_grey(pixels):
            raise _mismatch(self, "3 channels of colour", self.channels, self.wanted_by)
        return Pixels(_packed(pixels.values[..., : self.channels], self.dtype), pixels.valid)
