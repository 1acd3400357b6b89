"""The painter's classes, and the classes.csv that lists them."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, count, repeat

from hmfseg import limits
from hmfseg.classes import Classes, Colour, distinct_colours
from hmfseg.errors import InputError
from hmfseg.io.labels.legends import Legend, LegendEntry
from hmfseg.io.labels.painter_record import HEADINGS, RECORD_HEADING, PainterRecord

_NUMBERS = range(1, limits.MAX_CLASSES + 1)


@dataclass(frozen=True, slots=True)
class Brush:
    """One class, as the painter shows and stores it."""

    number: int  # in arrays of strokes, where 0 is unpainted, as napari has it
    value: int  # in the files, and in the model's label maps
    name: str
    colour: Colour


@dataclass(frozen=True, slots=True)
class Brushes:
    """An immutable list of the painter's classes."""

    each: tuple[Brush, ...] = ()
    unlabelled: int = 0  # the value of an unpainted pixel in the painter's files
    void: tuple[LegendEntry, ...] = ()  # what else marks such pixels in other programs' masks
    held: frozenset[int] = frozenset()  # values in the folder's files, which no new class gets
    record: PainterRecord = field(default_factory=PainterRecord)
    inherited: frozenset[int] = frozenset()  # the values of the model that painting continues from

    def __iter__(self) -> Iterator[Brush]:
        return iter(self.each)

    def __len__(self) -> int:
        return len(self.each)

    def find(self, **fields: object) -> Brush | None:
        """Return the first class whose fields have these values, or None."""
        matches = (b for b in self if all(getattr(b, key) == fields[key] for key in fields))
        return next(matches, None)

    def added(
        self,
        name: str = "",
        colour: Colour | None = None,
        value: int | None = None,
        number: int | None = None,
    ) -> "Brushes":
        """Add a class at the end, choosing any of its fields that is missing or taken."""
        number = number or next((n for n in _NUMBERS if not self.find(number=n)), None)
        if number is None:
            raise InputError(f"the limit is {limits.MAX_CLASSES} classes")
        if value is None or value < 0 or self.find(value=value):
            taken = {*self.held, *self.record.removed}
            taken.update(each.value or 0 for each in self.legend().entries)
            value = next(n for n in count(1) if n not in taken)
        if not name or self.find(name=name):
            names = (f"{name or 'class'} {n}" for n in count(value))
            name = next(each for each in names if not self.find(name=each))
        if not colour or self.find(colour=colour):
            used = {each.colour for each in self.legend().entries if each.colour}
            colour = next(each for each in distinct_colours(len(used) + 1) if each not in used)
        return replace(self, each=(*self.each, Brush(number, value, name, colour)))

    def inheriting(self, classes: Classes, earlier: "Brushes", is_blank: bool) -> "Brushes":
        """Add the classes of a model by their values, numbered as they were `earlier`.

        It raises InputError where the folder means something else by a value or a name, unless
        the folder `is_blank` and so may mark its unpainted pixels in another way.
        """
        brushes, taken = self, {*classes.values, *(entry.value for entry in self.legend().entries)}
        if is_blank and self.unlabelled in classes.values:
            free = (n for n in count(classes.unlabelled) if n not in taken)
            brushes = replace(self, unlabelled=next(free))
        unlabelled = {brushes.unlabelled, *(entry.value for entry in self.void)}
        for value, name, colour in zip(classes.values, classes.names, classes.colours, strict=True):
            own, namesake = brushes.find(value=value), self.find(name=name)
            if value in unlabelled or (namesake and namesake is not own):
                there = f"is {namesake.value}" if namesake else "is no class"
                raise InputError(
                    f"the model's class {name!r} has the value {value}, but in the strokes it "
                    f"{there}; give a new folder as SCRIBBLES"
                )
            if not own:
                old = earlier.find(value=value)
                number = old.number if old and not brushes.find(number=old.number) else None
                brushes = brushes.added(name, colour, value, number)
            elif own.name == f"class {value}" and not brushes.find(name=name):
                brushes = brushes.renamed(own.number, name)
        removed = tuple(value for value in self.record.removed if value not in classes.values)
        record = replace(self.record, removed=removed)
        return replace(brushes, record=record, inherited=frozenset(classes.values))

    def renamed(self, number: int, name: str) -> "Brushes":
        """Rename a class, or raise InputError if the name cannot be used."""
        name = " ".join(name.split())
        if not name:
            raise InputError("a class needs a name")
        if not LegendEntry(None, name).is_class:
            raise InputError(f"{name!r} means no class in a legend; choose another name")
        if (other := self.find(name=name)) and other.number != number:
            raise InputError(f"there is a class named {name!r} already")
        return replace(
            self, each=tuple(replace(b, name=name) if b.number == number else b for b in self)
        )

    def recoloured(self, number: int, colour: Colour) -> "Brushes":
        """Change a class's colour, or raise InputError if that colour is taken."""
        if (other := self.find(colour=colour)) and other.number != number:
            raise InputError(f"{other.name} has that colour already")
        if any(entry.colour == colour for entry in self.void):
            raise InputError("that colour marks unlabelled pixels")
        each = tuple(replace(b, colour=colour) if b.number == number else b for b in self)
        return replace(self, each=each)

    def without(self, *numbers: int) -> "Brushes":
        """Leave out the classes with these numbers."""
        return replace(self, each=tuple(brush for brush in self if brush.number not in numbers))

    def removed(self, number: int) -> "Brushes":
        """Drop a class for good, so that no new class gets its value."""
        if (brush := self.find(number=number)) and brush.value in self.inherited:
            raise InputError(f"{brush.name} cannot be removed, since it is in the model of --from.")
        values = (*self.record.removed, *(b.value for b in self if b.number == number))
        return replace(self.without(number), record=replace(self.record, removed=values))

    def legend(self) -> Legend:
        """Return the legend that tells `train` what the values in the files mean."""
        classes = (LegendEntry(brush.value, brush.name, brush.colour) for brush in self)
        return Legend(
            "the legend", (LegendEntry(self.unlabelled, "unlabelled"), *self.void, *classes)
        )

    def classes(self) -> Classes:
        """Return the classes as a model holds them."""
        values, names, colours = zip(*((b.value, b.name, b.colour) for b in self), strict=True)
        return Classes(values, names, colours, self.unlabelled)

    def as_csv(self) -> bytes:
        """Return the content of classes.csv."""
        rows: list[list[object]] = [list(HEADINGS)]
        for entry in self.legend().entries:
            # The space keeps a spreadsheet from running the name, and legends are read without it.
            name = f" {entry.name}" if entry.name[0] in "=+-@" else entry.name
            rows.append([entry.value, name, *(entry.colour or ("", "", ""))])
        if cell := self.record.as_cell():
            for row, last in zip(rows, chain((RECORD_HEADING, cell), repeat("")), strict=False):
                row.append(last)
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        return text.getvalue().encode("utf-8-sig")
