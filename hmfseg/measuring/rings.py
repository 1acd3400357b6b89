"""The mean intensity in a ring of background round each object.

Each pixel of the background within reach belongs to the nearest object, as with scikit-image's
`expand_labels`. It is added to the run that is nearest, so rings merge as their objects do.
"""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from hmfseg._kernels import kernel
from hmfseg.arrays import UNLABELLED, Array, Bools, Floats, Indices
from hmfseg.measuring.components import plane_runs
from hmfseg.measuring.frames import INDICES, Frame, class_index
from hmfseg.measuring.intensities import IntensityImage
from hmfseg.measuring.regions import Accumulator, Regions, Table
from hmfseg.measuring.runs import Runs
from hmfseg.windows import Window

_ROUNDING = 1 + 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class _Band:
    """What the rings need of a band of rows, while other bands can reach it."""

    depth: int
    window: Window
    is_background: Array  # packed bits, with the shape of `window`
    is_object: Bools  # of each of the band's runs
    runs: Indices  # (objects' runs, 3): row, start and end
    sums: Floats  # (1 + channels, objects' runs): the pixels of the ring, and their sums


class Ring(Accumulator):
    """Measures `ring_mean` in each channel. It reads ahead of the labelling by twice the width."""

    def __init__(
        self, frame: Frame, image: IntensityImage, width: int, background: Collection[int]
    ) -> None:
        super().__init__(frame)
        self.image = replace(image)  # with a cache of its own, since it reads elsewhere
        # Objects with no background lie among gaps.
        self.is_background = np.isin(np.arange(INDICES), list(background) or [UNLABELLED])
        spacing = np.append([np.inf] * (frame.dimensions == 2), frame.spacing)
        self.spacing, self.width = spacing / spacing[1:].min(), width * _ROUNDING
        self.planes, self.rows = (self.width / self.spacing[:2]).astype(int).tolist()
        self.finished = self._finished_bands()

    def of_runs(self, runs: Runs) -> Array:
        band = next(self.finished)
        values = np.zeros((len(band.sums), len(runs)))
        values[:, band.is_object] = band.sums
        return values

    def columns(self, values: Array, regions: Regions, table: Table) -> Table:
        scale, offset = self.image.units()
        means = values[1:] / np.where(values[0] > 0, values[0], np.nan) * scale + offset
        return {f"ring_mean_{name}": row for name, row in zip(self.image.names, means, strict=True)}

    def _finished_bands(self) -> Iterator[_Band]:
        """Yield the bands in order, each once every pixel in its reach has been shared out."""
        frame = self.frame
        each = (runs for depth in range(len(frame.planes)) for runs in plane_runs(frame, depth))
        held: deque[_Band] = deque()
        unshared: deque[_Band] = deque()
        for band in chain(map(self._band, each), [None]):
            while unshared and self._is_past(band, unshared[0]):
                self._share_out(unshared.popleft(), held)
                while held and self._is_past(unshared[0] if unshared else band, held[0]):
                    yield held.popleft()
            if band:
                held.append(band)
                unshared.append(band)

    def _is_past(self, later: _Band | None, band: _Band) -> bool:
        reach = band.depth + self.planes, band.window.bottom + self.rows
        return later is None or (later.depth, later.window.top) >= reach

    def _band(self, runs: Runs) -> _Band:
        is_object = ~self.is_background[class_index(runs.keys)]
        own = np.column_stack([*runs.first[-2:], runs.first[-1] + runs.lengths])[is_object]
        is_background = np.packbits(self.is_background.take(runs.neighbours(-1, 0)))
        sums = np.zeros((1 + len(self.image.names), len(own)))
        return _Band(runs.depth, runs.window, is_background, is_object, own.astype(np.int32), sums)

    def _share_out(self, target: _Band, held: Sequence[_Band]) -> None:
        """Add each pixel of a band's background to the nearest run."""
        window = target.window
        rows = window.top - self.rows, window.bottom + self.rows
        near = [
            (band, slice(*np.searchsorted(band.runs[:, 0], rows)))
            for band in held
            if abs(band.depth - target.depth) <= self.planes
        ]
        runs = np.concatenate([band.runs[part] for band, part in near])
        if not len(runs):
            return
        counts = [part.stop - part.start for _, part in near]
        steps = np.repeat([band.depth - target.depth for band, _ in near], counts)
        heights = steps * (self.spacing[0] if self.planes else 0.0)
        pixels = self.image.read(self.frame.planes[target.depth], window)
        is_wanted = np.unpackbits(target.is_background, count=window.area).reshape(window.shape)
        if pixels.valid is not None:
            is_wanted &= pixels.valid
        owners = _nearest_runs(runs, heights, is_wanted, window.top, self.spacing, self.width)
        places = np.nonzero(owners >= 0)
        owners, values = owners[places], pixels.values[places]
        sums = np.array([np.bincount(owners, each, len(runs)) for each in (None, *values.T)])
        for (band, part), own in zip(near, np.split(sums, np.cumsum(counts), axis=1), strict=False):
            band.sums[:, part] += own


@kernel
def _nearest_runs(
    runs: Indices, heights: Floats, is_wanted: Array, top: int, spacing: Floats, reach: float
) -> Indices:
    """Return the nearest run within reach of each wanted pixel, or -1.

    `heights` are the runs' distances from the plane. A tie goes to the left, and then up.
    """
    rows, columns = is_wanted.shape
    following = np.empty((rows, columns + 1), np.int32)  # the next column that is wanted
    for row in range(rows):
        following[row, columns] = wanted = columns
        for column in range(columns - 1, -1, -1):
            wanted = column if is_wanted[row, column] else wanted
            following[row, column] = wanted
    owners = np.full((rows, columns), -1, np.int32)
    squares = np.full((rows, columns), np.inf, np.float32)
    down = int(reach / spacing[1])
    for run in range(len(runs)):
        line, start, last = runs[run, 0] - top, runs[run, 1] + 0, runs[run, 2] - 1
        for row in range(max(line - down, 0), min(line + down + 1, rows)):
            square = heights[run] ** 2 + ((row - line) * spacing[1]) ** 2
            if square > reach**2:
                continue
            across = int(np.sqrt(reach**2 - square) / spacing[2])
            column, end = following[row, max(start - across, 0)], min(last + across + 1, columns)
            while column < end:
                nearest, rival = min(max(column, start), last), owners[row, column]
                own = np.float32(square + ((column - nearest) * spacing[2]) ** 2)
                is_nearer = own < squares[row, column]
                if own == squares[row, column]:
                    theirs = min(max(column, runs[rival, 1]), runs[rival, 2] - 1)
                    is_above = runs[run, 0] < runs[rival, 0]
                    is_nearer = nearest < theirs or (nearest == theirs and is_above)
                if is_nearer:
                    owners[row, column], squares[row, column] = run, own
                column = following[row, column + 1]
    return owners
