"""The file of points that `sample` writes, and its report.

The file does not say what the map has at a point. So whoever labels it is not led by the map, and
no program can take the map's class for the truth.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.batch.overlaps import is_on_ground
from hmfseg.batch.sample import DrawnPoints
from hmfseg.errors import InputError, UsageError
from hmfseg.extras import require
from hmfseg.io.atomic import replacing
from hmfseg.io.geopackage import open_layer
from hmfseg.io.labels.shapes.points import CLASS, DEGREES, IMAGE, PLANE, SAMPLE_ID
from hmfseg.measuring.regions import Table
from hmfseg.reports.text import counted, printable, table, write_csv

_DEGREE_DIGITS = 9  # a tenth of a millimetre


def point_columns(drawn: DrawnPoints) -> Table:
    """Return the points as a table, in longitude and latitude if the maps have a system."""
    is_placed = is_on_ground(drawn.sources[0].header)
    places = drawn.places(DEGREES).round(_DEGREE_DIGITS)
    if np.isnan(places).any():
        name = drawn.sources[0].mask.name
        raise InputError(f"{name}: its points have no longitude and latitude; write a .gpkg file")
    names = ("longitude", "latitude") if is_placed else ("x", "y")
    return _attributes(drawn) | dict(zip(names, places.T, strict=True))


def _attributes(drawn: DrawnPoints) -> Table:
    pixels, header = drawn.pixels, drawn.sources[0].header
    columns = {SAMPLE_ID: np.arange(1, len(pixels) + 1), CLASS: np.full(len(pixels), None)}
    if not is_on_ground(header):
        names = np.array([source.image.as_posix() for source in drawn.sources], object)
        columns[IMAGE] = names[pixels["map"]]
    if header.planes > 1:
        columns[PLANE] = pixels["plane"] + 1
    return columns


def _rows(columns: Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.tolist() for column in columns.values()), strict=True))


def _write_table(path: Path, drawn: DrawnPoints) -> None:
    columns = point_columns(drawn)
    write_csv(path, list(columns), _rows(columns))


def _write_geojson(path: Path, drawn: DrawnPoints) -> None:
    columns = point_columns(drawn)
    features = (
        {
            "type": "Feature",
            "properties": dict(zip(list(columns)[:-2], cells, strict=True)),
            "geometry": {"type": "Point", "coordinates": [x, y]},
        }
        for *cells, x, y in _rows(columns)
    )
    lines = ",\n".join(map(json.dumps, features))
    path.write_text(f'{{"type": "FeatureCollection", "features": [\n{lines}\n]}}\n', "ascii")


def _write_geopackage(path: Path, drawn: DrawnPoints) -> None:
    import shapely

    grid = drawn.sources[0].header.grid
    # A GIS shows an image that has no place below the axis.
    places = drawn.places(grid.crs) if grid and grid.transform else drawn.places(None) * (1, -1)
    with open_layer(path, "points", "Point", grid) as add:
        add(shapely.to_wkb(shapely.points(places)), _attributes(drawn))


_WRITERS = {".gpkg": _write_geopackage, ".geojson": _write_geojson, ".csv": _write_table}


def check_format(path: Path) -> None:
    """Raise, before any work, unless points can be written in the format that a path names."""
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"{path}: a file of points ends in one of {', '.join(_WRITERS)}")
    if path.suffix.lower() == ".gpkg":
        require("formats", f"{path}: writing it", "pyogrio", "shapely")


def write_points(path: Path, drawn: DrawnPoints) -> None:
    """Write the points, in the format that the path's ending names."""
    with replacing(path) as temporary:
        _WRITERS[path.suffix.lower()](temporary, drawn)


def class_rows(drawn: DrawnPoints) -> list[dict[str, Any]]:
    """Return each class's `value`, `class`, `pixels` and `points`."""
    classes = drawn.classes
    columns = (
        classes.values,
        classes.names,
        drawn.class_pixels.tolist(),
        drawn.class_points.tolist(),
    )
    keys = "value", "class", "pixels", "points"
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def sample_report(drawn: DrawnPoints, output: Path, per_class: int) -> str:
    """Return the report for the terminal."""
    rows = class_rows(drawn)
    cells = [
        (row["value"], row["class"], f"{row['pixels']:,}", f"{row['points']:,}") for row in rows
    ]
    lines = [table(list(rows[0]), cells, "><"), ""]
    if few := [row["class"] for row in rows if 0 < row["points"] < per_class]:
        lines.append(printable(f"Under {per_class:,} pixels, so all were taken: {', '.join(few)}."))
    points, maps = counted(len(drawn.pixels), "point"), counted(len(drawn.sources), "map")
    return "\n".join(
        [
            *lines,
            f"Drew {points} from {maps} into {printable(output)}",
            f"Put each point's true class in `{CLASS}`, and give the file to evaluate.",
        ]
    )
