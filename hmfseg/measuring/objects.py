"""Finding and measuring the objects of a whole label map, frame by frame."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.classes import Classes
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.masks import MaskReading
from hmfseg.measuring.columns import accumulators_for
from hmfseg.measuring.components import Components, label_plane
from hmfseg.measuring.components_3d import label_volume
from hmfseg.measuring.fractions import Tally
from hmfseg.measuring.frames import INDICES, Frame, ReadKeys, class_index
from hmfseg.measuring.outlines import trace
from hmfseg.measuring.regions import Table
from hmfseg.measuring.sizes import Size
from hmfseg.measuring.vectors import OutlinedObjects
from hmfseg.settings import MeasureSettings
from hmfseg.windows import cut_tiles

_COUNTING_TILE = 2048
_EVERY_CLASS = np.ones(INDICES, bool)


@dataclass(frozen=True, slots=True, eq=False)
class ClassifiedMap:
    """A label map whose classes are known. It may be a file or an array."""

    image: Path  # its name in the tables; the parent is its `folder`
    mask: StoredImage  # of its classes
    reading: MaskReading
    reader: Callable[[int, Cache], ReadKeys]  # of a plane
    pixel_counts: Indices  # as in `Frame`, but of the whole map
    has_ids: bool = False

    @property
    def header(self) -> Header:
        return self.mask.header

    @property
    def classes(self) -> Classes:
        return self.reading.classes

    def frames(self, by_plane: bool = False) -> Iterator[Frame]:
        """Yield each volume, or each plane if there is no Z axis or `by_plane` is set."""
        header, cache = self.header, Cache()
        each_plane = [range(plane, plane + 1) for plane in range(header.planes)]
        groups = each_plane if by_plane else header.volumes()
        for planes in groups:
            reads = [self.reader(plane, cache) for plane in planes]
            counts = self.pixel_counts if len(groups) == 1 else _count_pixels(reads, header)
            yield Frame(header, planes, reads, counts, self.has_ids)


def _count_pixels(reads: Sequence[ReadKeys], header: Header) -> Indices:
    counts = np.zeros(INDICES, np.int64)
    for read in reads:
        for tile in cut_tiles(header.shape, _COUNTING_TILE):
            flat = class_index(read(tile.core)).ravel()
            starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
            lengths = np.diff(starts, append=len(flat))
            counts += np.bincount(flat[starts], lengths, INDICES).astype(np.int64)
    return counts


@dataclass(slots=True, eq=False)
class MapMeasurer:
    """Measures one map. Its objects stream out of `tables`, which leaves the totals here."""

    source: ClassifiedMap
    settings: MeasureSettings
    background: Collection[int] = ()  # the indices of the classes that are never split
    add_outlines: Callable[[OutlinedObjects], None] | None = None
    tallies: list[Tally] = field(default_factory=list, init=False)  # one for each frame
    _numbered: int = field(default=0, init=False)

    def tables(self) -> Iterator[tuple[Tally, Table]]:
        """Yield the objects in batches, each with the tally of its frame."""
        source = self.source
        for number, frame in enumerate(source.frames(self.settings.by_plane), 1):
            tally = Tally(source.image, number, source.classes, frame.length_unit, frame.dimensions)
            self.tallies.append(tally)
            if self.settings.split and not frame.has_ids:
                from hmfseg.measuring.splitting import split  # late, for a quick start

                frame = split(frame, self.background)
            measure = self._in_volume if frame.dimensions == 3 else self._in_plane
            for table in measure(frame, tally):
                kept = table["object"] > 0
                yield tally, {name: column[kept] for name, column in table.items()}

    def _in_plane(self, frame: Frame, tally: Tally) -> Iterator[Table]:
        keep = _EVERY_CLASS if self.add_outlines else None
        batches = label_plane(frame, accumulators_for(frame), keep)
        for finished in _merged_by_id(batches, frame):
            table = self._table(finished, frame, tally)
            self._outline(finished, frame.planes[0], table)
            yield table

    def _in_volume(self, frame: Frame, tally: Tally) -> Iterator[Table]:
        """Measure a volume. An object is numbered at its end, so outlines need a second pass."""
        sections: list[Indices] = [np.zeros((0, 4), np.int32)]
        batches = label_volume(frame, accumulators_for(frame), None, bool(self.add_outlines))
        for finished in _merged_by_id(batches, frame):
            table = self._table(finished, frame, tally)
            finished.runs[:, 0] = table["object"][finished.runs[:, 0]]
            sections.append(finished.runs)
            yield table
        found = np.concatenate(sections)
        numbers = found[np.lexsort(found[:, 2:0:-1].T), 0]
        for depth, plane in enumerate(frame.planes) if self.add_outlines else ():
            section = frame.section(depth)
            for finished in label_plane(section, [Size(section)], _EVERY_CLASS):
                own, numbers = np.split(numbers, [len(finished.regions)])
                self._outline(finished, plane, finished.regions.table() | {"object": own})

    def _table(self, finished: Components, frame: Frame, tally: Tally) -> Table:
        """Tabulate, number and tally some objects. One that is too small gets the number 0."""
        regions, table = finished.regions, finished.regions.table()
        kept = table["pixels"] >= self.settings.min_size
        depths = regions.low[0] * (frame.dimensions == 3)
        table["plane"] = np.take(frame.planes, depths) + 1
        table["object"] = (self._numbered + np.cumsum(kept)) * kept
        self._numbered += int(kept.sum())
        tally.add(table, kept)
        return table

    def _outline(self, finished: Components, plane: int, table: Table) -> None:
        if self.add_outlines and (kept := table["object"] > 0).any():
            own = {name: column[kept] for name, column in table.items()}
            self.add_outlines(OutlinedObjects(plane, own, trace(finished.only(kept).runs)))


def _merged_by_id(batches: Iterator[Components], frame: Frame) -> Iterator[Components]:
    """Make one object of all the components of an instance id, wherever in the frame they lie."""
    if not frame.has_ids:
        yield from batches
    elif found := list(batches):
        finished = Components.concatenate(found)
        found.clear()
        regions, runs = finished.regions, finished.runs
        # Seen from the end, the first component of an id is the one with its last pixel.
        ids = np.where(regions.key >> 8, regions.key, -1 - np.arange(len(regions)))[::-1]
        _, firsts, inverse = np.unique(ids, return_index=True, return_inverse=True)
        label = np.argsort(np.argsort(-firsts))[inverse[::-1]]
        runs[:, 0] = label[runs[:, 0]]
        regions = regions.merged(len(firsts), label, across_planes=frame.dimensions == 3)
        yield Components(regions, runs[np.lexsort(runs[:, 2::-1].T)])
