"""The objects of a whole map: a plane, a volume, or a stack of either."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hmfseg.arrays import Array, Indices
from hmfseg.io.images.ground import run_areas
from hmfseg.io.images.header import Header
from hmfseg.measuring.fractions import Tally
from hmfseg.measuring.outlines import trace
from hmfseg.measuring.sizes import pixel_proportions, sizes_of, solid_sizes_of
from hmfseg.measuring.solids import Keep, sweep_volume
from hmfseg.measuring.sweep import Finished, ReadKeys, RunAreas, sweep
from hmfseg.measuring.vectors import Traced


@dataclass(frozen=True, slots=True, eq=False)
class Finder:
    """It adds what it finds to `tally`, whose count so far also numbers the objects."""

    header: Header
    tally: Tally
    min_size: int
    add_outlines: Callable[[Traced], None] | None

    @property
    def _areas(self) -> RunAreas | None:
        return partial(run_areas, self.header) if self.header.size_varies else None

    def split(self, reads: Sequence[ReadKeys], left_whole: int | None) -> list[ReadKeys]:
        from hmfseg.measuring.splitting import split  # late, for a quick start

        sides = pixel_proportions(self.header, self.tally.dimensions)
        return split(reads, self.header.shape, sides, left_whole)

    def find(self, planes: Sequence[int], reads: Sequence[ReadKeys]) -> Iterator[Array]:
        """The sizes of the objects that are kept, of one plane or of one volume."""
        if self.tally.dimensions == 3:
            yield from self._in_volume(planes, reads)
            return
        for finished in sweep(reads[0], self.header.shape, bool(self.add_outlines), self._areas):
            sizes = sizes_of(finished.blobs, self.header)
            numbers = self._numbered(sizes, planes[0])
            self._outline(finished, planes[0], numbers, sizes)
            yield sizes[numbers > 0]

    def _in_volume(self, planes: Sequence[int], reads: Sequence[ReadKeys]) -> Iterator[Array]:
        """An object's number is known only at its end, so its sections are traced afterwards."""
        header = self.header
        sections: list[Indices] = [np.zeros((0, 4), np.int32)]
        keep: Keep = "sections" if self.add_outlines else None
        for finished in sweep_volume(reads, header.shape, keep, self._areas):
            sizes = solid_sizes_of(finished.blobs, header, len(planes))
            numbers = self._numbered(sizes, np.take(planes, finished.blobs.low[0]))
            finished.runs[:, 0] = numbers[finished.runs[:, 0]]
            sections.append(finished.runs)
            yield sizes[numbers > 0]
        found = np.concatenate(sections)
        numbers, first = found[np.lexsort(found[:, 2:0:-1].T), 0], 0
        for plane, read in zip(planes, reads, strict=True) if keep else ():
            for finished in sweep(read, header.shape, True, self._areas):
                own, first = numbers[first:][: len(finished.blobs)], first + len(finished.blobs)
                self._outline(finished, plane, own, sizes_of(finished.blobs, header))

    def _numbered(self, sizes: Array, planes: Indices | int) -> Indices:
        """0 for an object that is too small."""
        sizes["plane"] = planes
        kept, before = sizes["pixels"] >= self.min_size, int(self.tally.objects.sum())
        self.tally.add(sizes, kept)
        return (before + np.cumsum(kept)) * kept

    def _outline(self, finished: Finished, plane: int, numbers: Indices, sizes: Array) -> None:
        if self.add_outlines and (kept := numbers > 0).any():
            outlines = trace(finished.only(kept).runs)
            self.add_outlines(Traced(plane, numbers[kept], sizes[kept], outlines))
