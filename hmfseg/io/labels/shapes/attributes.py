"""Finding the class of each shape among its attributes."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hmfseg import limits
from hmfseg.errors import InputError
from hmfseg.io.labels.codes import IGNORED
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import Annotation
from hmfseg.io.labels.shapes.class_values import OBJECT, clean_name, name_key
from hmfseg.settings import MaskSettings

_ID_FIELD = re.compile(r"(ogc_|object|unique)?f?id|uuid|geom", re.IGNORECASE)
_CLASS_FIELD = re.compile(r"class|label|type|cover|categ", re.IGNORECASE)

Column = list[LegendEntry | None]  # one attribute, read as a class for each feature


def classify_by_attribute(
    annotations: Sequence[Annotation], settings: MaskSettings, path: Path
) -> Column:
    """Return each annotation's class, from `--class-field` or the one attribute that can be it."""
    # The parts of a multipolygon share one mapping, and count as one feature.
    features = {id(one.attributes): one.attributes for one in annotations}
    table = _table(list(features.values()))
    columns = {}
    for name, cells in table.items():
        try:
            columns[name] = list(map(cell_label, cells))
        except ValueError:
            continue
    field = settings.class_field or _only_field(list(table), columns, settings, path)
    if field and not (settings.class_field or _CLASS_FIELD.search(field)):
        _refuse_unreadable_class(table, columns, field, path)
    if field is None:
        return [OBJECT] * len(annotations)
    column = _with_codes(read_column(list(features.values()), field, path), columns)
    by_feature = dict(zip(features, column, strict=True))
    return [by_feature[id(one.attributes)] for one in annotations]


def read_column(features: Sequence[Mapping[str, Any]], field: str, path: Path) -> Column:
    """Read one attribute as the class of each feature."""
    table = _table(features)
    try:
        return list(map(cell_label, table[find_field(field, list(table), path)]))
    except ValueError as error:
        raise InputError(f"{path}: {field} cannot be the class, since {error}") from error


def find_field(field: str, names: Sequence[str], path: Path) -> str:
    """Return the one of `names` that `field` means, in whatever letter case."""
    alike = [name for name in names if name.casefold() == field.casefold()]
    if not alike:
        raise InputError(f"{path}: has no attribute {field!r}; it has {', '.join(names) or 'none'}")
    return field if field in alike else alike[0]


def cell_label(cell: object) -> LegendEntry | None:
    """Read a cell as a class. Return None if it is empty; raise ValueError if it is no class."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, str):
        text = clean_name(cell)
        if not re.fullmatch(r"-?\d{1,9}", text):
            return LegendEntry(None, text) if text else None
        cell = int(text)
    if not isinstance(cell, int | float) or cell % 1 or cell >= 2**31:
        raise ValueError(
            f"it holds {str(cell)[:40]}, which is neither a name nor a small whole number"
        )
    return LegendEntry(int(cell) if cell >= 0 else IGNORED, "")


def _table(features: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Return the cells of each attribute. One that files spell in different cases is one."""
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for feature in features for name in feature):
        spellings.setdefault(name.casefold(), []).append(name)
    table = {}
    for names in spellings.values():
        if len(names) > 1 and all(len(one.keys() & names) < 2 for one in features):
            table[names[0]] = [next((f[n] for n in names if n in f), None) for f in features]
        else:
            table |= {name: [one.get(name) for one in features] for name in names}
    return table


def _keys(column: Column) -> list[str | int | None]:
    """Return what tells each cell's class from the others."""
    return [(name_key(one) or one.value) if one else None for one in column]


def _count(column: Column) -> int:
    return len(set(_keys(column)) - {None})


def _is_unique(column: Column) -> bool:
    """Tell whether no two features have the same class."""
    return _count(column) == len(column) - column.count(None)


def _codings(names: Column, columns: Mapping[str, Column]) -> list[str]:
    """List the attributes that give a number to each class in a column of names."""
    named = [row for row, one in enumerate(names) if one]
    # With one shape for each class, any serial number would fit.
    if _is_unique(names) or not all(one.name for one in names if one):
        return []
    keys, classes, found = _keys(names), _count(names), []
    for field, column in columns.items():
        codes = [(column[row] or OBJECT).value for row in named]
        if all(code is not None and 0 <= code < 2**16 for code in codes):
            pairs = {(keys[row], code) for row, code in zip(named, codes, strict=True)}
            found += [field] if len(pairs) == classes == len(set(codes)) else []
    return found


def _with_codes(names: Column, columns: Mapping[str, Column]) -> Column:
    """Give names their values from the one attribute, if any, that numbers the same classes."""
    codings = _codings(names, columns)
    if len(codings) != 1:
        return names
    pairs = zip(names, columns[codings[0]], strict=True)
    return [name and code and replace(name, value=code.value) for name, code in pairs]


def _only_field(
    names: list[str], columns: Mapping[str, Column], settings: MaskSettings, path: Path
) -> str | None:
    """Return the one attribute that can be the class, or None if there are only identifiers."""
    titled = set(filter(_CLASS_FIELD.search, names))
    identifiers = set(filter(_ID_FIELD.fullmatch, names)) - titled
    if settings.objects:  # what differs for every object describes it, unless it is called a class
        names = [name for name in columns if name in titled or not _is_unique(columns[name])]
        columns = {name: columns[name] for name in names}
        identifiers = set(names) - titled
    usable = [
        name
        for name, column in columns.items()
        if 0 < _count(column) <= limits.MAX_CLASSES
        and not (name in identifiers and _is_unique(column))
    ]
    varying = [name for name in usable if _count(columns[name]) > 1]
    if titled & set(varying):
        # Beside an attribute that is called the class, what differs for every shape describes it.
        fitting = [name for name in varying if name in titled or not _is_unique(columns[name])]
    else:
        # A single class is enough if it is called the class, or if the rest is background.
        single = titled | {
            name
            for name in usable
            if settings.rest == "background" and any(one and one.name for one in columns[name])
        }
        fitting = [name for name in usable if name in varying or name in single]
    fitting = fitting or usable
    for name in fitting:
        # Names and the numbers that go with them are one set of classes.
        codings = _codings(columns[name], columns)
        rivals = set(fitting) - {name}
        if not rivals or (
            rivals == set(codings[:1]) == set(codings)
            and columns[name].count(None) == columns[codings[0]].count(None)
        ):
            return name
    if fitting:
        listed = ", ".join(f"{name} ({_examples(columns[name])})" for name in fitting)
        raise InputError(
            f"{path}: several attributes could be the class: {listed}; "
            "choose one with --class-field"
        )
    if others := [name for name in names if name not in identifiers]:
        raise InputError(
            f"{path}: none of its attributes can be the class: {', '.join(others)}; "
            f"a class is a name or a whole number, and there are at most {limits.MAX_CLASSES}"
        )
    return None


def _refuse_unreadable_class(
    table: Mapping[str, list[Any]], columns: Mapping[str, Column], field: str, path: Path
) -> None:
    """Stop if `field` is left only because the attribute that is called the class is unusable."""
    for name in filter(_CLASS_FIELD.search, table):
        if name not in columns or not 0 < _count(columns[name]) <= limits.MAX_CLASSES:
            raise InputError(
                f"{path}: {name} cannot be the class, which is a name or a whole number, of at "
                f"most {limits.MAX_CLASSES} kinds; pass --class-field {field} if that holds it"
            )


def _examples(column: Column) -> str:
    distinct = dict.fromkeys(filter(None, column))
    some = [one.name or str(one.value) for one in itertools.islice(distinct, 4)]
    return ", ".join(some[:3] + ["..."] * (len(some) > 3))
