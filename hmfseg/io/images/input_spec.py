"""What a model knows of its training images, and reading any image in those terms."""

import math
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hmfseg import limits
from hmfseg.arrays import Floats
from hmfseg.errors import InputError, LimitError, ScaleError, UsageError
from hmfseg.io.band_names import dates_in
from hmfseg.io.images.band_gaps import BandReader
from hmfseg.io.images.channels import with_channels, with_named_bands, with_selection
from hmfseg.io.images.header import Header
from hmfseg.io.images.imputation import BandImputer, Imputed
from hmfseg.io.images.intensity import IntensityLevels, RelativeIntensity, sampled_planes
from hmfseg.io.images.number_types import are_same_numbers, brightness, refuse_reflectance
from hmfseg.io.images.planes import Plane, probe, some_planes
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.stored import Selection, StoredImage
from hmfseg.io.images.volume import DepthSpec, Volume, VolumePlane, step_in_pixels
from hmfseg.pixels import Pixels, full_scale, stored_as
from hmfseg.records import Record
from hmfseg.units import METRES, PixelSize
from hmfseg.windows import Shape, Window

# Pixel sizes within this factor count as one: resampling would blur more than it corrects.
SAME_SIZE = 1.05
_UNITS = ("scales", "offsets")
_STORAGES = ("float32", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_HUGE, _LARGEST, _ANY = 1e20, 1e38, sys.float_info.max
_SAMPLED = 4096  # pixels of a window


@dataclass(frozen=True, slots=True)
class InputSpec:
    """The channels, number type, units and scale in which a model expects its input.

    Its numbers are those that one of the training images stores.
    """

    storage: str = "uint8"  # their type
    bright: float = 0.0  # the 99th percentile of their size
    channel_names: tuple[str, ...] = ()
    scales: tuple[float, ...] = ()  # as in `Header`
    offsets: tuple[float, ...] = ()
    pixel_size: PixelSize | None = None
    nodata: float | None = None  # for images that name no such value
    black_is_data: bool = False  # even as a collar around a scene
    depth: DepthSpec | None = None  # None if they were single planes
    relative: bool = False  # the numbers are each volume's relative intensity
    obscured_is_data: bool = False  # clouds, as for a model that has them as a class
    noise: tuple[float, ...] = ()  # of each channel, in relative intensity; empty if unknown
    imputer: BandImputer | None = None  # if their pixels lacked some bands
    selection: Selection | None = None  # of --channels, if the channels have no names

    @classmethod
    def read(cls, record: Record, channels: int) -> "InputSpec":
        """Read and check the `kind` entry of a model file."""
        names = record.each("channel_names", Record.text)
        scales, offsets = (record.each(key, Record.number, -_HUGE, _HUGE) for key in _UNITS)
        record.require(len(names) in (0, channels), "channel_names", "does not fit the channels")
        record.require(len(scales) == len(offsets) in (0, channels) and all(scales), "scales")
        noise = record.each("noise", Record.number, 0, _HUGE) if record.has("noise") else ()
        record.require(len(noise) in (0, channels), "noise", "does not fit the channels")
        size = None
        if record.has("pixel_size"):
            part = record.part("pixel_size")
            across, down = (part.number(key, 1 / _HUGE, _HUGE) for key in ("across", "down"))
            size = PixelSize(across, down, part.text("unit", METRES))
        selection = None
        if record.has("selection"):
            part = record.part("selection")
            among = part.integer("among", 1, limits.MAX_BANDS)
            selection = Selection(part.each("numbers", Record.integer, 1, among), among)
            record.require(len(set(selection.numbers)) == len(selection.numbers), "selection")
        return cls(
            record.text("storage", _STORAGES),
            record.number("bright", 0, _LARGEST),
            names,
            scales,
            offsets,
            size,
            record.number("nodata", -_ANY, _ANY) if record.has("nodata") else None,
            record.flag("black_is_data"),
            DepthSpec.read(record.part("depth")) if record.has("depth") else None,
            record.has("relative") and record.flag("relative"),
            record.has("unseen_is_data") and record.flag("unseen_is_data"),
            noise,
            BandImputer.read(record.part("imputer"), channels) if record.has("imputer") else None,
            selection,
        )

    def record(self) -> dict[str, Any]:
        """Return the `kind` entry of a model file."""
        size, chosen = self.pixel_size, self.selection
        entries = asdict(replace(self, imputer=None))
        entries["unseen_is_data"] = entries.pop("obscured_is_data")
        return entries | {
            "channel_names": list(self.channel_names),
            "noise": list(self.noise),
            "scales": list(self.scales),
            "offsets": list(self.offsets),
            "pixel_size": size and {"across": size.across, "down": size.down, "unit": size.unit},
            "depth": self.depth and self.depth.record(),
            "imputer": self.imputer and self.imputer.record(),
            "selection": chosen and {"numbers": list(chosen.numbers), "among": chosen.among},
        }

    def check_comparable(self, other: "InputSpec") -> None:
        """Raise a UsageError unless two models have the same channels, in the same units.

        Only then do their likelihoods compare.
        """
        if self.relative != other.relative:
            raise UsageError("--versus cannot compare relative intensity with absolute")
        names = [
            sorted(map(str.casefold, input_spec.channel_names)) for input_spec in (self, other)
        ]
        steps = [sorted(np.abs(k.scales) * full_scale(np.dtype(k.storage))) for k in (self, other)]
        for what, (mine, theirs) in (("channel names", names), ("band scales", steps)):
            if mine and theirs and mine != theirs:
                raise UsageError(f"--versus cannot compare models that differ in {what}")

    def working_shape(self, header: Header, name: str) -> Shape:
        """Return the size of an image once its pixels are as large as those of training."""
        ours = self.pixel_size and self.pixel_size.metres
        theirs = header.pixel_size and header.pixel_size.metres
        if not (ours and theirs):
            return header.shape
        down, across = zooms = theirs[1] / ours[1], theirs[0] / ours[0]
        if all(1 / SAME_SIZE < zoom < SAME_SIZE for zoom in zooms):
            return header.shape
        if max(zooms) > limits.MAX_ENLARGING * 1.01 or min(zooms) < 0.99 / limits.MAX_SHRINKING:
            raise LimitError(
                f"{name}: its pixels of {header.pixel_size} are too far from the {self.pixel_size} "
                f"of training (the limits are {limits.MAX_ENLARGING} times as large and "
                f"{limits.MAX_SHRINKING} times as small); correct a wrong size with --pixel-size, "
                "or train with --pixel-size none for a model that ignores scale"
            )
        rows, columns = header.shape
        return max(round(rows * down), 1), max(round(columns * across), 1)

    def conformed(self, plane: Plane, channels: int, wanted_by: str = "the model") -> Raster:
        """Return a plane with the channels, gaps and units of training, at its own size."""
        if self.imputer:
            return Imputed(self.by_band(plane, channels, wanted_by), self.imputer)
        return self._converted(self._selected(plane.stored, wanted_by), plane, channels, wanted_by)

    def by_band(self, plane: Plane, channels: int, wanted_by: str) -> BandReader:
        """Return a plane in the same terms, but with each band's own gaps, and none filled in."""
        return BandReader(
            Plane(self._selected(plane.stored, wanted_by), plane.index, plane.cache),
            lambda stored: self._converted(stored, plane, channels, wanted_by),
        )

    def _selected(self, stored: StoredImage, wanted_by: str) -> StoredImage:
        """Return an image with the bands of training, and with its rules for gaps."""
        own, wanted = dates_in(stored.header.channel_names), dates_in(self.channel_names)
        if own and wanted and own != wanted:
            dates = "1 date" if own == 1 else f"{own} dates"
            raise InputError(f"{stored.name}: has {dates}, but {wanted_by} needs {wanted}")
        if own > 1 and not wanted and self.channel_names and not stored.selection:
            raise InputError(
                f"{stored.name}: is a series, but {wanted_by} is for one date; train with "
                "--combine dates, or label each date with --combine bands"
            )
        if wanted and not own and stored.bands < len(self.channel_names) and not self.selection:
            raise InputError(
                f"{stored.name}: is one image, but {wanted_by} needs a series of {wanted} dates; "
                "give their folder, with --combine dates"
            )
        stored = with_selection(stored, self.selection)
        stored = with_named_bands(stored, self.channel_names, wanted_by)
        if stored.nodata_is_unknown and self.nodata is not None:
            stored = replace(stored, nodata=self.nodata)
        if self.black_is_data:
            stored = replace(stored, collar=None)
        if self.obscured_is_data:
            stored = replace(stored, obscured=None)
        return stored

    def _converted(
        self, stored: StoredImage, plane: Plane, channels: int, wanted_by: str
    ) -> Raster:
        """Read a plane of the `_selected` image in the channels and units of training."""

        def own(index: int) -> Raster:
            return with_channels(Plane(stored, index, plane.cache), channels, wanted_by)

        raster = own(plane.index)
        if self.relative:
            volume = stored.header.volume_of(plane.index, assumed=True)
            known, key = plane.stored.measured, (self, channels, volume)
            if key not in known:
                levels = IntensityLevels.of(map(own, sampled_planes(volume)))
                known[key] = levels.with_noise_like(self.noise)
            return RelativeIntensity(raster, known[key])
        states_scale = stored.header.scales or (self.scales and raster.dtype.kind == "f")
        if states_scale and stored.palette is None:
            return self._in_units(raster, stored.header)
        storage = np.dtype(self.storage)
        if full_scale(raster.dtype) == full_scale(storage):
            return raster
        known, whole = plane.stored.measured, (self, channels)
        if whole not in known:  # once for a stack, whose dim planes say little
            known[whole] = self._has_same_numbers(
                stored, [own(p.index) for p in some_planes(plane)]
            )
        return _Converted(raster, np.ones(1), np.zeros(1), storage) if known[whole] else raster

    def _has_same_numbers(self, stored: StoredImage, rasters: Sequence[Raster]) -> bool:
        """Say whether planes of another type hold the numbers of training."""
        numbers = max(map(stored_sample, rasters), key=brightness)
        evidence = numbers, rasters[0].dtype, np.dtype(self.storage), self.bright
        if stored.header.grid:
            refuse_reflectance(stored.name, *evidence)
        return are_same_numbers(*evidence)

    def in_volume(self, plane: Plane, channels: int, wanted_by: str = "the model") -> VolumePlane:
        """Return a `conformed` plane that can also read its neighbours along Z.

        A volume that states no step has that of training.
        """
        assert self.depth
        stored, cache = plane.stored, plane.cache
        planes = stored.header.volume_of(plane.index, assumed=True)
        step = step_in_pixels(stored.header, self.working_shape(stored.header, stored.name))

        def at(place: int) -> Raster:
            return self.conformed(Plane(stored, planes[place], cache), channels, wanted_by)

        volume = Volume(at, len(planes), self.depth, step or self.depth.step)
        return VolumePlane(volume, planes.index(plane.index))

    def _in_units(self, raster: Raster, header: Header) -> Raster:
        """Convert a plane's numbers to the scale and offset of training.

        Numbers with no stated scale are either counts, as in the files that state one, or the
        quantity itself. The two differ by orders of magnitude.
        """
        theirs = np.array([header.scales, header.offsets])[:, : raster.channels]
        ours = np.array([self.scales, self.offsets])
        quantity = np.array([[1.0], [0.0]])
        if theirs.size and ours.size:
            readings = [(theirs, ours)]
        elif theirs.size:
            readings = [(theirs, theirs * quantity), (theirs, quantity)]
        else:
            readings = [(ours, ours), (quantity, ours)]
        ways = [(its[0] / own[0], (its[1] - own[1]) / own[0]) for its, own in readings]
        dtype = np.dtype(self.storage)

        def is_same(gain: Floats, shift: Floats) -> bool:
            return raster.dtype == dtype and bool((gain == 1).all()) and not shift.any()

        if len(ways) == 1 and is_same(*ways[0]):
            return raster
        numbers = stored_sample(raster)

        def distance(way: tuple[Floats, Floats]) -> float:
            bright = brightness(numbers * way[0] + way[1])
            return abs(math.log(bright / self.bright)) if bright and self.bright else 0.0

        gain, shift = min(ways, key=distance)
        if is_same(gain, shift):
            return raster
        if dtype.kind != "f" and len(numbers):  # clipping would hide it from the check of range
            middle, ends = np.median(numbers * gain + shift, axis=0), np.iinfo(dtype)
            if middle.max() > ends.max or middle.min() < ends.min - self.bright:
                raise ScaleError(
                    f"{raster.name}: with its scale and offset, its values lie far outside those "
                    "of training; train on images like it"
                )
        return _Converted(raster, gain, shift, dtype)


class _Converted:
    def __init__(self, source: Raster, gain: Floats, shift: Floats, dtype: np.dtype) -> None:
        self.source, self.gain, self.shift = source, np.float32(gain), np.float32(shift)
        self.name, self.shape, self.channels = source.name, source.shape, source.channels
        self.dtype = dtype

    def read(self, window: Window) -> Pixels:
        pixels = self.source.read(window)
        values = np.empty(pixels.values.shape, self.dtype)
        with np.errstate(all="ignore"):  # gaps hold anything
            for row, numbers in zip(values, pixels.values, strict=True):
                row[:] = stored_as(numbers * self.gain + self.shift, self.dtype)
        return Pixels(values, pixels.valid)


def stored_sample(raster: Raster) -> Floats:
    """Sample a plane's numbers as they are stored, as (pixels, channels)."""
    samples = [pixels.sample(_SAMPLED) for pixels in probe(raster)]
    return np.concatenate(samples) * full_scale(raster.dtype)
