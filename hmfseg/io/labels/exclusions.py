"""The part of an image that is to be left out, as a cloud mask, another mask or shapes give it.

Cloud masks have no common code: 1 is cloud in one product, and clear water in the next. So a mask
is read only where it has one possible meaning, or where the user lists the values to exclude.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hmfseg.arrays import Array, Bools
from hmfseg.errors import InputError, UsageError
from hmfseg.io.bands import slice_files
from hmfseg.io.folders import is_folder
from hmfseg.io.images.band_gaps import MISSING, with_more_gaps
from hmfseg.io.images.combined import quality_window
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.codes import format_code, mask_windows, read_runs
from hmfseg.io.labels.map_metadata import read_map_metadata
from hmfseg.io.labels.opening import AS_LABELS, open_mask
from hmfseg.io.labels.regions import Region, on_image, unmarked_codes
from hmfseg.io.labels.shapes.files import has_shape_suffix, read_shapes
from hmfseg.io.opening import open_stored
from hmfseg.io.quality import quality_table
from hmfseg.windows import Window

Ranges = tuple[tuple[float, float], ...]  # with both ends included
# What a mask excludes: these values, all that it marks, or what its product calls cloud or fill.
Values = Ranges | Literal["nonzero", "quality"]

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)"
_BINARY = {1, 255}  # the values with which masks say "true"
_MOST_SHOWN = 5  # values in a message


class AmbiguousMaskError(InputError):
    """A mask does not say which of its values are to be left out."""


def parse_values(given: Any) -> Values:
    """Parse `--exclude-values`. The library may also give a number, or a list of them."""
    parts = [given] if isinstance(given, str | Real) else given
    text = ",".join(map(str, parts))
    if text.strip().lower() == "nonzero":
        return "nonzero"
    ranges = []
    for part in text.split(","):
        found = re.fullmatch(rf"\s*({_NUMBER})\s*(?:(-)\s*({_NUMBER})?\s*)?", part)
        if found:
            ranges.append(
                (float(found[1]), float(found[3] or (math.inf if found[2] else found[1])))
            )
        if not found or ranges[-1][0] > ranges[-1][1]:
            raise UsageError(
                "--exclude-values takes numbers and rising ranges, such as '2,4', '40-100' or "
                f"'0.4-', or 'nonzero'; not {text!r}"
            )
    return tuple(ranges)


@dataclass(frozen=True, slots=True)
class Exclusion:
    """A mask or a file of shapes, and which of its values leave a pixel out."""

    source: Path | StoredImage
    values: Values


def read_exclusion(source: Path | StoredImage, values: Values | None) -> Exclusion | None:
    """Settle what a mask means, unless `values` say it. Return None for a file of no shapes."""
    if isinstance(source, Path) and has_shape_suffix(source):
        if values not in (None, "nonzero"):
            raise UsageError(f"--exclude-values is for masks, but {source} holds shapes")
        return None if has_no_shapes(source) else Exclusion(source, "nonzero")
    return Exclusion(source, values or _meaning(source))


def has_no_shapes(path: Path) -> bool:
    """Tell whether a file of shapes is empty, as that of a scene without clouds is."""
    return not any(layer.annotations for layer in read_shapes(path))


def _meaning(source: Path | StoredImage) -> Values:
    """Read a quality file by its table, and a mask with one value besides 0 by that value."""
    is_quality = isinstance(source, Path) and quality_table(source) is not None
    marks: set[float] = set()
    for found in _marks(source):
        marks |= found
        if is_quality and not marks <= _BINARY:  # else it was made from one, and kept its name
            return "quality"
        if len(marks) > 1 or any(mark % 1 for mark in marks):
            shown = [f"{m:g}" if m % 1 else format_code(int(m)) for m in sorted(marks)]
            listed = ", ".join(shown[:_MOST_SHOWN]) + ", ..." * (len(shown) > _MOST_SHOWN)
            name = source if isinstance(source, Path) else source.name
            raise AmbiguousMaskError(
                f"{name}: has the values {listed}, and does not say which of them are clear; list "
                "those to leave out in --exclude-values, such as '2,4', '40-100' or 'nonzero'"
            )
    return "nonzero"


def _marks(source: Path | StoredImage) -> Iterator[set[float]]:
    """Yield the values other than 0 and gaps in each window of a mask, or of a folder of slices."""
    files = slice_files(source) if isinstance(source, Path) and is_folder(source) else [source]
    for mask in (open_stored(f, overrides=AS_LABELS) if isinstance(f, Path) else f for f in files):
        unmarked, cache = unmarked_codes(mask), Cache()
        if metadata := read_map_metadata(mask):
            if metadata.kind == "objects":
                continue
            yield {entry.value for entry in metadata.entries if entry.value}
        for plane in range(mask.header.planes):
            for window in mask_windows(mask):
                if mask.dtype.kind == "f":  # perhaps probabilities, which have no codes
                    found = np.unique(mask.read(plane, window, cache)).tolist()
                else:
                    found = read_runs(mask, plane, window, cache).codes
                yield {value for value in found if value > 0 and value not in unmarked}


class Excluded:
    """The pixels of one image that an `Exclusion` leaves out. One plane serves a whole stack."""

    def __init__(self, image: StoredImage, exclusion: Exclusion) -> None:
        source, self._values, self._cache = exclusion.source, exclusion.values, Cache()
        if self._values == "nonzero":
            self._marked = Region(image, source)
            return
        self._mask = on_image(
            image, open_mask(source, image) if isinstance(source, Path) else source
        )

    def covers(self, plane: int, window: Window) -> Bools:
        """Return which pixels of a window are left out."""
        if self._values == "nonzero":
            return ~self._marked.outside(plane, window)
        mask, cache = self._mask, self._cache
        plane %= mask.header.planes
        if self._values == "quality":
            has_data, is_cloud = quality_window(mask, plane, window, cache)
            found = is_cloud | ~has_data
        else:
            numbers = self._numbers(plane, window)
            found = np.zeros(window.shape, bool)
            for low, high in self._values:
                found |= (numbers >= low) & (numbers <= high)
        return found & mask.footprint(plane, window, cache) if mask.footprint else found

    def _numbers(self, plane: int, window: Window) -> Array:
        if self._mask.bands == 1 and not self._mask.lossy:
            return self._mask.read(plane, window, self._cache)[..., 0]
        runs = read_runs(self._mask, plane, window, self._cache)
        return runs.expand(np.array(runs.codes))


def without_excluded(scene: StoredImage, exclusion: Exclusion) -> StoredImage:
    """Make gaps of what is excluded from one scene of a mosaic, or one date of a series."""
    return with_more_gaps(scene, lambda: Excluded(scene, exclusion).covers, MISSING)
