"""From heights to numbered objects, by a watershed that holds only a band of rows at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.io.spool import Spool
from hmfseg.objects.basins import find_passes, label_basins
from hmfseg.objects.merging import Forest
from hmfseg.objects.smoothing import TOP, Read, smoothed
from hmfseg.records import LARGE, Record
from hmfseg.threads import check_cancelled
from hmfseg.windows import Shape, Window

BAND_PIXELS = 2**21  # more take more memory, and fewer repeat more of the blur's margin
_FEWEST_ROWS = 16
_MOST_BLUR = 32  # pixels, since the time grows with it
_NO_PLANE = np.zeros((0, 0), np.int32), np.zeros((0, 0), np.uint16)


@dataclass(frozen=True, slots=True)
class Decoder:
    """The settings of the watershed. A height of 1 is the middle of an object."""

    blur: float  # the Gaussian's standard deviation, in pixels of training
    prominence: float  # by which a peak must stand above a pass, to be an object of its own
    least_peak: float  # the height that an object must reach
    least_size: float  # pixels of training, or cubes of that side in a volume
    is_volume: bool = False  # whether the planes that it decodes are joined
    spacing: tuple[float, float, float] = 1, 1, 1  # of planes, rows and columns, in such pixels

    @classmethod
    def read(cls, record: Record) -> Self:
        return cls(
            record.number("blur", 0, LARGE),
            record.number("prominence", 1e-3, 1),
            record.number("least_peak", 0, 1),
            record.number("least_size", 0, LARGE**3),
        )

    def record(self) -> dict[str, Any]:
        return {
            key: asdict(self)[key] for key in ("blur", "prominence", "least_peak", "least_size")
        }

    def on_grid(self, step: float | None, down: float = 1, across: float = 1) -> Self:
        """Return the decoder for pixels of this size, and a `step` if their planes are joined."""
        return replace(self, is_volume=step is not None, spacing=(step or 1, down, across))

    def decode(
        self, reads: Sequence[Read], shape: Shape, folder: Path | None = None
    ) -> "NumberedObjects":
        """Find the objects of one plane, or of the planes of one volume.

        Each of `reads` gives uint8 heights, which are 0 outside objects. Temporary files go in
        `folder`. Objects are numbered from 1, in the order of their first pixels.
        """
        basins, forest = _Basins(shape, folder), Forest(round(self.prominence * TOP))
        sigmas = [min(self.blur / length, _MOST_BLUR) for length in self.spacing]
        sigmas[0] *= len(reads) > 1
        earlier = None
        for place in range(len(reads)):
            is_last, first = place == len(reads) - 1, forest.count
            spool, seam = Spool(np.dtype(np.uint16), folder), np.zeros(0, np.int32)
            for number, rows in enumerate(basins.bands):
                check_cancelled()
                heights = _framed_heights(reads, shape, place, rows, sigmas)
                labels, peaks = label_basins(heights, forest.count)
                before = _NO_PLANE
                if earlier:
                    box = tuple(map(slice, (number, 0, 0), (number + 1, *heights.shape)))
                    before = (
                        basins.framed(place - 1, number),
                        earlier.read(box, [(number, 0, 0)])[0],
                    )
                origin = (place * shape[0] + rows.start) * shape[1]
                passes = find_passes(labels, heights, before, origin)
                sizes = basins.add(labels, forest.count, len(peaks))
                forest.add(peaks, sizes, passes)
                forest.join(seam, labels[1])
                seam = labels[-2]
                if not is_last:
                    spool.add((number, 0, 0), heights[None])
                elif not place:
                    forest.settle(seam)
            forest.settle(np.arange(first, first if is_last else forest.count, dtype=np.int32))
            earlier = spool
        least_size = self.least_size / np.prod(self.spacing)
        return NumberedObjects(basins, forest.numbers(round(self.least_peak * TOP), least_size))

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


class _Basins:
    """The basin of every pixel, as runs in a temporary file.

    Each band of a plane starts with the last row of the band before, so that any two neighbouring
    pixels share a band.
    """

    def __init__(self, shape: Shape, folder: Path | None) -> None:
        self.shape, self.step = shape, max(BAND_PIXELS // shape[1], _FEWEST_ROWS)
        tops = range(0, shape[0], self.step)
        self.bands = [range(max(top - 1, 0), min(top + self.step, shape[0])) for top in tops]
        self._spool = Spool(np.dtype(np.int32), folder)

    @property
    def planes(self) -> int:
        return len(self._spool.blocks) // len(self.bands)

    def add(self, labels: Indices, first: int, count: int) -> Indices:
        """Store the next band. Count the pixels of its basins, but for the row that it repeats."""
        flat, index = labels.ravel(), len(self._spool.blocks)
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        values, lengths = flat[starts], np.diff(starts, append=flat.size)
        self._spool.add((index, 0, 0), np.array([[values, lengths]]))
        is_new = (values > 0) & (starts >= 2 * labels.shape[1] * (index % len(self.bands) > 0))
        return np.bincount(values[is_new] - first, lengths[is_new], count)

    def framed(self, place: int, band: int, table: Indices | None = None) -> Indices:
        """Return a band as it was stored, or with each basin's entry in a `table`."""
        corner = place * len(self.bands) + band, 0, 0
        box = (
            slice(corner[0], corner[0] + 1),
            slice(0, 2),
            slice(0, self._spool.blocks[corner][1][2]),
        )
        values, lengths = self._spool.read(box, [corner])[0]
        values = values if table is None else table[values]
        return np.repeat(values, lengths).reshape(-1, self.shape[1] + 2)


class NumberedObjects:
    """The objects of a plane or a volume. Several threads may read them at once."""

    def __init__(self, basins: _Basins, numbers: Indices) -> None:
        self._basins, self._numbers, self.count = basins, numbers, int(numbers.max())

    def read(self, place: int, window: Window) -> Indices:
        """Return the uint32 numbers in a window of a plane. It costs as much as its whole rows."""
        basins, parts = self._basins, []
        for band in range(window.top // basins.step, -(-window.bottom // basins.step)):
            rows = basins.bands[band]
            own = window.overlap(Window(band * basins.step, 0, rows.stop, window.right))
            frame = Window(rows.start - 1, -1, rows.stop + 1, basins.shape[1] + 1)
            parts.append(basins.framed(place, band, self._numbers)[own.within(frame).slices])
        return np.concatenate(parts)

    def bands(self, rows: int | None = None) -> Iterator[tuple[int, Window, Indices]]:
        """Yield each band of so many `rows`, in order: its plane's place, window and numbers."""
        (height, width), rows = self._basins.shape, rows or self._basins.step
        for place in range(self._basins.planes):
            for top in range(0, height, rows):
                window = Window(top, 0, min(top + rows, height), width)
                yield place, window, self.read(place, window)
