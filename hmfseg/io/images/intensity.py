"""Relative intensity, for volumes that have no units, such as those of MRI."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Bools, Floats
from hmfseg.io.images.planes import probe
from hmfseg.io.images.raster import Raster
from hmfseg.pixels import Pixels, full_scale
from hmfseg.windows import Window

STORAGE = np.dtype(np.uint16)
BRIGHT = 8192  # what a volume's bright level becomes; eight times as much is still held
_DARKEST = 0.001  # the quantile that becomes 0
_PLANES, _SAMPLED = 32, 8192  # from which the levels are taken; and pixels of each window
_APART, _EMPTY = 4, 0.1  # pixels so far apart correlate by less than this in an empty volume
_MAGNIFIED = 1.5  # times the usual noise; scans that are all very noisy keep their own levels


class IntensityLevels(NamedTuple):
    """The dark and the bright level of each channel of a volume, in its own numbers.

    The bright level is the mean of the brighter part of what is not dark. More air or more zeros
    around a head hardly move it, and nor does a small bright lesion.
    """

    dark: Floats
    bright: Floats
    noise: Floats  # the mean difference between adjacent pixels
    is_empty: Bools  # whether the channel shows next to nothing but noise

    @classmethod
    def of(cls, rasters: Iterable[Raster]) -> "IntensityLevels":
        """Estimate the levels from some planes of a volume."""
        parts, triples = [], []
        for raster in rasters:
            for pixels in probe(raster):
                parts.append(pixels.sample(_SAMPLED).astype(np.float64) * full_scale(raster.dtype))
                triples.append(_triples(pixels))
        dark, bright = np.transpose([_levels(channel) for channel in np.concatenate(parts).T])
        noise, is_empty = zip(*map(_noise, np.concatenate(triples).T), strict=True)
        return cls(dark, bright, np.array(noise), np.array(is_empty))

    @property
    def relative_noise(self) -> Floats:
        """The noise of each channel, as a share of the way from dark to bright."""
        return self.noise / (self.bright - self.dark)

    def with_noise_like(self, usual: Sequence[float]) -> "IntensityLevels":
        """Scale each empty channel so that its noise is the `usual` relative noise.

        Its own bright level is only the top of its noise, which would be magnified into objects.
        """
        if not usual:
            return self
        bright = self.dark + self.noise / np.maximum(usual, 1 / BRIGHT)
        is_magnified = self.is_empty & (self.relative_noise > _MAGNIFIED * np.array(usual))
        return self._replace(bright=np.where(is_magnified, bright, self.bright))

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


def _triples(pixels: Pixels) -> Floats:
    """Sample pixels with the next and a further one in their row, as (pixels, 3, channels)."""
    rows, columns = pixels.shape[0], max(pixels.shape[1] - _APART, 0)
    picks = np.linspace(0, rows * columns - 1, min(rows * columns, _SAMPLED), dtype=np.intp)
    down, across = np.divmod(picks[:, None], max(columns, 1))
    places = down, across + np.array([0, 1, _APART])
    values = pixels.values[places]
    return values if pixels.valid is None else values[pixels.valid[places].all(axis=1)]


def _noise(triples: Floats) -> tuple[float, bool]:
    """Return the noise of (3, pixels), and whether there is nothing else. Padding is left out."""
    own, beside, further = triples[:, triples.any(axis=0)].astype(np.float64)
    if not own.size:
        return 0.0, False
    shared = np.mean((own - own.mean()) * (further - further.mean()))
    return float(np.abs(own - beside).mean()), bool(abs(shared) < _EMPTY * own.var())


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
