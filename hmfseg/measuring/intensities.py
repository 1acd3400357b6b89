"""Each object's intensity in each channel of an image."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.io.images.channels import with_channels
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.measuring.frames import Frame, is_class
from hmfseg.measuring.regions import Accumulator, Groups, Regions, Table
from hmfseg.measuring.runs import Runs
from hmfseg.pixels import Pixels
from hmfseg.windows import Window


@dataclass(frozen=True, slots=True, eq=False)
class IntensityImage:
    """The image of a label map, on the same pixels."""

    stored: StoredImage
    names: tuple[str, ...]  # of its channels, without any alpha band
    cache: Cache = field(default_factory=Cache, init=False)

    @classmethod
    def of(cls, stored: StoredImage) -> "IntensityImage":
        """Name each channel as its file does, or else by its number from 1."""
        plane = Plane(stored, 0, Cache())
        count, stated = plane.channels - plane.ends_in_alpha, stored.header.channel_names
        stated = stated[:count] if len(stated) >= count else ("",) * count
        names = [name or str(number) for number, name in enumerate(stated, 1)]
        uses = Counter([*names, "fraction"])  # fractions.csv has a `mean_fraction` of its own
        return cls(stored, tuple(n if uses[n] == 1 else f"{n}_{i}" for i, n in enumerate(names, 1)))

    def shown(self, plane: int, window: Window) -> Pixels:
        """Read a window as a model would see it."""
        whole = Plane(self.stored, plane, self.cache)
        has_alpha = whole.channels > len(self.names)
        return (with_channels(whole, len(self.names)) if has_alpha else whole).read(window)

    def read(self, plane: int, window: Window) -> Pixels:
        """Read a window as the file stores it. A palette and CMYK give red, green and blue."""
        stored, pixels = self.stored, self.shown(plane, window)
        is_colour = stored.cmyk or (stored.palette is not None and not stored.has_display_table)
        is_plain = stored.dtype == pixels.values.dtype and stored.bits >= 8 and not stored.black
        if is_colour or is_plain:
            return pixels
        return Pixels(stored.read(plane, window, self.cache)[..., : len(self.names)], pixels.valid)

    def units(self) -> tuple[Floats, Floats]:
        """Return the scale and the offset that the file states, each as (channels, 1)."""
        header, count = self.stored.header, len(self.names)
        scales, offsets = header.scales or (1.0,) * count, header.offsets or (0.0,) * count
        return np.array(scales[:count])[:, None], np.array(offsets[:count])[:, None]


class Intensities(Accumulator):
    """Measures the mean, sum, least, greatest and standard deviation of each channel.

    The values are the number of pixels with data, and then, for all channels each: the sums, the
    squares about the mean, the least and the greatest.
    """

    def __init__(self, frame: Frame, image: IntensityImage) -> None:
        super().__init__(frame)
        self.image = image

    def of_runs(self, runs: Runs) -> Array:
        pixels = self.image.read(self.frame.planes[runs.depth], runs.window)
        counts: Indices = runs.lengths
        used = None
        if pixels.valid is not None or counts.sum() < runs.window.area:
            used = is_class(runs.neighbours(-1, 0))
            used = used if pixels.valid is None else used & pixels.valid
            counts = runs.count(used)
        values = np.zeros((1 + 4 * len(self.image.names), len(runs)))
        values[0] = counts
        sums, squares, least, greatest = _parted(values)
        least[:], greatest[:] = np.inf, -np.inf
        some = np.flatnonzero(counts)
        counts = counts[some]
        starts = np.cumsum(counts) - counts
        for channel, band in enumerate(np.moveaxis(pixels.values, 2, 0)):
            own = band.ravel() if used is None else band[used]
            least[channel, some] = np.minimum.reduceat(own, starts)
            greatest[channel, some] = np.maximum.reduceat(own, starts)
            sums[channel, some], squares[channel, some] = _sums(own, starts, counts)
        return values

    def merge(self, values: Array, groups: Groups) -> Array:
        counts, (sums, squares, least, greatest) = values[:1], _parted(values)
        count, total = groups.sum(counts), groups.sum(sums)
        apart = sums / np.maximum(counts, 1) - (total / np.maximum(count, 1))[:, groups.label]
        square = groups.sum(squares + counts * apart**2)
        return np.vstack([count, total, square, groups.min(least), groups.max(greatest)])

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        values = np.where(values[0] > 0, values, np.nan)
        count, (sums, squares, *extremes) = values[0], _parted(values)
        scale, offset = self.image.units()
        least, greatest = np.sort(np.array(extremes) * scale + offset, axis=0)
        found = {
            "mean": sums / count * scale + offset,
            "sum": sums * scale + count * offset,
            "min": least,
            "max": greatest,
            "std": np.sqrt(squares / count) * abs(scale),
        }
        return {
            f"{statistic}_{name}": rows[channel]
            for channel, name in enumerate(self.image.names)
            for statistic, rows in found.items()
        }


def _sums(values: Array, starts: Indices, counts: Indices) -> tuple[Floats, Floats]:
    """Return the sum of each stretch of values, and its sum of squares about its mean."""
    floats = values.astype(float)
    sums = np.add.reduceat(floats, starts)
    if values.dtype.kind != "f" and values.itemsize <= 2:  # whose squares add up exactly
        squares = np.add.reduceat(np.square(floats, out=floats), starts)
        return sums, squares - sums / counts * sums
    floats -= np.repeat(sums / counts, counts)
    return sums, np.add.reduceat(np.square(floats, out=floats), starts)


def _parted(values: Array) -> list[Array]:
    return np.split(values[1:], 4)
