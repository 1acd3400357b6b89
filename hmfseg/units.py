"""Lengths, and the options that overrule a file's header."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

from hmfseg.errors import UsageError

# Every length in OME-NGFF 0.4 and 0.5: our symbol, its name there, and its metres.
_LENGTHS = (
    ("ym", "yoctometer", 1e-24),
    ("zm", "zeptometer", 1e-21),
    ("am", "attometer", 1e-18),
    ("fm", "femtometer", 1e-15),
    ("pm", "picometer", 1e-12),
    ("Å", "angstrom", 1e-10),
    ("nm", "nanometer", 1e-9),
    ("um", "micrometer", 1e-6),
    ("mm", "millimeter", 1e-3),
    ("cm", "centimeter", 0.01),
    ("dm", "decimeter", 0.1),
    ("m", "meter", 1.0),
    ("hm", "hectometer", 100.0),
    ("km", "kilometer", 1e3),
    ("Mm", "megameter", 1e6),
    ("Gm", "gigameter", 1e9),
    ("Tm", "terameter", 1e12),
    ("Pm", "petameter", 1e15),
    ("Em", "exameter", 1e18),
    ("Zm", "zettameter", 1e21),
    ("Ym", "yottameter", 1e24),
    ("inch", "inch", 0.0254),
    ("ft", "foot", 0.3048),
    ("yd", "yard", 0.9144),
    ("mi", "mile", 1609.344),
    ("pc", "parsec", 648000 / math.pi * 149_597_870_700),
)
METRES = {symbol: metres for symbol, _, metres in _LENGTHS}
UNIT_NAMES = {symbol: name for symbol, name, _ in _LENGTHS}
_SPELLINGS = {name: symbol for symbol, name in UNIT_NAMES.items()}
_SPELLINGS |= {symbol: symbol for symbol in ("nm", "um", "mm", "cm", "km")}
_SPELLINGS |= dict.fromkeys(("micron", "µm", "μm", r"\u00b5m"), "um")
_SPELLINGS |= dict.fromkeys(("a", "å", r"\u00c5"), "Å")
_SPELLINGS |= {"in": "inch", "inches": "inch", "feet": "ft"}


def plain_unit(text: object) -> str:
    """Return the symbol of a unit, however it is spelt. An unknown unit stays as it was written."""
    word = str(text).strip()
    if word in METRES:  # only case tells Mm from mm
        return word
    name = word.lower().replace("metre", "meter")
    return _SPELLINGS.get(re.sub(r"(meter|micron|angstrom|yard|mile|parsec)s$", r"\1", name), word)


@dataclass(frozen=True, slots=True)
class PixelSize:
    """The sides of a pixel or voxel, each measured at right angles to those before it."""

    across: float
    down: float
    unit: str
    step: float | None = None  # between planes

    def __str__(self) -> str:
        sides = dict.fromkeys(f"{side:.4g}" for side in (self.across, self.down))
        return f"{' x '.join(sides)} {self.unit}"

    @property
    def metres(self) -> tuple[float, float] | None:
        """The sides across and down in metres, or None if the unit is not known."""
        factor = METRES.get(self.unit)
        return None if factor is None else (self.across * factor, self.down * factor)


@dataclass(frozen=True, slots=True)
class Overrides:
    """What the user says of the images. None leaves it to each file."""

    pixel_size: PixelSize | Literal["none"] | None = None
    nodata: float | Literal["none"] | None = None
    combine: str | None = None  # one of `settings.Combination`: a folder is one image
    fourth_axis: str | None = None  # of a NIfTI: "time" or "channels"
    channels: tuple[str, ...] = ()  # those to read, each a name or a number from 1; else all
    assumed_nodata: float | None = None  # a model's, for the combined files that name none

    def for_channels(self, count: int) -> "Overrides":
        """Settle a NIfTI's fourth axis by a model's channels, since few headers say what it is."""
        return replace(self, fourth_axis="time" if count == 1 else "channels")

    @classmethod
    def parse(
        cls, pixel_size: object = None, nodata: object = None, combine: str | None = None
    ) -> "Overrides":
        """Parse the values of `--pixel-size`, `--nodata` and `--combine`."""
        return cls(
            None if pixel_size is None else _pixel_size(str(pixel_size).strip()),
            None if nodata is None else _nodata(str(nodata).strip()),
            combine,
        )


NO_OVERRIDES = Overrides()


def _pixel_size(text: str) -> PixelSize | Literal["none"]:
    if text.lower() == "none":
        return "none"
    number = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
    found = re.fullmatch(rf"({number}(?:\s*,\s*{number}){{0,2}})\s*(\D+)", text)
    sizes = [float(size) for size in found[1].split(",")] if found else []
    if not found or plain_unit(found[2]) not in METRES or not all(0 < s < 1e12 for s in sizes):
        raise UsageError(
            "--pixel-size takes a length with its unit, such as 0.5um or 10m; or across, down "
            f"and between planes, such as 0.5,0.5,2um; or none; not {text!r}"
        )
    if len(sizes) == 2 and "." not in found[1]:
        first, second = (size.strip() for size in found[1].split(","))
        raise UsageError(
            f"--pixel-size {text} is ambiguous; write {first}.{second}{found[2]} for one size, "
            f"or {first}.0,{second}.0{found[2]} for across and down"
        )
    across, down, *step = sizes * 2 if len(sizes) == 1 else sizes
    return PixelSize(across, down, plain_unit(found[2]), *step)


def _nodata(text: str) -> float | Literal["none"]:
    try:
        value = math.nan if text.lower() == "none" else float(text)
    except ValueError as error:
        raise UsageError(f"--nodata takes a number or none, not {text!r}") from error
    return value if math.isfinite(value) else "none"  # NaN and infinity are always gaps
