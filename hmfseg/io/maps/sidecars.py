"""The files that GIS programs keep beside a map, and would go on showing once it is replaced."""

import os
from pathlib import Path

# Overviews, statistics, gaps and attribute tables. They follow the map's whole name.
_AFTER_NAME = ".aux.xml .ovr .ovr.aux.xml .msk .msk.ovr .aux .vat.dbf .vat.cpg"
# Older overviews, and georeferencing. An image with the map's stem could own these too.
_AFTER_STEM = {".tif": ".aux .rrd .tfw .tifw", ".png": ".aux .rrd .pgw .pngw"}


def aux_xml(path: Path) -> Path:
    """Return the path of the file in which GDAL keeps what an image itself cannot hold."""
    return Path(f"{path}.aux.xml")


def remove_sidecars(path: Path, by_stem: bool) -> None:
    """Delete a map's sidecar files, and with `by_stem` also those named after its stem."""
    places = [
        (str(path), _AFTER_NAME),
        (str(path.with_suffix("")), _AFTER_STEM.get(path.suffix, "")),
    ]
    for start, endings in places[: 1 + by_stem]:
        for ending in f"{endings} {endings.upper()}".split():
            if os.path.isfile(start + ending):  # noqa: PTH113  # False for a name that is too long
                Path(start + ending).unlink()
