"""Points in a CSV file, as spreadsheets and GIS programs save them."""

import codecs
import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hmfseg import limits
from hmfseg.arrays import Floats
from hmfseg.errors import InputError
from hmfseg.io.images.stored import check_limit, reading
from hmfseg.io.labels.shapes.annotations import Annotation
from hmfseg.io.labels.shapes.class_values import clean_name

SUFFIXES = ".csv", ".tsv"
_MOST_TITLE_ROWS = 20  # above the header
_DEGREES = "lo?ng?|longitude", "lat|latitude"
_PLAIN = "x|east|easting", "y|north|northing"
# Words and units that may stand round the name of a coordinate, as in POINT_X or "Latitude (deg)".
_AROUND = r"point|coord(inate)?s?|decimal|deg(rees)?|dd|gps|utm|wgs|84|m|px"
_EMPTY = frozenset(["", "NA", "#N/A", "NaN", "nan", "NULL"])  # as R, Excel and databases write it
_WKT_POINT = re.compile(r"point\s*z?\s*\(\s*(\S+)\s+([^\s)]+).*\)", re.IGNORECASE)

Row = tuple[int, list[str]]  # the number of its last line, and its cells


@dataclass(frozen=True, slots=True, eq=False)
class PointTable:
    """The rows of a file as points, whose other cells are their attributes."""

    points: list[Annotation]
    are_degrees: bool  # the header calls them longitude and latitude
    is_guessed: bool  # it is not Unicode, and was read in the code page of Western Europe


def read_point_table(path: Path) -> PointTable:
    """Read a table whose header names two coordinates, or a column of WKT points."""
    with reading(str(path)):
        check_limit(str(path), path.stat().st_size, limits.MAX_TABLE_BYTES, "bytes")
        data = path.read_bytes()
    try:
        return _points(*_decoded(data))
    except csv.Error as error:
        raise InputError(f"{path}: has a stray quote or line break ({error})") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def _decoded(data: bytes) -> tuple[str, bool]:
    """Return a file's text, and whether its encoding is a guess. Excel's plain CSV names none."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig"), False
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace"), True


def _points(text: str, is_guessed: bool) -> PointTable:
    delimiter, header, rows = _split(text)
    columns, are_degrees = _coordinate_columns(header)
    cells = []
    for line, row in rows:
        if any(row[len(header) :]):
            raise ValueError(
                f"line {line} has more cells than the header; a number or a name with "
                f"{delimiter!r} in it needs quotes"
            )
        row.extend([""] * (len(header) - len(row)))
        pair = [row[column] for column in columns]
        if len(pair) == 1:
            pair = list(found.groups()) if (found := _WKT_POINT.fullmatch(pair[0])) else pair * 2
        cells.append((line, pair))
    places = _numbers(cells, delimiter, are_degrees)
    others = {column: name for column, name in enumerate(header) if name and column not in columns}
    if repeated := [name for name in others.values() if header.count(name) > 1]:
        raise ValueError(f"has two columns named {repeated[0]}")
    points = [
        Annotation("points", [place[None]], None, {n: _value(row[c]) for c, n in others.items()})
        for place, (_, row) in zip(places, rows, strict=True)
    ]
    return PointTable(points, are_degrees, is_guessed)


def _split(text: str) -> tuple[str, list[str], list[Row]]:
    """Find the header, and the delimiter that parts it. Return the rows that are not blank too."""
    lines = list(io.StringIO(text, newline=""))
    for start, line in enumerate(lines[:_MOST_TITLE_ROWS]):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = list(map(clean_name, header))
            if len(header) > 1 and _coordinate_columns(header)[0]:
                reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
                rows = [(start + 1 + reader.line_num, list(map(clean_name, row))) for row in reader]
                return delimiter, header, [row for row in rows if any(row[1]) and row[1] != header]
    raise ValueError(
        "has no header that names the points' coordinates: longitude and latitude, x and y, "
        "or easting and northing"
    )


def _coordinate_columns(header: Sequence[str]) -> tuple[list[int], bool]:
    """Return the columns of x and y, or that of WKT, or none; and whether they hold degrees."""
    names = [re.sub(r"[(\[].*|[\W_]", "", name).lower() for name in header]
    for patterns in _DEGREES, _PLAIN, ("wkt|geometry|geom",):
        found = [
            [
                i
                for i, name in enumerate(names)
                if re.fullmatch(f"({_AROUND})*({p})({_AROUND})*", name)
            ]
            for p in patterns
        ]
        if all(found):
            if rivals := max(found, key=len)[1:]:
                both = f"{header[max(found, key=len)[0]]} and {header[rivals[0]]}"
                raise ValueError(f"both {both} could be a coordinate; rename one")
            return [own[0] for own in found], patterns is _DEGREES
    return [], False


def _numbers(cells: Sequence[tuple[int, list[str]]], delimiter: str, are_degrees: bool) -> Floats:
    """Read the coordinates, whose decimal mark is the one that the file proves."""
    texts = [
        (line, re.sub(r"[\s'\u2019°]", "", cell).replace("\u2212", "-"), cell)
        for line, pair in cells
        for cell in pair
    ]

    def read(decimal: str, group: str) -> Floats:
        grouped = "" if are_degrees else rf"|[1-9]\d{{0,2}}([{group}]\d{{3}})+"
        number = re.compile(rf"[-+]?(?=.*\d)(\d*{grouped})([{decimal}]\d*)?([eE][-+]?\d\d?)?")
        found = (
            float(text.replace(group, "").replace(decimal, "."))
            if number.fullmatch(text)
            else math.nan
            for _, text, _ in texts
        )
        return np.fromiter(found, float)

    by_point, by_comma = read(".", ","), read(",", ".")
    numbers = min(by_point, by_comma, key=lambda found: np.isnan(found).sum())
    for index in np.flatnonzero(np.isnan(numbers))[:1]:
        line, _, cell = texts[index]
        wanted = "a number of degrees, such as -86.9951" if are_degrees else "a number"
        raise ValueError(f"line {line} has the coordinate {cell!r}, which is not {wanted}")
    # Between commas, a point is decimal. Otherwise 512.345 may be a half or half a million.
    for index in np.flatnonzero((by_point != by_comma) & ~np.isnan(by_comma).any())[:1]:
        line, text, cell = texts[index]
        if numbers is by_point and (delimiter != "," or "," in text):
            raise ValueError(
                f"line {line} has the coordinate {cell!r}, whose mark may be decimal or part "
                "thousands; save the numbers with no thousands' mark, and with 2 or 4 decimals"
            )
    numbers = numbers.reshape(-1, 2)
    for index in np.flatnonzero(are_degrees & (np.abs(numbers) > (360, 90)).any(axis=1))[:1]:
        line, (longitude, latitude) = cells[index]
        raise ValueError(
            f"line {line} has the longitude {longitude} and the latitude {latitude}, which are no "
            "place; if they are not degrees, call the columns x and y"
        )
    return numbers


def _value(cell: str) -> str | float | None:
    """Read an attribute. A column of whole numbers may have been saved as 3.0 or 3,0."""
    if cell in _EMPTY:
        return None
    if re.fullmatch(r"-?\d+[.,]\d*", cell):
        return float(cell.replace(",", "."))
    return re.sub(r"^'(?=[-=+@])", "", cell)  # that quote keeps it from being run as a formula
