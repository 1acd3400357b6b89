"""Finding single values far outside the usual ones, and replacing them in new images."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hmfseg.arrays import Bools, Floats, Indices
from hmfseg.io.images.raster import Raster
from hmfseg.pixels import Pixels, full_scale, stored_as
from hmfseg.records import Record
from hmfseg.windows import Window

_AROUND = np.delete(np.indices((3, 3)).reshape(2, -1) - 1, 4, axis=1)[..., None]
_CHUNK = 2**16  # outliers whose neighbours are gathered at once, which bounds the memory


class Outliers(NamedTuple):
    """Single values of a window. The numbers are unit values."""

    rows: Indices
    columns: Indices
    bands: Indices
    values: Floats
    medians: Floats  # of the eight pixels around each

    def replaced(self, pixels: Pixels, chosen: Bools) -> Pixels:
        """Return the pixels with the chosen values set to their medians, in a copy if any are."""
        if not chosen.any():
            return pixels
        pixels, dtype = pixels.copy(), pixels.values.dtype
        numbers = stored_as(self.medians[chosen] * full_scale(dtype), dtype)
        pixels.values[self.rows[chosen], self.columns[chosen], self.bands[chosen]] = numbers
        return pixels


@dataclass(frozen=True, slots=True, eq=False)
class OutlierLimits:
    """The unit values past which a pixel is an outlier: each is (channels,)."""

    least: Floats
    most: Floats

    @classmethod
    def read(cls, record: Record, channels: int) -> "OutlierLimits":
        least, most = (
            record.array(key, np.float64, (channels,), -1e40, 1e40) for key in ("least", "most")
        )
        record.require((least <= most).all(), "most")
        return cls(least, most)

    def record(self) -> dict[str, Any]:
        return {"least": self.least, "most": self.most}

    def outliers(self, pixels: Pixels) -> Outliers:
        """Find the values past the limits. Further bands are other planes, with the same limits."""
        stored, valid, scale = pixels.values, pixels.valid, full_scale(pixels.values.dtype)
        layers = stored.shape[2] // len(self.least)
        least, most = np.tile([self.least, self.most], layers) * scale
        far = (stored < least) | (stored > most)
        if valid is not None:
            far &= valid[..., None]
        rows, columns, bands = np.unravel_index(np.flatnonzero(far), far.shape)
        medians, middle = np.empty(len(rows)), (least + most) / 2
        for part in (slice(start, start + _CHUNK) for start in range(0, len(rows), _CHUNK)):
            down, across = rows[part] + _AROUND[0], columns[part] + _AROUND[1]
            inside = down.clip(0, len(stored) - 1), across.clip(0, stored.shape[1] - 1)
            known = (inside[0] == down) & (inside[1] == across)
            if valid is not None:
                known &= valid[inside]
            around = np.where(known, stored[*inside, bands[part]], middle[bands[part]])
            medians[part] = np.median(around, axis=0)
        values = stored[rows, columns, bands].astype(float)
        return Outliers(rows, columns, bands, values / scale, medians / scale)

    def repairing(self, raster: Raster) -> Raster:
        """Wrap a plane so that it is read without hot pixels."""
        return _Repaired(raster, self)


class _Repaired:
    """A `Raster` whose hot pixels have their neighbours' median."""

    def __init__(self, raster: Raster, limits: OutlierLimits) -> None:
        self._raster, self._limits = raster, limits
        self.name, self.shape, self.dtype = raster.name, raster.shape, raster.dtype
        self.channels = raster.channels

    def read(self, window: Window) -> Pixels:
        padded, limits = window.grown(1, self.shape), self._limits
        found = limits.outliers(pixels := self._raster.read(padded))
        # A brighter image may pass the limits too, but its detail stays smaller than their span.
        hot = np.abs(found.values - found.medians) > (limits.most - limits.least)[found.bands]
        return found.replaced(pixels, hot).crop(window.within(padded).slices)
