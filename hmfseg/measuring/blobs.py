"""What is summed over the pixels of an object, in a form that parts of it can be merged in."""

from dataclasses import dataclass, fields
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from hmfseg.arrays import Array, Floats, Indices


@dataclass(frozen=True, slots=True, eq=False)
class Blobs:
    """Runs, parts of objects or whole objects, along the last axis. Lengths are in pixels.

    The shapes are those of a plane. In a volume, the plane comes before the row and the column.
    """

    key: Indices  # its low byte is the index of the class
    pixels: Floats
    area: Floats  # on the ground, if pixels differ in size; else the same as `pixels`
    centre: Floats  # (2, n): the mean row and column
    scatter: Floats  # (3, n): sums of products about the centre: row², row * column, column²
    steps: Floats  # (3, n): along the outline: down, across and diagonal
    contacts: Floats  # (2, n): sides of pixels that face a gap, and that face another class
    low: Indices  # (2, n): the top and left of the bounding box
    high: Indices  # (3, n): its bottom and right, and the last pixel's place in row order

    @classmethod
    def none(cls) -> "Blobs":
        sums = (np.zeros((*rows, 0)) for rows in ((), (), (2,), (3,), (3,), (2,)))
        key, low, high = (np.zeros((*rows, 0), np.int64) for rows in ((), (2,), (3,)))
        return cls(key, *sums, low, high)  # type: ignore[call-arg]

    def __len__(self) -> int:
        return len(self.key)

    @property
    def index(self) -> Indices:
        return self.key.astype(np.uint8)

    def _arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def __getitem__(self, which: Any) -> "Blobs":
        return Blobs(*(array[..., which] for array in self._arrays()))

    def __add__(self, other: "Blobs") -> "Blobs":
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return Blobs(*(np.concatenate(pair, axis=-1) for pair in pairs))

    def merged(self, count: int, group: Indices) -> "Blobs":
        """One for each group. Sums about each one's own centre stay exact far from the origin."""

        def total(rows: Any) -> Floats:
            return np.array([np.bincount(group, row, count) for row in rows], float)

        def extreme(rows: Indices, choose: np.ufunc) -> Indices:
            found = rows[:, member]
            for out, row in zip(found, rows, strict=True):
                choose.at(out, group, row)
            return found

        member = np.zeros(count, np.intp)
        member[group] = np.arange(len(group))
        pixels, area = total([self.pixels, self.area])
        centre = total(self.centre * self.pixels) / pixels
        offsets = combinations_with_replacement(self.centre - centre[:, group], 2)
        apart = self.pixels * np.array([first * second for first, second in offsets])
        sums = map(total, (self.scatter + apart, self.steps, self.contacts))
        scatter, steps, contacts = sums
        low, high = extreme(self.low, np.minimum), extreme(self.high, np.maximum)
        return Blobs(self.key[member], pixels, area, centre, scatter, steps, contacts, low, high)
