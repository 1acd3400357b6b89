"""GeoPackages and Shapefiles, through pyogrio."""

import warnings
import zipfile
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.extras import require
from hmfseg.io.labels.shapes.geojson import marks_of
from hmfseg.io.labels.shapes.marks import GIS, Drawing

# GDAL goes by a file's content, and some formats that it reads name addresses for it to fetch.
_STARTS = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}


def read_gis(path: Path) -> list[Drawing]:
    require("formats", f"{path}: reading it", "pyogrio", "shapely")
    with path.open("rb") as file:
        _check_start(path, path.suffix, file.read(16))
    for ending in (".shx", ".dbf") if path.suffix.lower() == ".shp" else ():
        if not any(path.with_suffix(spelt).exists() for spelt in (ending, ending.upper())):
            raise InputError(
                f"{path}: its {ending} file is missing; keep a Shapefile's files together"
            )
    return _layers(path, str(path.absolute()))


def read_zipped_shapefiles(path: Path, members: list[str]) -> list[Drawing]:
    require("formats", f"{path}: reading it", "pyogrio", "shapely")
    with zipfile.ZipFile(path) as archive:
        for member in members:
            with archive.open(member) as file:
                _check_start(path, ".shp", file.read(16))
    return [one for name in members for one in _layers(path, f"/vsizip/{path.absolute()}/{name}")]


def _check_start(path: Path, suffix: str, start: bytes) -> None:
    if not start.startswith(_STARTS[suffix.lower()]):
        raise InputError(f"{path}: is damaged, or is not a {suffix.lower()} file")


def _layers(path: Path, address: str) -> list[Drawing]:
    import pyogrio
    import shapely

    drawings = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of heights, measures and the winding of rings
        for layer, kind in pyogrio.list_layers(address):
            if kind is None:  # a table, such as the styles of QGIS
                continue
            about, _, shapes, columns = pyogrio.raw.read(address, layer=layer, force_2d=True)
            cells = dict(zip(about["fields"], (column.tolist() for column in columns), strict=True))
            marks = [
                mark
                for row, shape in enumerate(shapely.from_wkb(shapes))
                if shape is not None
                for mark in marks_of(
                    shape.__geo_interface__, attributes={k: own[row] for k, own in cells.items()}
                )
            ]
            crs = about["crs"]
            is_unknown = not crs or "undefined" in crs[:60].lower()
            drawings.append(Drawing(path, GIS, marks, crs=None if is_unknown else crs))
    return drawings
