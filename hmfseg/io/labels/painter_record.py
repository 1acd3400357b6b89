"""What the painter records in its legend beside the classes, so that later commands agree."""

import csv
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hmfseg.io.images.stored import reading
from hmfseg.io.labels.legends import LEGEND_NAMES

HEADINGS = ["index", "name", "r", "g", "b"]
RECORD_HEADING = "painter"  # of an optional last column, whose first cell holds the record


@dataclass(frozen=True, slots=True)
class PainterRecord:
    """The painter's options, and the class values that it has given out."""

    removed: tuple[int, ...] = ()  # the values of removed classes, which no new class gets
    shapes: dict[str, int] = field(default_factory=dict)  # class values, by their names in shapes
    class_field: str | None = None
    rest: str | None = None
    legend: str | None = None  # the digest of the file that --legend named

    def as_cell(self) -> str:
        """Return the record as JSON, or an empty string if it says nothing."""
        said = {key: value for key, value in asdict(self).items() if value}
        return json.dumps(said, ensure_ascii=False) if said else ""


def read_record(folder: Path) -> PainterRecord | None:
    """Return the record in a folder's legend, or None if the painter did not write that legend."""
    path = folder / LEGEND_NAMES[0]
    if not path.is_file():
        return None
    with reading(str(path)), path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        headings = file.readline(100).strip().split(",")
        if headings == HEADINGS:
            return (
                PainterRecord() if file.readline(100).strip().endswith(",unlabelled,,,") else None
            )
        if headings != [*HEADINGS, RECORD_HEADING]:
            return None
        cells = (cell for row in csv.reader(file) for cell in row[len(HEADINGS) :] if cell)
        said = json.loads(next(cells, "{}"))
        return PainterRecord(
            tuple(map(int, said.get("removed", ()))),
            {name: int(value) for name, value in said.get("shapes", {}).items()},
            *(said.get(key) for key in ("class_field", "rest", "legend")),
        )
