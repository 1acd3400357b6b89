"""From heights to numbered objects, by a watershed that holds only a band of rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.objects.basins import find_passes, label_basins
from hmfseg.objects.merging import Forest
from hmfseg.objects.smoothing import TOP, Read, smoothed
from hmfseg.objects.store import BasinStore
from hmfseg.records import LARGE, Record
from hmfseg.threads import check_cancelled
from hmfseg.windows import Shape, Window

BAND_PIXELS = 2**21  # more take more memory, and fewer repeat more of the blur's margin
_FEWEST_ROWS = 16
_MOST_BLUR = 32  # pixels, since the time grows with it
_NO_BASINS = np.zeros(0, np.int32)


@dataclass(frozen=True, slots=True)
class Decoder:
    """The settings of the watershed. A height of 1 is the middle of an object."""

    blur: float  # the Gaussian's standard deviation, in pixels of training
    prominence: float  # by which a peak must stand above a pass, to be an object of its own
    least_peak: float  # the height that an object must reach
    least_size: float  # pixels of training, or cubes of that side in a volume
    blur_ratio: float = 1.0  # the blur along Z over that in a plane
    spacing: tuple[float, float, float] = 1, 1, 1  # of planes, rows and columns, in such pixels

    @classmethod
    def read(cls, record: Record) -> Self:
        return cls(
            record.number("blur", 0, LARGE),
            record.number("prominence", 1e-3, 1),
            record.number("least_peak", 0, 1),
            record.number("least_size", 0, LARGE**3),
            record.number("blur_ratio", 0, LARGE),
        )

    def record(self) -> dict[str, Any]:
        keys = "blur", "blur_ratio", "prominence", "least_peak", "least_size"
        return {key: getattr(self, key) for key in keys}

    def on_grid(self, step: float, down: float = 1, across: float = 1) -> Self:
        """Return the decoder for planes, rows and columns so many pixels of training apart."""
        return replace(self, spacing=(step, down, across))

    def for_sections(self) -> Self:
        """Return the decoder for a single plane through the solids that this one is for.

        Most sections miss their object's middle, so they have lower peaks.
        """
        return replace(self, least_peak=self.least_peak / 2, least_size=self.least_size ** (2 / 3))

    def decode(
        self, reads: Sequence[Read], shape: Shape, folder: Path | None = None
    ) -> "NumberedObjects":
        """Find the objects of one plane, or of the planes of one volume.

        Each of `reads` gives uint8 heights, which are 0 outside objects. Temporary files go in
        `folder`. Objects are numbered from 1, in the order of their first pixels.
        """
        blurs = self.blur * self.blur_ratio * (len(reads) > 1), self.blur, self.blur
        sigmas = np.minimum(np.divide(blurs, self.spacing), _MOST_BLUR).tolist()
        store = BasinStore(shape, max(BAND_PIXELS // shape[1], _FEWEST_ROWS), folder)
        forest = Forest(round(self.prominence * TOP))
        for place in range(len(reads)):
            is_last, first, seam = place == len(reads) - 1, forest.count, _NO_BASINS
            for band, rows in enumerate(store.bands):
                check_cancelled()
                heights = _framed_heights(reads, shape, place, rows, sigmas)
                labels, peaks = label_basins(heights, forest.count)
                origin = (place * shape[0] + rows.start) * shape[1]
                passes = find_passes(labels, heights, store.before(place, band), origin)
                sizes = store.add(labels, None if is_last else heights, forest.count, len(peaks))
                forest.add(peaks, sizes, passes)
                forest.join(seam, labels[1])
                seam = labels[-2]
                if len(reads) == 1:
                    forest.settle(seam)
            forest.settle(_NO_BASINS if is_last else np.arange(first, forest.count, dtype=np.int32))
        least_size = self.least_size / np.prod(self.spacing)
        return NumberedObjects(store, forest.numbers(round(self.least_peak * TOP), least_size))

    def decode_array(self, heights: Array) -> Indices:
        """Return the objects of (planes, rows, columns) heights, as uint32."""
        reads = [lambda window, plane=plane: plane[window.slices] for plane in heights]
        found, numbers = self.decode(reads, heights.shape[1:]), np.empty(heights.shape, np.uint32)
        for place, window, values in found.bands():
            numbers[place][window.slices] = values
        return numbers


def _framed_heights(
    reads: Sequence[Read], shape: Shape, place: int, rows: range, sigmas: Sequence[float]
) -> Array:
    """Return the blurred heights of some rows, in a frame that has the rows above and below."""
    wider = range(max(rows.start - 1, 0), min(rows.stop + 1, shape[0]))
    skipped = rows.start - wider.start
    return smoothed(reads, shape, place, wider, sigmas)[skipped : skipped + len(rows) + 2]


class NumberedObjects:
    """The objects of a plane or a volume, which stay in a temporary file until they are read."""

    def __init__(self, store: BasinStore, numbers: Indices) -> None:
        self._store, self._numbers, self.count = store, numbers, int(numbers.max())

    def read(self, place: int, window: Window) -> Indices:
        """Return the uint32 numbers in a window of a plane. It costs as much as its whole bands."""
        store, parts = self._store, []
        for band in range(window.top // store.step, -(-window.bottom // store.step)):
            rows = store.bands[band]
            own = window.overlap(Window(band * store.step, 0, rows.stop, store.columns))
            frame = Window(rows.start - 1, -1, rows.stop + 1, store.columns + 1)
            parts.append(store.labels(place, band, self._numbers)[own.within(frame).slices])
        return np.concatenate(parts)

    def bands(self) -> Iterator[tuple[int, Window, Indices]]:
        """Yield each band of whole rows in order: its plane's place, its window and its numbers."""
        store = self._store
        for place in range(store.planes):
            for band, rows in enumerate(store.bands):
                window = Window(band * store.step, 0, rows.stop, store.columns)
                yield place, window, self.read(place, window)
