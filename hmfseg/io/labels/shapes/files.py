"""The table of the formats that hold shapes. A new format is one module, and one row here."""

import gzip
import json
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from hmfseg import limits
from hmfseg.errors import InputError
from hmfseg.io.images.stored import check_limit, reading
from hmfseg.io.labels.shapes import coco, geojson, gis, ilastik, imagej, labelme
from hmfseg.io.labels.shapes.annotations import Layer

_JSON_HEAD = 2**20  # bytes in which to look for the keys of a format


class _ShapesFile:
    """A file that may hold shapes. Its content is parsed when a format first asks for it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_zip = path.suffix.lower() == ".zip"

    def members(self, suffixes: tuple[str, ...]) -> list[str]:
        """List the files with these suffixes, if it is a zip archive."""
        if not self.is_zip:
            return []
        with zipfile.ZipFile(self.path) as archive:
            names = archive.namelist()
        return [
            name for name in names if name.lower().endswith(suffixes) and "__MACOSX" not in name
        ]

    @cached_property
    def json(self) -> Any:
        """The parsed content, which may be compressed as QuPath compresses it."""
        if not self.is_zip:
            check_limit(str(self.path), self.path.stat().st_size, limits.MAX_JSON_BYTES, "bytes")
            is_gzip = self.path.suffix.lower() == ".gz"
            with gzip.open(self.path) if is_gzip else self.path.open("rb") as file:
                return self._parse(file)
        member, *others = self.members((".geojson",))
        if others:
            raise InputError(f"{self.path}: holds several GeoJSON files; unpack it")
        with zipfile.ZipFile(self.path) as archive, archive.open(member) as file:
            return self._parse(file)

    def _parse(self, file: IO[bytes] | gzip.GzipFile) -> Any:
        data = bytearray()
        while piece := file.read(2**24):
            data += piece
            check_limit(str(self.path), len(data), limits.MAX_JSON_BYTES, "bytes or more")
        return json.loads(data)


@dataclass(frozen=True, slots=True)
class _Format:
    name: str
    suffixes: tuple[str, ...]
    read: Callable[[_ShapesFile], list[Layer]]
    zipped: tuple[str, ...] = ()  # suffixes of the files in a zip archive that it reads
    # Formats that share the suffix .json need these two.
    signature: bytes = b""  # a pattern that its first bytes hold, by which it is found in a folder
    accepts: Callable[[Any], bool] | None = None  # whether parsed JSON is in this format


_FORMATS = (
    _Format(
        "ImageJ ROIs",
        (".roi",),
        lambda file: imagej.read_rois(file.path, file.members((".roi",))),
        zipped=(".roi",),
    ),
    _Format("a GeoPackage", (".gpkg",), lambda file: gis.read_gis(file.path)),
    _Format(
        "a Shapefile",
        (".shp",),
        lambda file: gis.read_gis(file.path, file.members((".shp",))),
        zipped=(".shp",),
    ),
    _Format(
        "GeoJSON",
        (".geojson", ".geojson.gz", ".json"),
        lambda file: geojson.read_geojson(file.path, file.json),
        zipped=(".geojson",),
        signature=rb'"Feature(Collection)?"',
        accepts=geojson.is_geojson,
    ),
    _Format(
        "LabelMe",
        (".json",),
        lambda file: labelme.read_labelme(file.path, file.json),
        signature=rb'"shapes"',
        accepts=labelme.is_labelme,
    ),
    _Format(
        "COCO",
        (".json",),
        lambda file: coco.read_coco(file.path, file.json),
        signature=rb'"(annotations|categories|licenses)"|"images"\s*:\s*\[',
        accepts=coco.is_coco,
    ),
    _Format("an ilastik project", (".ilp",), lambda file: ilastik.read_ilastik(file.path)),
)


def has_shape_suffix(path: Path) -> bool:
    """Tell whether a file's name is that of a file of shapes."""
    return path.suffix.lower() == ".zip" or bool(_by_suffix(path))


def holds_shapes(path: Path) -> bool:
    """Tell whether a file found in a folder holds shapes, judged without reading it all."""
    if path.suffix.lower() == ".json":
        with path.open("rb") as file:
            head = file.read(_JSON_HEAD)
        return any(re.search(one.signature, head) for one in _by_suffix(path))
    if path.suffix.lower() == ".zip":
        return zipfile.is_zipfile(path) and any(
            _ShapesFile(path).members(f.zipped) for f in _FORMATS
        )
    return has_shape_suffix(path)


def read_shapes(path: Path) -> list[Layer]:
    """Read every layer of a file, with the reader of its format."""
    file = _ShapesFile(path)
    with reading(str(path)):
        if not path.stat().st_size:
            raise InputError(f"{path}: is empty")
        formats = _by_suffix(path) or [one for one in _FORMATS if file.members(one.zipped)]
        try:
            for one in formats:
                if one.accepts is None or one.accepts(file.json):
                    return one.read(file)
        except KeyError as error:
            raise ValueError(f"it lacks {error}") from error
    if not formats:
        names = " nor ".join(one.name for one in _FORMATS if one.zipped)
        raise InputError(f"{path}: holds neither {names}; unpack it")
    names = " nor ".join(one.name for one in formats)
    raise InputError(f"{path}: is {'neither' if len(formats) > 1 else 'not'} {names}")


def _by_suffix(path: Path) -> list[_Format]:
    return [one for one in _FORMATS if path.name.lower().endswith(one.suffixes)]
