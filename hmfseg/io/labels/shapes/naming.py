"""Which class each shape has, and which value each class gets."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hmfseg import limits
from hmfseg.errors import InputError, LimitError, UsageError
from hmfseg.io.labels.codes import IGNORED
from hmfseg.io.labels.legends import Meaning
from hmfseg.io.labels.shapes.marks import GIS, IMAGEJ, QUPATH, Drawing, Mark

BACKGROUND, OBJECT = Meaning(None, "background"), Meaning(None, "object")
_SERIAL_FIELD = re.compile(r"(ogc_|object|unique)?f?id|uuid|geom", re.IGNORECASE)
_CLASS_FIELD = re.compile(r"class|label|type|cover|categ", re.IGNORECASE)
_AUTOMATIC_NAME = re.compile(r"\d{4,}(-\d{4,}){1,2}|roi|roiset|selection", re.IGNORECASE)
_MOST_NUMBERED_CLASSES = 8  # more names that differ only in a number are objects of one class


def is_background(meaning: Meaning) -> bool:
    return meaning.name.strip("_").casefold() == BACKGROUND.name


def with_classes(drawings: Sequence[Drawing], field: str | None) -> list[Drawing]:
    """Decide over all files at once. Shapes that have no class are dropped."""
    meanings: dict[Mark, Meaning | None] = {}
    for source in dict.fromkeys(drawing.source for drawing in drawings):
        own = [drawing for drawing in drawings if drawing.source == source]
        marks = [mark for drawing in own for mark in drawing.marks]
        if marks:
            meanings |= zip(marks, _meanings(source, marks, field, own[0].path), strict=True)
    return [
        replace(one, marks=[replace(m, meaning=meanings[m]) for m in one.marks if meanings[m]])
        for one in drawings
    ]


def _meanings(
    source: str, marks: list[Mark], field: str | None, path: Path
) -> list[Meaning | None]:
    if field and source not in (GIS, QUPATH, IMAGEJ):
        raise UsageError(
            f"--class-field has no meaning for {source}, whose shapes name their class"
        )
    field = field and _spelt(field, marks, path)
    if source == IMAGEJ:
        return [*_of_rois(marks, field)]
    if source == GIS:
        field = field or _only_field(marks, path)
        if field is None:
            return [OBJECT] * len(marks)
    elif field in (None, "classification"):
        if source != QUPATH or any(mark.meaning for mark in marks):
            return [mark.meaning for mark in marks]
        return [_meaning(mark.attributes.get("name")) or OBJECT for mark in marks]
    try:
        found = [_meaning(mark.attributes.get(str(field))) for mark in marks]
    except ValueError as error:
        raise InputError(f"{path}: {field} cannot be the class, since {error}") from error
    return _with_codes(found, marks) if source == GIS else found


def _with_codes(meanings: list[Meaning | None], marks: list[Mark]) -> list[Meaning | None]:
    """Names take their values from the one attribute, if any, that numbers the same classes."""
    names, codings = set(filter(None, meanings)), []
    named = [(one, mark.attributes) for one, mark in zip(meanings, marks, strict=True) if one]
    if len({id(cells) for _, cells in named}) == len(names) or not all(one.name for one in names):
        return meanings  # with one shape for each class, any serial number would fit
    for field in _fields(marks):
        if all(type(cells.get(field)) is int and 0 <= cells[field] < 2**16 for _, cells in named):
            pairs = {(one, cells[field]) for one, cells in named}
            if len(pairs) == len(names) == len({code for _, code in pairs}):
                codings.append(dict(pairs))
    if len(codings) != 1:
        return meanings
    return [one and replace(one, value=codings[0][one]) for one in meanings]


def _fields(marks: list[Mark]) -> list[str]:
    return list(dict.fromkeys(name for mark in marks for name in mark.attributes))


def _spelt(field: str, marks: list[Mark], path: Path) -> str:
    names = _fields(marks)
    alike = [name for name in names if name.casefold() == field.casefold()]
    if not alike:
        raise InputError(f"{path}: has no attribute {field!r}; it has {', '.join(names) or 'none'}")
    return field if field in alike else alike[0]


def _meaning(cell: object) -> Meaning | None:
    """ValueError if it can be no class."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, str):
        text = " ".join(cell.split())
        if not re.fullmatch(r"-?\d{1,9}", text):
            return Meaning(None, text) if text else None
        cell = int(text)
    if not isinstance(cell, int | float) or cell % 1 or cell >= 2**31:
        raise ValueError(
            f"it holds {str(cell)[:40]}, which is neither a name nor a small whole number"
        )
    return Meaning(int(cell) if cell >= 0 else IGNORED, "")


def _only_field(marks: list[Mark], path: Path) -> str | None:
    """The one attribute that can be the class; None if nothing but serial numbers is there."""
    features = list({id(mark.attributes): mark.attributes for mark in marks}.values())
    fields = [name for name in _fields(marks) if not _SERIAL_FIELD.fullmatch(name)]
    values: dict[str, Counter[Meaning]] = {}
    for name in _fields(marks):
        try:
            found = Counter(filter(None, (_meaning(feature.get(name)) for feature in features)))
        except ValueError:
            continue
        if 0 < len(found) <= limits.MAX_CLASSES and (name in fields or len(found) < found.total()):
            values[name] = found
    fitting = [name for name in values if len(values[name]) > 1] or list(values)
    # What differs from shape to shape names or measures them, unless there is one for each class.
    likely = [n for n in fitting if len(values[n]) < values[n].total() or _CLASS_FIELD.search(n)]
    fitting = likely or fitting
    if len(fitting) == 1:
        return fitting[0]
    if not fitting and not fields:
        return None
    if not fitting:
        raise InputError(
            f"{path}: none of its attributes can be the class: {', '.join(fields)}; "
            f"a class is a name or a whole number, and there are at most {limits.MAX_CLASSES}"
        )

    def shown(name: str) -> str:
        some = [one.name or str(one.value) for one in itertools.islice(values[name], 4)]
        return f"{name} ({', '.join(some[:3] + ['...'] * (len(some) > 3))})"

    raise InputError(
        f"{path}: several attributes could be the class: {', '.join(map(shown, fitting))}; "
        "choose one with --class-field"
    )


def _of_rois(marks: list[Mark], field: str | None) -> list[Meaning]:
    groups = [int(mark.attributes["group"]) for mark in marks]
    # The ROI Manager adds -1, -2 to a name that is taken.
    names = [re.sub(r"(?<=.)(-\d{1,3})+$", "", mark.attributes["name"].strip()) for mark in marks]
    names = [OBJECT.name if _AUTOMATIC_NAME.fullmatch(name) else name for name in names]
    if field is None:
        bare = [re.sub(r"[\s_#.-]*\d+$", "", name) or OBJECT.name for name in names]
        if len(set(bare)) > 1 or len(set(names)) > _MOST_NUMBERED_CLASSES:
            names = bare
        if len(set(groups)) > 1 or (any(groups) and set(bare) == {OBJECT.name}):
            field = "group"
    if field == "group":
        return [Meaning(group or None, f"group {group}") for group in groups]
    return [_meaning(name) or OBJECT for name in names]


def numbered(meanings: Sequence[Meaning], known: Sequence[Meaning], path: Path) -> list[Meaning]:
    """Each with the value that its pixels get, which is negative if it is no class.

    A name that is `known` keeps its value there. Others keep their own, or get free ones in the
    order of the alphabet, with 0 for the background.
    """
    by_name = {_folded(entry): entry for entry in reversed(known)}
    by_value = {entry.value: entry for entry in reversed(known)}
    found: dict[str | int | None, Meaning] = {}

    def key(meaning: Meaning) -> str | int | None:
        return _folded(meaning) or meaning.value

    def settle(meaning: Meaning, value: int | None, listed: Meaning | None = None) -> None:
        is_taken = any(value == other.value and other.name for other in found.values())
        if value is not None and key(meaning) not in found and not (is_taken and meaning.name):
            colour = (listed and listed.colour) or meaning.colour
            name = BACKGROUND.name if is_background(meaning) else meaning.name
            found[key(meaning)] = Meaning(value, listed.name if listed else name, colour)

    distinct = sorted(dict.fromkeys(meanings), key=lambda m: (not is_background(m), _natural(m)))
    for meaning in distinct:
        listed = by_name.get(_folded(meaning)) if meaning.name else by_value.get(meaning.value)
        if not (meaning.is_class and (listed is None or listed.is_class)):
            found[key(meaning)] = Meaning(IGNORED, "")
        elif listed:
            settle(meaning, listed.value, listed)
    for meaning in distinct:
        settle(meaning, meaning.value)
    spoken_for = {entry.value for entry in known if not is_numbered(entry)}
    for meaning in distinct:
        settle(meaning, 0 if is_background(meaning) else None)
        if key(meaning) not in found:
            taken = spoken_for | {other.value for other in found.values()}
            free = next(value for value in itertools.count(1) if value not in taken)
            settle(meaning, free, by_name.get(_folded(meaning)))
        if len(found) > limits.MAX_CLASSES + 2:
            raise LimitError(f"{path}: has too many classes (the limit is {limits.MAX_CLASSES})")
    return [found[key(meaning)] for meaning in meanings]


def is_numbered(entry: Meaning) -> bool:
    """Whether its name is the one that a class gets for want of any."""
    return entry.name == f"class {entry.value}"


def _folded(meaning: Meaning) -> str:
    return BACKGROUND.name if is_background(meaning) else meaning.name.casefold()


def _natural(meaning: Meaning) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), _folded(meaning))


def check_shared_names(meanings: Sequence[Meaning], known: Sequence[Meaning], path: Path) -> None:
    """Names alone say nothing about the values of a label map that does not have them."""
    names = {_folded(m): m for m in meanings if m.value is None and m.is_class}
    names.pop(BACKGROUND.name, None)
    theirs = {_folded(entry) for entry in known}
    has_names = any(not is_numbered(entry) and entry.value for entry in known)
    if not names.keys() & theirs and len(names) > (0 if has_names else 1):
        some = ", ".join(meaning.name for meaning in list(names.values())[:4])
        raise InputError(
            f"{path}: the labels have no class named like its own ({some}); give their values "
            "in a --legend, or pass --match to pair them by overlap"
        )
