"""The painter's classes, and the classes.csv that lists them."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from hmfseg import limits
from hmfseg.classes import Classes, Colour, distinct_colours
from hmfseg.errors import InputError
from hmfseg.io.labels.legends import Legend, Meaning

_NUMBERS = range(1, limits.MAX_CLASSES + 1)


@dataclass(frozen=True, slots=True)
class Brush:
    """One class."""

    number: int  # in arrays of strokes, where 0 is unpainted, as napari has it
    value: int  # in the files, and in the model's label maps
    name: str
    colour: Colour


@dataclass(frozen=True, slots=True)
class Brushes:
    """Each change gives a new list."""

    each: tuple[Brush, ...] = ()

    @classmethod
    def of(cls, legend: Legend | None) -> "Brushes":
        brushes = cls()
        for entry in legend.entries if legend else ():
            if entry.is_class:
                brushes = brushes.added(entry.name, entry.colour, entry.value)
        return brushes

    def __iter__(self) -> Iterator[Brush]:
        return iter(self.each)

    def __len__(self) -> int:
        return len(self.each)

    def find(self, **fields: object) -> Brush | None:
        matches = (b for b in self if all(getattr(b, key) == fields[key] for key in fields))
        return next(matches, None)

    @property
    def unlabelled(self) -> int:
        """The value of an unpainted pixel in the files."""
        return next(value for value in (0, *range(255, 0, -1)) if not self.find(value=value))

    def added(
        self, name: str = "", colour: Colour | None = None, value: int | None = None
    ) -> "Brushes":
        """With one more at the end. What is missing or taken is chosen for it."""
        number = next((n for n in _NUMBERS if not self.find(number=n)), None)
        if number is None:
            raise InputError(f"the limit is {limits.MAX_CLASSES} classes")
        if value is None or value < 0 or self.find(value=value):
            value = next(n for n in _NUMBERS if not self.find(value=n))
        if not name or self.find(name=name):
            names = (f"{name or 'class'} {n}" for n in count(value))
            name = next(each for each in names if not self.find(name=each))
        if not colour or self.find(colour=colour):
            used = {brush.colour for brush in self}
            colour = next(each for each in distinct_colours(len(self) + 1) if each not in used)
        return Brushes((*self.each, Brush(number, value, name, colour)))

    def renamed(self, number: int, name: str) -> "Brushes":
        name = " ".join(name.split())
        if not name:
            raise InputError("a class needs a name")
        if not Meaning(None, name).is_class:
            raise InputError(f"{name!r} means no class in a legend; choose another name")
        if (other := self.find(name=name)) and other.number != number:
            raise InputError(f"there is a class named {name!r} already")
        return Brushes(tuple(replace(b, name=name) if b.number == number else b for b in self))

    def recoloured(self, number: int, colour: Colour) -> "Brushes":
        if (other := self.find(colour=colour)) and other.number != number:
            raise InputError(f"{other.name} has that colour already")
        return Brushes(tuple(replace(b, colour=colour) if b.number == number else b for b in self))

    def without(self, *numbers: int) -> "Brushes":
        return Brushes(tuple(brush for brush in self if brush.number not in numbers))

    def classes(self) -> Classes:
        values, names, colours = zip(*((b.value, b.name, b.colour) for b in self), strict=True)
        return Classes(values, names, colours, self.unlabelled)

    def as_csv(self) -> bytes:
        text = io.StringIO()
        table = csv.writer(text)
        table.writerows(
            [("index", "name", "r", "g", "b"), (self.unlabelled, "unlabelled", "", "", "")]
        )
        for brush in self:
            # The space keeps a spreadsheet from running the name, and legends are read without it.
            name = f" {brush.name}" if brush.name[0] in "=+-@" else brush.name
            table.writerow((brush.value, name, *brush.colour))
        return text.getvalue().encode("utf-8-sig")
