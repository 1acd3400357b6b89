"""GeoPackages and Shapefiles, through pyogrio."""

import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.extras import require
from hmfseg.io.labels.shapes.annotations import Layer
from hmfseg.io.labels.shapes.geojson import GIS, from_geometry

# GDAL goes by a file's content, and some formats that it reads name addresses for it to fetch.
_STARTS = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}


def read_gis(path: Path, members: Sequence[str] = ()) -> list[Layer]:
    """Read every layer of a file, or of the Shapefiles that are `members` of a zip archive."""
    require("formats", f"{path}: reading it", "pyogrio", "shapely")
    if members:
        return _read_zipped(path, members)
    with path.open("rb") as file:
        _check_start(path, path.suffix, file.read(16))
    for ending in (".shx", ".dbf") if path.suffix.lower() == ".shp" else ():
        if not any(path.with_suffix(spelt).exists() for spelt in (ending, ending.upper())):
            raise InputError(
                f"{path}: its {ending} file is missing; keep a Shapefile's files together"
            )
    address = str(path.absolute())
    # pyogrio parses a path as a URL, in which these have meanings, but passes a /vsi path on.
    return _layers(path, f"/vsisubfile/0,{address}" if set(address) & set("!;?") else address)


def _read_zipped(path: Path, members: Sequence[str]) -> list[Layer]:
    with zipfile.ZipFile(path) as archive:
        for member in members:
            with archive.open(member) as file:
                _check_start(path, ".shp", file.read(16))
    return [one for name in members for one in _layers(path, f"/vsizip/{path.absolute()}/{name}")]


def _check_start(path: Path, suffix: str, start: bytes) -> None:
    if not start.startswith(_STARTS[suffix.lower()]):
        raise InputError(f"{path}: is damaged, or is not a {suffix.lower()} file")


def _layers(path: Path, address: str) -> list[Layer]:
    import pyogrio
    import shapely

    layers = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of heights, measures and the winding of rings
        for layer, kind in pyogrio.list_layers(address):
            if kind is None:  # a table, such as the styles of QGIS
                continue
            about, _, shapes, columns = pyogrio.raw.read(address, layer=layer, force_2d=True)
            cells = dict(zip(about["fields"], (column.tolist() for column in columns), strict=True))
            annotations = [
                annotation
                for row, shape in enumerate(shapely.from_wkb(shapes))
                if shape is not None
                for annotation in from_geometry(
                    shape.__geo_interface__, attributes={k: own[row] for k, own in cells.items()}
                )
            ]
            crs = about["crs"]
            is_unknown = not crs or "undefined" in crs[:60].lower()
            layers.append(Layer(path, GIS, annotations, crs=None if is_unknown else crs))
    return layers
