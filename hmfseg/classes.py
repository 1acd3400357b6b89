"""The classes of a model, in the user's own values, names and colours."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED, Indices
from hmfseg.records import Record

Colour = tuple[int, int, int]

_LARGEST_VALUE = 2**32 - 1


@dataclass(frozen=True, slots=True)
class MaskValue:
    """One row of the table that says how the training masks were read."""

    value: str  # a number, "#rrggbb", or a word such as "transparent"
    name: str
    share: float  # of all mask pixels
    is_class: bool

    @classmethod
    def read(cls, row: Record) -> "MaskValue":
        """Read and check one row from a model file."""
        return cls(
            row.text("value"), row.text("name"), row.number("share", 0, 1), row.flag("is_class")
        )

    def record(self) -> dict[str, Any]:
        """Return the row as a model file holds it."""
        return {key: getattr(self, key) for key in ("value", "name", "share", "is_class")}


@dataclass(frozen=True, slots=True)
class Classes:
    """The values, names and colours of a model's classes.

    Inside hmfseg a class is its index into these tuples; label maps hold `values`.
    """

    values: tuple[int, ...]
    names: tuple[str, ...]
    colours: tuple[Colour, ...]
    unlabelled: int  # the value of a pixel with no class in a label map
    reading: tuple[MaskValue, ...] = ()  # empty for a model trained without masks

    def __post_init__(self) -> None:
        if not 0 < len(self.values) == len(self.names) == len(self.colours) < UNLABELLED:
            raise ValueError("the values, names and colours of the classes disagree")

    @classmethod
    def read(cls, record: Record) -> "Classes":
        """Read and check the `classes` entry of a model file."""
        values = record.each("values", Record.integer, 0, _LARGEST_VALUE)
        unlabelled = record.integer("unlabelled", 0, _LARGEST_VALUE)
        record.require(len({*values, unlabelled}) > len(values), "values", "repeat")
        colours = record.each("colours", Record.each, Record.integer, 0, 255)
        record.require(all(len(colour) == 3 for colour in colours), "colours")
        reading = tuple(map(MaskValue.read, record.each("reading", Record.part)))
        return cls(values, record.each("names", Record.text), colours, unlabelled, reading)

    def record(self) -> dict[str, Any]:
        """Return the `classes` entry of a model file."""
        listed = {key: getattr(self, key) for key in ("values", "names", "colours", "unlabelled")}
        return listed | {"reading": [row.record() for row in self.reading]}

    @classmethod
    def numbered(cls, count: int) -> "Classes":
        """Make classes 0 to count - 1, for a model trained without masks."""
        names = tuple(f"class {index}" for index in range(count))
        return cls(tuple(range(count)), names, distinct_colours(count), UNLABELLED)

    def __len__(self) -> int:
        return len(self.values)

    def to_values(self, indices: Indices) -> Indices:
        """Turn class indices into the user's values, in the smallest type that holds them all."""
        dtype = np.min_scalar_type(max(*self.values, self.unlabelled))
        if self.values == tuple(range(len(self))) and self.unlabelled == UNLABELLED:
            return indices
        table = np.full(UNLABELLED + 1, self.unlabelled, dtype)
        table[: len(self)] = self.values
        return table[indices]


def distinct_colours(count: int) -> tuple[Colour, ...]:
    """Return `count` colours: Okabe and Ito's colour-blind-safe seven, and then others."""
    safe = [(0, 114, 178), (230, 159, 0), (0, 158, 115), (204, 121, 167), (240, 228, 66)]
    safe += [(86, 180, 233), (213, 94, 0)]
    more = [(40 + i * 97 % 211, 40 + i * 139 % 199, 40 + i * 61 % 193) for i in range(7, count)]
    return tuple((safe + more)[:count])
