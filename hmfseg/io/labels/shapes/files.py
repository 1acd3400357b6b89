"""Recognising the files that hold shapes, and reading each with its own reader."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from hmfseg import limits
from hmfseg.errors import InputError
from hmfseg.io.folders import SHAPE_ENDINGS
from hmfseg.io.images.stored import check_limit, reading
from hmfseg.io.labels.shapes import coco, geojson, gis, ilastik, imagej, labelme
from hmfseg.io.labels.shapes.marks import Drawing

_JSON_SIGNS = (
    rb'"(shapes|annotations|categories|licenses|Feature|FeatureCollection)"|"images"\s*:\s*\['
)


def holds_shapes(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".json":
        with path.open("rb") as file:
            return bool(re.search(_JSON_SIGNS, file.read(2**20)))
    if suffix == ".zip":
        return zipfile.is_zipfile(path) and bool(_members(path, ".roi") or _members(path, ".shp"))
    return suffix in SHAPE_ENDINGS


def _members(path: Path, suffix: str) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return [name for name in names if name.lower().endswith(suffix) and "__MACOSX" not in name]


def read_shapes(path: Path) -> list[Drawing]:
    suffix = path.suffix.lower()
    with reading(str(path)):
        if not path.stat().st_size:
            raise InputError(f"{path}: is empty")
        try:
            if suffix in (".gpkg", ".shp"):
                return gis.read_gis(path)
            if suffix == ".ilp":
                return ilastik.read_ilastik(path)
            if suffix == ".roi":
                return imagej.read_rois(path)
            if suffix == ".zip":
                return _read_zip(path)
            check_limit(str(path), path.stat().st_size, limits.MAX_JSON_BYTES, "bytes")
            return _read_json(path, json.loads(path.read_bytes()))
        except KeyError as error:
            raise ValueError(f"it lacks {error}") from error


def _read_zip(path: Path) -> list[Drawing]:
    if members := _members(path, ".roi"):
        return imagej.read_rois(path, members)
    if members := _members(path, ".shp"):
        return gis.read_zipped_shapefiles(path, members)
    raise InputError(f"{path}: holds neither ImageJ ROIs nor a Shapefile; unpack it")


def _read_json(path: Path, content: Any) -> list[Drawing]:
    first = content[0] if isinstance(content, list) and content else content
    keys = first.keys() if isinstance(first, dict) else set()
    if content == [] or keys & {"features", "geometry", "coordinates", "geometries"}:
        return geojson.read_geojson(path, content)
    if first is content and "shapes" in keys:
        return labelme.read_labelme(path, content)
    if first is content and keys & {"images", "annotations"}:
        return coco.read_coco(path, content)
    raise InputError(f"{path}: is neither GeoJSON, LabelMe nor COCO")
