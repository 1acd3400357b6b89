"""The tables of objects and of fractions, as the columns that users see."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import numpy as np

from hmfseg.io.images.header import Header
from hmfseg.measuring.fractions import UNKNOWN, ClassSummary, Tally
from hmfseg.measuring.frames import PIXELS
from hmfseg.measuring.regions import Table

_FRACTIONS = (
    *("folder", "value", "class", "images", "mean_fraction", "fraction_low", "fraction_high"),
    *("objects", "whole_objects", "count", "density", "density_low", "density_high"),
    *("density_unit", "d10", "d50", "d90", "length_unit", "frame"),
)


def shared_cells(tally: Tally, header: Header) -> list[dict[str, Any]]:
    """Return, for each class, the cells of `objects.csv` that its objects in a frame share."""
    has_volume = tally.dimensions == 3 and tally.unit != PIXELS
    cells = {
        "image": tally.image.as_posix(),
        "frame": tally.frame,
        "length_unit": tally.unit,
        "area_unit": header.area_unit or "",
        "volume_unit": f"{tally.unit}3" if has_volume else "",
    }
    classes = zip(tally.classes.values, tally.classes.names, strict=True)
    return [cells | {"value": value, "class": name} for value, name in classes]


def object_table(batches: Sequence[tuple[Tally, Header, Table]], names: Sequence[str]) -> Table:
    """Join batches of objects into the columns of `objects.csv`, with NaN for a blank number."""
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for tally, header, table in batches:
        cells, index = shared_cells(tally, header), table["index"]
        for name, parts in columns.items():
            if name in cells[0]:
                kind = object if isinstance(cells[0][name], str) else None
                parts.append(np.array([own[name] for own in cells], kind)[index])
            else:
                parts.append(table[name] if name in table else np.full(len(index), np.nan))
    return {name: np.concatenate(parts or [[]]) for name, parts in columns.items()}


def fraction_table(summaries: Sequence[ClassSummary], unit: str) -> Table:
    """Return the columns of `fractions.csv`, with NaN for a blank number."""
    means = dict.fromkeys(name for one in summaries for name in one.means)
    names = [*_FRACTIONS, *(name + end for name in means for end in ("", "_low", "_high"))]
    rows = [
        (
            *(one.folder, one.value, one.name, len(one.fractions), *astuple(one.fraction)),
            *(one.objects, one.whole, one.count, *astuple(one.density)),
            f"1/{unit}{one.dimensions}",
            *map(one.diameter_at, (0.1, 0.5, 0.9)),
            *(unit, one.frame),
            *(number for name in means for number in astuple(one.means.get(name, UNKNOWN))),
        )
        for one in summaries
    ]
    columns = {name: np.array([row[place] for row in rows]) for place, name in enumerate(names)}
    return {name: c.astype(object) if c.dtype.kind == "U" else c for name, c in columns.items()}


def table_rows(table: Table) -> list[dict[str, Any]]:
    """Return a table as a dictionary for each row."""
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    return [dict(zip(table, row, strict=True)) for row in rows]
