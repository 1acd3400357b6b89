"""Pixel values as they were stored, and which of them hold data."""

from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import Array, Bools, Floats


def full_scale(dtype: np.dtype) -> float:
    """Return the stored number that counts as 1, so that 8 bits, 16 bits and floats agree."""
    return {"B": 255.0, "H": 65535.0}.get(dtype.char, 1.0)


def stored_as(numbers: Floats, dtype: np.dtype) -> Array:
    """Convert numbers to a type, rounding and clipping them if it is an integer type."""
    if dtype.kind != "f":
        numbers = np.rint(numbers).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return numbers.astype(dtype, copy=False)


@dataclass(frozen=True, slots=True, eq=False)
class Pixels:
    """A window of one image plane."""

    values: Array  # (rows, columns, channels), native byte order; anything where not valid
    valid: Bools | None = None  # (rows, columns): False at NaN, nodata and transparent; None if all

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def crop(self, slices: tuple[slice, slice]) -> "Pixels":
        """Return a view of some rows and columns."""
        return Pixels(self.values[slices], None if self.valid is None else self.valid[slices])

    def copy(self) -> "Pixels":
        """Return a copy that shares no memory."""
        return Pixels(self.values.copy("K"), None if self.valid is None else self.valid.copy())

    def unit_values(self) -> Floats:
        """Return the values over their full scale as new float32, with 0 where not valid."""
        values = self.values
        if self.valid is not None:
            values = np.where(self.valid[..., None], values, values.dtype.type(0))
        return np.divide(values, full_scale(values.dtype), dtype=np.float32, order="C")

    def sample(self, count: int) -> Floats:
        """Return the unit values of at most `count` valid pixels, as (pixels, channels).

        They are spread over the window.
        """
        rows, columns = self.shape
        places = None if self.valid is None else np.flatnonzero(self.valid)
        available = rows * columns if places is None else len(places)
        picks = np.arange(min(count, available))
        if available > count:  # steps of the golden ratio fall in with no stripes or grid
            picks = (picks * 0.6180339887498949 % 1 * available).astype(np.intp)
        values = self.values[np.divmod(picks if places is None else places[picks], columns)]
        return Pixels(values[None]).unit_values()[0]


@dataclass(frozen=True, slots=True, eq=False)
class Planes:
    """Mixes of the channels, padded with their edge values to whole vectors of 4 x 4 blocks."""

    values: Floats  # (planes, padded rows, padded columns) float32
    shape: tuple[int, int]  # without the padding
