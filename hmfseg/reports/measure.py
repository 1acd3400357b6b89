"""objects.csv, fractions.csv, and the report of `measure`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.batch.inputs import Failure
from hmfseg.batch.measure import FRACTIONS, OBJECTS, REPORT, Measured
from hmfseg.measuring.fractions import ClassSummary, common_unit, factor, summarise
from hmfseg.measuring.sizes import PIXELS
from hmfseg.reports.measure_page import summary_table, write_measure_page
from hmfseg.reports.text import counted, csv_line, printable, table, write_csv
from hmfseg.settings import MeasureSettings

_OBJECT_COLUMNS = (
    "image plane object value class pixels area area_unit diameter perimeter major_axis minor_axis "
    "length_unit orientation centroid_x centroid_y centroid_row centroid_column touches_border"
)
_SOLID_COLUMNS = (
    "volume volume_unit middle_axis centroid_z centroid_plane extent_x extent_y extent_z frame"
)
_FRACTION_COLUMNS = (
    "folder value class images mean_fraction fraction_low fraction_high objects whole_objects "
    "count density density_low density_high density_unit d10 d50 d90 length_unit"
)
_SIZES = "pixels area diameter perimeter major_axis minor_axis orientation x y row column"
_SOLID_SIZES = "volume middle_axis z depth extent_x extent_y extent_z"


class MeasureReport:
    """Writes the three files, and keeps their totals for the terminal."""

    def __init__(self, labels: Path, output: Path, settings: MeasureSettings) -> None:
        self.labels, self.output, self.settings = labels, output, settings
        self.unit = PIXELS
        self.summaries: list[ClassSummary] = []
        self.warnings: list[str] = []

    def write(self, folder: Path, maps: Sequence[Measured], failures: Sequence[Failure]) -> None:
        tallies = [one.tally for one in maps]
        self.unit = common_unit(tallies)
        self.summaries = list(summarise(tallies, self.unit))
        self.warnings = [
            f"{one.path}: has no size in {self.unit}, so it is left out of densities and diameters"
            if one.tally.pixels.any()
            else f"{one.path}: has no labelled pixel, so it is left out of the means"
            for one in maps
            if not (factor(one.tally.unit, self.unit) and one.tally.pixels.any())
        ]
        extra = _SOLID_COLUMNS.split() * any(tally.dimensions == 3 for tally in tallies)
        lines = (line for one in maps for line in _object_lines(one, len(extra)))
        write_csv(folder / OBJECTS, _OBJECT_COLUMNS.split() + extra, lines=lines)
        rows = ([_cell(value) for value in row.values()] for row in self._rows())
        write_csv(folder / FRACTIONS, _FRACTION_COLUMNS.split(), rows)
        remarks = [*self._remarks(maps), *self.warnings]
        write_measure_page(
            folder / REPORT, str(self.labels), self.summaries, self.unit, maps, remarks, failures
        )

    def _rows(self) -> Iterator[dict[str, Any]]:
        for one in self.summaries:
            cells = (
                *(one.folder, one.value, one.name, len(one.fractions)),
                *asdict(one.fraction).values(),
                *(one.objects, one.whole, one.count),
                *asdict(one.density).values(),
                f"1/{self.unit}{one.dimensions}",
                *map(one.diameter_at, (0.1, 0.5, 0.9)),
                self.unit,
            )
            yield dict(zip(_FRACTION_COLUMNS.split(), cells, strict=True))

    def _remarks(self, maps: Sequence[Measured]) -> Iterator[str]:
        volumes = [one for one in maps if one.tally.dimensions == 3]
        if self.unit == PIXELS and len(volumes) < len(maps):
            yield "No pixel size is known, so lengths are in pixels; --pixel-size gives one."
        if volumes:
            yield f"Measured in 3D: {counted(len(volumes), 'Z stack')}; see --by-plane."
        flat = (one.header for one in maps if one.tally.dimensions == 2)
        unnamed = sum(len(header.volume_of(0, assumed=True)) > 1 for header in flat)
        if unnamed and not self.settings.by_plane:
            yield (
                f"Measured plane by plane, for want of a Z axis: {counted(unnamed, 'stack')}. "
                "For 3D objects, give the step between planes, as in --pixel-size 0.5,0.5,2um."
            )
        if unscaled := sum(one.tally.unit == PIXELS for one in volumes):
            yield (
                f"No step between planes is known for {counted(unscaled, 'stack')}, so lengths "
                "are in voxels, as if those were cubes; give it as in --pixel-size 0.5,0.5,2um."
            )
        gaps = (row for one in maps for row in one.tally.classes.reading if not row.is_class)
        if unlabelled := dict.fromkeys(row.value for row in gaps if row.value[-1].isdigit()):
            yield f"Unlabelled, and not measured: {', '.join(unlabelled)}; see --unlabelled."
        if with_ids := sum(one.has_ids for one in maps):
            yield f"Read as instance ids, a number for each object: {counted(with_ids, 'map')}."
        if self.settings.split and with_ids < len(maps):
            whole = ", ".join(dict.fromkeys(filter(None, (one.left_whole for one in maps))))
            yield "Touching objects were split" + (
                f", in every class but {whole}." if whole else "."
            )
        if self.settings.min_size > 1:
            yield (
                f"Objects under {self.settings.min_size:,} {'voxels' if volumes else 'pixels'} "
                "are not counted, but remain in the fractions."
            )

    def data(self, maps: Sequence[Measured], failures: Sequence[Failure]) -> dict[str, Any]:
        files = {"objects": OBJECTS, "fractions": FRACTIONS, "report": REPORT}
        return {
            "images": [
                {"path": one.path, "objects": int(one.tally.objects.sum()), "vectors": one.vectors}
                for one in maps
            ],
            "failed": [asdict(failure) for failure in failures],
            "classes": list(self._rows()),
            **{key: self.output / name if maps else None for key, name in files.items()},
        }

    def text(self, maps: Sequence[Measured], failures: Sequence[Failure]) -> str:
        objects = counted(int(sum(one.tally.objects.sum() for one in maps)), "object")
        line = f"Measured {objects} in {counted(len(maps), 'map')} into {printable(self.output)}"
        line += f"; {len(failures):,} failed" if failures else ""
        if not maps:
            return line
        header, rows = summary_table(self.summaries, self.unit)
        totals = table(header, rows, "<" * (header.index("class") + 1))
        ending = [*map(printable, self._remarks(maps)), line]
        return "\n".join([totals, "", *ending, f"Plots: {printable(self.output / REPORT)}"])


def _cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else f"{value:.9g}"


def _object_lines(measured: Measured, solid_columns: int) -> Iterator[str]:
    """A map may have millions of objects, so each row is one use of a template."""

    def text(*cells: object) -> str:
        return csv_line(cells).replace("%", "%%")

    def amount(unit: str | None) -> str:
        return f"%.10g,{text(unit)}" if unit else "%.0s,"

    classes, unit, number = measured.tally.classes, measured.tally.unit, 0
    is_solid = measured.tally.dimensions == 3
    perimeter, ending = "%.8g", "," * solid_columns
    if is_solid:
        volume = amount(None if unit == PIXELS else f"{unit}3")
        perimeter, ending = "%.0s", f",{volume},%.8g,%.12g,%.10g,%.8g,%.8g,%.8g,%d"
    templates = [
        f"{text(measured.tally.image.as_posix())},%d,%d,{text(value, name)},%d,"
        f"{amount(measured.header.area_unit)},%.8g,{perimeter},%.8g,%.8g,{text(unit)},"
        f"%.6g,%.12g,%.12g,%.10g,%.10g,%s{ending}\r\n"
        for value, name in zip(classes.values, classes.names, strict=True)
    ]
    for frame, sizes in measured.objects():
        columns = [sizes["plane"] + 1, number + 1 + np.arange(len(sizes))]
        columns += [sizes[name] for name in _SIZES.split()]
        columns.append(np.where(sizes["touches_border"], "true", "false"))
        if is_solid:
            columns += [sizes[name] for name in _SOLID_SIZES.split()]
            columns.append(np.full(len(sizes), frame + 1))
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for index, row in zip(sizes["index"].tolist(), rows, strict=True):
            yield templates[index] % row
        number += len(sizes)
