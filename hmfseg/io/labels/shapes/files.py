"""Finding the files that hold shapes, and reading each with its own reader."""

import json
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmfseg import limits
from hmfseg.errors import InputError
from hmfseg.io.folders import SHAPE_ENDINGS, Found, is_image, walk
from hmfseg.io.images.opening import open_stored
from hmfseg.io.images.stored import check_limit, reading
from hmfseg.io.labels.pairing import has_mask_suffix, without_foreign
from hmfseg.io.labels.shapes import coco, geojson, gis, ilastik, imagej, labelme
from hmfseg.io.labels.shapes.marks import Drawing
from hmfseg.io.labels.survey import survey

_JSON_SIGNS = (
    rb'"(shapes|annotations|categories|licenses|Feature|FeatureCollection)"|"images"\s*:\s*\['
)
_TRIED = 3  # pictures in a folder, to see whether they are masks


def find_shapes(places: Sequence[Path], images: Sequence[Found] = ()) -> list[Path]:
    """The files of shapes among `places`; or none, if the masks there are pictures."""
    shapes = []
    for place in places:
        if not place.is_dir():
            shapes += [place] if place.suffix.lower() in SHAPE_ENDINGS else []
            continue
        with reading(str(place)):
            files = list(walk(place))
            found = list(filter(_holds_shapes, files))
        if found and not _has_masks(files, found, images):
            shapes += found
    return shapes


def _holds_shapes(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".json":
        with path.open("rb") as file:
            return bool(re.search(_JSON_SIGNS, file.read(2**20)))
    if suffix == ".zip":
        return zipfile.is_zipfile(path) and bool(_members(path, ".roi") or _members(path, ".shp"))
    return suffix in SHAPE_ENDINGS


def _has_masks(files: list[Path], shapes: list[Path], images: Sequence[Found]) -> bool:
    """Shapes often lie beside their photographs, and masks beside their own shapes."""
    folders, given = {path.parent for path in shapes}, {image.path.resolve() for image in images}
    pictures = [Found(path, Path(path.name)) for path in files if is_image(path)]
    near = without_foreign([one for one in pictures if one.path.parent in folders] or pictures)
    others = [one for one in near if one.path.resolve() not in given]
    suffixed = list(filter(has_mask_suffix, near))
    return any(map(_is_mask, (suffixed or others)[:_TRIED]))


def _is_mask(found: Found) -> bool:
    try:
        survey(open_stored(found.path))
    except InputError:
        return False
    return True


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
