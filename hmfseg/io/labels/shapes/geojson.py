"""GeoJSON: from a GIS in map coordinates, or from QuPath in pixels."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hmfseg.errors import InputError
from hmfseg.io.labels.legends import Meaning
from hmfseg.io.labels.shapes.marks import GIS, QUPATH, Drawing, Mark, points_of

_NO_CLASS_IN_QUPATH = "Region*"  # it only outlines where to work


def marks_of(geometry: Mapping[str, Any] | None, **more: Any) -> Iterator[Mark]:
    if not geometry:
        return
    kind, coordinates = geometry["type"], geometry.get("coordinates")
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from marks_of(part, **more)
        return
    for part in (coordinates if kind.startswith("Multi") else [coordinates]) or ():
        if not part:
            continue
        if kind.endswith("Polygon"):
            yield Mark("area", [points_of(ring) for ring in part], **more)
        elif kind.endswith("LineString"):
            yield Mark("line", [points_of(part)], **more)
        elif kind.endswith("Point"):
            yield Mark("points", [points_of(part)], **more)
        else:
            raise ValueError(f"{kind!r} is no kind of geometry")


def read_geojson(path: Path, content: Any) -> list[Drawing]:
    features = content if isinstance(content, list) else content.get("features", [content])
    features = [one if "geometry" in one else {"geometry": one} for one in features]
    properties = [one.get("properties") or {} for one in features]
    if any(map(_is_from_qupath, properties)):
        return [Drawing(path, QUPATH, _qupath_marks(features, properties))]
    marks = [
        mark
        for one, own in zip(features, properties, strict=True)
        for mark in marks_of(one["geometry"], attributes=own)
    ]
    crs = _crs(path, content.get("crs")) if isinstance(content, dict) else None
    return [Drawing(path, GIS, marks, crs=crs, may_be_degrees=crs is None)]


def _crs(path: Path, stated: Any) -> str | None:
    """Only a code is passed on, since GDAL would fetch an address."""
    if not stated:
        return None
    name = str(stated["properties"].get("name") or f"EPSG:{stated['properties'].get('code')}")
    if name.endswith(("CRS84", "CRS84h")):
        return "EPSG:4326"
    if found := re.search(r"(EPSG|ESRI)\b.*\b(\d+)$", name, re.IGNORECASE):
        return f"{found[1].upper()}:{found[2]}"
    raise InputError(f"{path}: its coordinate system {name!r} has no EPSG code; save a GeoPackage")


def _is_from_qupath(properties: Mapping[str, Any]) -> bool:
    kind = properties.get("objectType") or properties.get("object_type")
    is_classified = isinstance(properties.get("classification"), dict)
    return is_classified or kind in ("annotation", "detection", "cell", "tile")


def _qupath_marks(features: list[Any], properties: list[Any]) -> list[Mark]:
    """The order of the file means nothing, so a shape covers the larger ones around it."""
    marks: list[Mark] = []
    for feature, own in zip(features, properties, strict=True):
        plane = (feature["geometry"] or {}).get("plane", {})
        meaning = _qupath_class(own.get("classification"))
        marks += marks_of(
            feature["geometry"],
            meaning=meaning,
            attributes={**own, "classification": meaning and meaning.name},
            plane=(int(plane.get("z", 0)), int(plane.get("t", 0))),
        )

    def area(mark: Mark) -> float:
        across, down = (mark.paths[0] - mark.paths[0][0]).T
        return abs(across[:-1] @ down[1:] - across[1:] @ down[:-1]) if mark.form == "area" else 0

    return sorted(marks, key=area, reverse=True)


def _qupath_class(stated: Any) -> Meaning | None:
    if not stated:
        return None
    stated = stated if isinstance(stated, dict) else {"name": stated}
    name, colour = str(stated.get("name") or ": ".join(stated["names"])), stated.get("color")
    if isinstance(packed := stated.get("colorRGB", colour), int):
        colour = [packed >> shift for shift in (16, 8, 0)]
    if colour:
        colour = tuple(int(colour[band]) & 255 for band in range(3))
    return None if name == _NO_CLASS_IN_QUPATH else Meaning(None, name, colour or None)
