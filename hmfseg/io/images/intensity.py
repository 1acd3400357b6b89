"""Relative intensity, for volumes that have no units, such as those of MRI."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.io.images.planes import probe
from hmfseg.io.images.raster import Raster
from hmfseg.pixels import Pixels, full_scale
from hmfseg.windows import Window

STORAGE = np.dtype(np.uint16)
BRIGHT = 8192  # what a volume's bright level becomes; eight times as much is still held
_DARKEST = 0.001  # the quantile that becomes 0
_PLANES, _SAMPLED = 32, 8192  # from which the levels are taken; and pixels of each window


class IntensityLevels(NamedTuple):
    """The dark and the bright level of each channel of a volume, in its own numbers.

    The bright level is the mean of the brighter part of what is not dark. More air or more zeros
    around a head hardly move it, and nor does a small bright lesion.
    """

    dark: Floats
    bright: Floats

    @classmethod
    def of(cls, rasters: Iterable[Raster]) -> "IntensityLevels":
        """Estimate the levels from some planes of a volume."""
        parts = [
            pixels.sample(_SAMPLED).astype(np.float64) * full_scale(raster.dtype)
            for raster in rasters
            for pixels in probe(raster)
        ]
        dark, bright = np.transpose([_levels(channel) for channel in np.concatenate(parts).T])
        return cls(dark, bright)

    def relative(self, numbers: Floats) -> Floats:
        """Rescale numbers so that the dark level becomes 0, and the bright level `BRIGHT`."""
        gain = BRIGHT / (self.bright - self.dark)
        return (numbers - self.dark.astype(np.float32)) * gain.astype(np.float32)


def _levels(values: Floats) -> tuple[float, float]:
    dark = float(np.quantile(values, _DARKEST, method="lower")) if values.size else 0.0
    lit = values[values > dark]
    if not lit.size:
        return dark, dark + max(abs(dark), 1)
    return dark, float(lit[lit >= min(lit.mean(), lit.max())].mean())


def sampled_planes(volume: range) -> list[int]:
    """Choose planes that are evenly spread, and the same from either end."""
    if len(volume) <= _PLANES:
        return list(volume)
    half = [(2 * n + 1) * len(volume) // (2 * _PLANES) for n in range(_PLANES // 2)]
    return [volume[place] for place in (*half, *(-1 - place for place in reversed(half)))]


class RelativeIntensity:
    """A `Raster` of relative intensity."""

    def __init__(self, source: Raster, levels: IntensityLevels) -> None:
        self.source, self.levels, self.dtype = source, levels, STORAGE
        self.name, self.shape, self.channels = source.name, source.shape, source.channels

    def read(self, window: Window) -> Pixels:
        pixels = self.source.read(window)
        with np.errstate(all="ignore"):  # gaps hold anything
            values = self.levels.relative(pixels.values)
            values += 0.5
            values = np.clip(values, 0, np.iinfo(STORAGE).max, out=values).astype(STORAGE)
        return Pixels(values, pixels.valid)
