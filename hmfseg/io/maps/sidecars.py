"""The files that GIS programs keep beside a map, and would go on showing once it is replaced."""

import os
from pathlib import Path

from hmfseg.io.format_table import format_by_suffix

# Overviews, statistics, gaps and attribute tables. They follow the map's whole name.
_AFTER_NAME = ".aux.xml .ovr .ovr.aux.xml .msk .msk.ovr .aux .vat.dbf .vat.cpg"


def aux_xml(path: Path) -> Path:
    """Return the path of the file in which GDAL keeps what an image itself cannot hold."""
    return Path(f"{path}.aux.xml")


def remove_sidecars(path: Path, by_stem: bool) -> None:
    """Delete a map's sidecar files, and with `by_stem` also those named after its stem.

    An image with the map's stem could own the latter.
    """
    places = [(str(path), _AFTER_NAME)]
    if by_stem and (row := format_by_suffix(path)):
        places.append((str(path.with_suffix("")), " ".join(row.sidecars)))
    for start, endings in places:
        for ending in f"{endings} {endings.upper()}".split():
            if os.path.isfile(start + ending):  # noqa: PTH113  # False for a name that is too long
                Path(start + ending).unlink()
