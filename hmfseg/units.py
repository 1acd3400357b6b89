"""Lengths, and the options that overrule a file's header."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal

from hmfseg.errors import UsageError

METRES = {"pm": 1e-12, "Å": 1e-10, "nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 0.01, "m": 1.0}
METRES |= {"km": 1000.0, "inch": 0.0254}
_SPELLINGS = {
    "um": r"microns?|micromet(er|re)s?|(\\u00b5|µ|μ|u)m",
    "nm": r"nm|nanomet(er|re)s?",
    "mm": r"mm|millimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "m": r"met(er|re)s?",
    "Å": r"\\u00c5|å|a|angstroms?",
    "inch": r"in|inch(es)?",
}


def plain_unit(text: object) -> str:
    """One spelling for each unit. A unit that is not known stays as it was written."""
    word = str(text).strip()
    return next((unit for unit, way in _SPELLINGS.items() if re.fullmatch(way, word, re.I)), word)


@dataclass(frozen=True, slots=True)
class PixelSize:
    across: float
    down: float
    unit: str
    step: float | None = None  # between planes

    def __str__(self) -> str:
        sides = dict.fromkeys(f"{side:.4g}" for side in (self.across, self.down))
        return f"{' x '.join(sides)} {self.unit}"

    @property
    def metres(self) -> tuple[float, float] | None:
        """Across and down, if the unit is known."""
        factor = METRES.get(self.unit)
        return None if factor is None else (self.across * factor, self.down * factor)


@dataclass(frozen=True, slots=True)
class Overrides:
    """What the user says of the images. None leaves it to each file."""

    pixel_size: PixelSize | Literal["none"] | None = None
    nodata: float | Literal["none"] | None = None
    combine: str | None = None  # "bands" or "planes": a folder is one image
    fourth_axis: str | None = None  # of a NIfTI: "time" or "channels"

    def for_channels(self, count: int) -> "Overrides":
        """Few NIfTI headers tell modalities from time points, but a model's channels do."""
        return replace(self, fourth_axis="time" if count == 1 else "channels")

    @classmethod
    def parse(
        cls, pixel_size: object = None, nodata: object = None, combine: str | None = None
    ) -> "Overrides":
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
