"""Regions, and the interface of the accumulators that measure them piece by piece."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.measuring.frames import Frame, class_index
from hmfseg.measuring.runs import Runs

Table = dict[str, Array]  # columns by name, each with an entry for each object


@dataclass(frozen=True, eq=False)
class Groups:
    """Says which pieces become one region, and reduces (values, pieces) to (values, regions)."""

    count: int  # of regions
    label: Indices  # (pieces,): the region of each piece
    pixels: Floats  # (pieces,)
    across_planes: bool = False  # the pieces are whole in their planes, and merge along Z

    @cached_property
    def member(self) -> Indices:
        """Return one piece of each region."""
        member = np.zeros(self.count, np.intp)
        member[self.label] = np.arange(len(self.label))
        return member

    def sum(self, values: Any) -> Floats:
        sums = [np.bincount(self.label, row, self.count) for row in values]
        return np.array(sums, float).reshape(len(values), self.count)

    def min(self, values: Array) -> Array:
        return self._extreme(values, np.minimum)

    def max(self, values: Array) -> Array:
        return self._extreme(values, np.maximum)

    def _extreme(self, values: Array, choose: np.ufunc) -> Array:
        found = values.take(self.member, axis=1)
        for out, row in zip(found, values, strict=True):
            choose.at(out, self.label, row)
        return found


class Accumulator(ABC):
    """Measures some columns of `objects.csv`, without ever seeing a whole object.

    It describes each run by a few numbers, says how the numbers of pieces merge, and turns those
    of whole objects into columns. One is made for each frame, from `columns.ACCUMULATORS`.
    """

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    @classmethod
    def applies(cls, frame: Frame) -> bool:
        """Tell whether this frame has these columns. Where it has not, they are blank."""
        return True

    def of_runs(self, runs: Runs) -> Array:
        """Return the numbers that describe each run, as (values, runs). There may be none."""
        return np.zeros((0, len(runs)))

    def merge(self, values: Array, groups: Groups) -> Array:
        """Merge the numbers of pieces into those of larger pieces. By default they add up."""
        return groups.sum(values)

    @abstractmethod
    def columns(self, values: Array, regions: "Regions", table: Table) -> Table:
        """Return the columns of whole objects, with NaN for a blank cell.

        `table` has the columns of the accumulators that come earlier in the list.
        """


@dataclass(frozen=True, slots=True, eq=False)
class Regions:
    """Runs, pieces of objects or whole objects, along the last axis of each array."""

    key: Indices
    pixels: Floats
    low: Indices  # (axes, regions): where the bounding box starts
    high: Indices  # (axes, regions): where it ends, exclusively
    last: Indices  # the last pixel's place in raster order
    values: dict[Accumulator, Array]  # (values, regions) of each accumulator

    @classmethod
    def of_runs(cls, runs: Runs, accumulators: Sequence[Accumulator]) -> "Regions":
        """Make a region of each run."""
        high = runs.first + 1
        high[-1] += runs.lengths - 1
        rows, columns = runs.frame.header.shape
        last = (runs.depth * rows + runs.first[-2]) * columns + high[-1]
        values = {each: each.of_runs(runs) for each in accumulators}
        return cls(runs.keys, runs.lengths.astype(float), runs.first, high, last, values)

    @classmethod
    def concatenate(cls, parts: Sequence["Regions"]) -> "Regions":
        arrays = zip(*(part._arrays() for part in parts), strict=True)
        return parts[0]._rebuilt([np.concatenate(each, axis=-1) for each in arrays])

    def __getitem__(self, which: Any) -> "Regions":
        return self._rebuilt([array[..., which] for array in self._arrays()])

    def __len__(self) -> int:
        return len(self.key)

    def _arrays(self) -> list[Array]:
        return [self.key, self.pixels, self.low, self.high, self.last, *self.values.values()]

    def _rebuilt(self, arrays: list[Array]) -> "Regions":
        key, pixels, low, high, last, *values = arrays
        return Regions(key, pixels, low, high, last, dict(zip(self.values, values, strict=True)))

    @property
    def index(self) -> Indices:
        """Return the index of each region's class."""
        return class_index(self.key)

    def merged(self, count: int, label: Indices, across_planes: bool = False) -> "Regions":
        """Merge the regions that have the same label, which runs from 0 to `count` - 1."""
        groups = Groups(count, label, self.pixels, across_planes)
        return Regions(
            key=self.key[groups.member],
            pixels=groups.sum([self.pixels])[0],
            low=groups.min(self.low),
            high=groups.max(self.high),
            last=groups.max(self.last[None])[0],
            values={each: each.merge(values, groups) for each, values in self.values.items()},
        )

    def table(self) -> Table:
        """Return the region properties: `index`, `pixels` and the columns of each accumulator."""
        table = {"index": self.index, "pixels": self.pixels.astype(np.int64)}
        for each, values in self.values.items():
            table |= each.columns(values, self, table)
        return table
