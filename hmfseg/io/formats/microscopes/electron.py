"""DM3, DM4, MRC, EMD and SER, through RosettaSciIO.

It gives spectra and plots as arrays too. Only the images of a file count as its series.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import rsciio  # noqa: F401  # so that the handler which it adds, for stdout, is there to remove

from hmfseg.errors import InputError
from hmfseg.io.formats.microscopes.lazy_series import (
    LazySeries,
    read_by,
    silence,
    stated_length,
    stored_series,
    while_unchanged,
)
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.series_paths import chosen_series, file_of
from hmfseg.units import METRES, Overrides, PixelSize, plain_unit

silence("rsciio")

Signal = dict[str, Any]  # with the keys data, axes and original_metadata

_LIBRARY = "RosettaSciIO"
_ENERGIES = ("meV", "eV", "keV")
_SECONDS = {"ns": 1e-9, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "ks": 1e3, "min": 60.0}
_UNKNOWN = "Q"  # an axis that may be Z or time
_MRC_HEADER = 1024  # bytes
_LINE_PLOT = 3  # DigitalMicrograph's ImageDisplayType


class Signals:
    """Reads the signals of a file. A subclass names the reader, and corrects its habits."""

    is_mapped = False

    @classmethod
    def load(cls, file: Path) -> list[Signal]:
        """Return the file's signals. `kind` names one that its axes would pass for an image."""
        raise NotImplementedError

    @classmethod
    def count(cls, file: Path) -> int:
        """Count the images in a file."""
        return len(_images(file, cls))

    @classmethod
    def read(cls, path: Path, overrides: Overrides) -> StoredImage:
        """Read the header of a file's only image, or of the one that `path` names."""
        has_step = isinstance(overrides.pixel_size, PixelSize) and overrides.pixel_size.step

        def open_series() -> LazySeries:
            series = chosen_series(path, _images(file_of(path), cls))
            if isinstance(series, str):
                raise InputError(f"{path}: is {series}, not an image")
            return replace(series, axes=series.axes.replace(_UNKNOWN, "Z")) if has_step else series

        with read_by(_LIBRARY, str(path)):
            return stored_series(str(path), _LIBRARY, open_series)


class DigitalMicrograph(Signals):
    """Gatan's DM3 and DM4."""

    is_mapped = True

    @classmethod
    def load(cls, file: Path) -> list[Signal]:
        from rsciio.digitalmicrograph import file_reader

        try:
            signals = file_reader(str(file), lazy=True, chunks=-1)
        except ValueError:  # colour and packed complex numbers can only be read at once
            signals = file_reader(str(file))
        for number, signal in enumerate(signals):
            tags = signal["original_metadata"]
            own = tags["ImageList"]["TagGroup0"].get("ImageTags", {})
            if str(own.get("Meta Data", {}).get("Format")).startswith("Spectrum") or "spim" in own:
                signal["kind"] = _spectral(signal["data"])
            elif number in _plotted(tags, len(signals)):
                signal["kind"] = "a plot"
        return signals


def _plotted(tags: dict[str, Any], count: int) -> set[int]:
    """Return the numbers of the signals that a DigitalMicrograph document shows as line plots."""
    thumbnails = {one["ImageIndex"] for one in tags.get("Thumbnails", {}).values()}
    indices = [index for index in range(count + len(thumbnails)) if index not in thumbnails]
    sources = list(tags.get("ImageSourceList", {}).values())
    displays = tags.get("DocumentObjectList", {}).values()
    plots = [one["ImageSource"] for one in displays if one.get("ImageDisplayType") == _LINE_PLOT]
    plotted = {sources[source].get("ImageRef") for source in plots}
    return {number for number, index in enumerate(indices) if index in plotted}


class Mrc(Signals):
    """MRC, whose header is read as in the MRC2014 standard."""

    is_mapped = True

    @classmethod
    def load(cls, file: Path) -> list[Signal]:
        from rsciio.mrc import file_reader

        with file.open("rb") as opened:
            start = opened.read(_MRC_HEADER)
        if len(start) < _MRC_HEADER:
            raise EOFError("it is shorter than a header")
        order = ">" if start[212] == 0x11 else "<"  # the machine stamp
        (signal,) = file_reader(
            str(file), lazy=True, endianness=order, chunks=-1, metadata_file=None
        )
        stated = signal["original_metadata"]
        header, data = stated["std_header"], signal["data"]
        dtype = np.dtype("i1") if _has_signed_bytes(header) else data.dtype.newbyteorder(order)
        shape = [int(header[key]) for key in ("NZ", "NY", "NX")]
        data = data.map_blocks(np.ndarray.view, dtype, dtype=dtype, meta=np.empty(0, dtype))

        cell = [(float(header[f"{axis}len"]), int(header[f"M{axis}"])) for axis in "XYZ"]
        steps = [length / 10 / count if count else 0 for length, count in cell]
        if sorted(along := [int(header[f"MAP{axis}"]) for axis in "CRS"]) == [1, 2, 3]:
            steps = [steps[axis - 1] for axis in along]
        if "fei_header" in stated and (side := signal["axes"][-1]["scale"]) > 0:
            steps[:2] = side, side
        axes = [{"scale": step, "units": "nm"} for step in reversed(steps)]
        # The space group is 0 for a tilt series or a movie, and over 400 for a stack of volumes.
        group, depth = int(header["ISPG"]) + int(header["NSYMBT"]), cell[2][1]
        if file.suffix.lower() in (".mrcs", ".st", ".ali") or not (
            group or file.suffix.lower() in (".rec", ".map")
        ):
            axes[0] = {}
        elif group > 400 and depth and not shape[0] % depth:
            shape[:1], axes = [shape[0] // depth, depth], [{}, *axes]
        return [{"data": data.reshape(shape), "axes": axes}]


def _has_signed_bytes(header: dict[str, Any]) -> bool:
    """Tell whether an MRC's bytes are signed, as the standard has it and older programs do not."""
    states_range = header["AMIN"] <= header["AMAX"]
    return bool(header["MODE"] == 0 and (header["AMIN"] < 0 or not states_range))


class Emd(Signals):
    """The EMD files of Velox and of Berkeley."""

    @classmethod
    def load(cls, file: Path) -> list[Signal]:
        from rsciio.emd import file_reader

        read = partial(file_reader, str(file), lazy=True, stack_group=False)
        signals = read(select_type="images") or read(select_type="single_spectrum")
        for signal in signals:  # Berkeley's come with their axes reversed
            names = [str(axis.get("name")).lower() for axis in signal["axes"]]
            if names.count("y") == names.count("x") == 1:
                order = np.argsort([{"z": 1, "y": 2, "x": 3}.get(name, 0) for name in names])
                signal["data"] = signal["data"].transpose(order.tolist())
                signal["axes"] = [signal["axes"][place] for place in order]
        return signals


class Ser(Signals):
    """The series files of FEI's TIA."""

    @classmethod
    def load(cls, file: Path) -> list[Signal]:
        from rsciio.tia import file_reader

        (signal,) = file_reader(str(file), lazy=True)
        # The file has no unit, and all is taken for metres. A diffraction pattern's steps are in
        # 1/m, and in the millions, and an image with no calibration has steps of 1.
        for place, axis in enumerate(reversed(signal["axes"])):
            is_scan = place > 1  # its places are no depth
            if axis.get("units") == "nm" and (is_scan or abs(axis["scale"]) >= 1e9):
                axis["units"] = None
        return [signal]


@while_unchanged
def _images(file: Path, reader: type[Signals]) -> Sequence[LazySeries | str]:
    """Return the images in a file, or else what it holds in their place."""
    signals = reader.load(file)
    most = 2 * file.stat().st_size  # a Fourier transform is stored by half
    if reader.is_mapped and any(signal["data"].nbytes > most for signal in signals):
        raise EOFError("it is shorter than its header says")
    found = [_described(signal, reader.is_mapped) for signal in signals]
    return [one for one in found if not isinstance(one, str)] or found[:1]


def _described(signal: Signal, is_mapped: bool) -> LazySeries | str:
    """Describe a signal as an image, or say what else it is."""
    data, axes = signal["data"], signal["axes"]
    if kind := signal.get("kind"):
        return str(kind)
    if any(axis.get("units") in _ENERGIES for axis in axes):
        return _spectral(data)
    if data.ndim < 2 or min(data.shape[-2:]) == 1:
        return "a plot"
    if data.dtype.kind == "c":
        return "complex numbers, such as a Fourier transform"
    data = dask.array.asarray(data)
    stack = [place for place in range(data.ndim - 2) if data.shape[place] > 1]
    letters = ["T"] * (data.ndim - 2) + ["Y", "X"]
    (down, across), step, seconds = map(_metres, axes[-2:]), None, None
    if stack:
        inner = axes[stack[-1]]
        seconds = stated_length(inner.get("scale", 0) * _SECONDS.get(inner.get("units"), 0))
        step = _metres(inner) if down and across else None
        letters[stack[-1]] = "T" if seconds else "Z" if step else _UNKNOWN
    size = None
    if down and across:
        unit = plain_unit(axes[-1]["units"])
        size = PixelSize(_in(unit, across), _in(unit, down), unit, step and _in(unit, step))
    if data.dtype.names:
        data, letters = dask.array.stack([data[colour] for colour in "RGB"], -1), [*letters, "S"]
    return LazySeries(data, "".join(letters), size, seconds=seconds, is_mapped=is_mapped)


def _spectral(data: Any) -> str:
    is_map = sum(size > 1 for size in data.shape) > 2
    return "a spectrum at each point of a scan" if is_map else "a spectrum"


def _metres(axis: dict[str, Any]) -> float | None:
    """Return the step along an axis, if it is a length. Reciprocal units and angles are not."""
    return stated_length(axis.get("scale", 0) * METRES.get(plain_unit(axis.get("units")), 0))


def _in(unit: str, metres: float) -> float:
    return float(f"{metres / METRES[unit]:.12g}")
