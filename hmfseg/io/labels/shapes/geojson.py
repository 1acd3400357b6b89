"""GeoJSON: from a GIS in map coordinates, or from QuPath in pixels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.labels.legends import LegendEntry
from hmfseg.io.labels.shapes.annotations import Annotation, Layer, Position, Program, as_points
from hmfseg.io.labels.shapes.attributes import cell_label, classify_by_attribute, read_column
from hmfseg.io.labels.shapes.class_values import OBJECT, clean_name
from hmfseg.settings import MaskSettings

_NO_CLASS_IN_QUPATH = "Region*"  # it only outlines where to work
_DETECTIONS = "detection", "cell"  # which lie inside the annotation in which they were sought


def _classify_qupath(
    annotations: Sequence[Annotation], settings: MaskSettings, path: Path
) -> list[LegendEntry | None]:
    """Use the classifications, or the shapes' names if none is classified."""
    field = settings.class_field
    if field and field.casefold() != "classification":
        labels = read_column([one.attributes for one in annotations], field, path)
    elif any(one.label for one in annotations):
        labels = [one.label for one in annotations]
    else:
        labels = [cell_label(one.attributes.get("name")) or OBJECT for one in annotations]
    # A cell that nobody classified is still no background.
    return [label or OBJECT for label in labels] if settings.objects else labels


GIS = Program("GIS", classify_by_attribute, uses_maps=True, has_several_files=True)
QUPATH = Program("QuPath", _classify_qupath)


def is_geojson(content: Any) -> bool:
    """Tell whether it is a GeoJSON object, or a list of them as QuPath may write."""
    first = content[0] if isinstance(content, list) and content else content
    keys = first.keys() if isinstance(first, dict) else set()
    return content == [] or bool(keys & {"features", "geometry", "coordinates", "geometries"})


def from_geometry(geometry: Mapping[str, Any] | None, **more: Any) -> Iterator[Annotation]:
    """Yield an annotation for each part of a GeoJSON geometry."""
    if not geometry:
        return
    more.setdefault("group", object())
    kind, coordinates = geometry["type"], geometry.get("coordinates")
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from from_geometry(part, **more)
        return
    for part in (coordinates if kind.startswith("Multi") else [coordinates]) or ():
        if not part:
            continue
        if kind.endswith("Polygon"):
            yield Annotation("polygon", [as_points(ring) for ring in part], **more)
        elif kind.endswith("LineString"):
            yield Annotation("line", [as_points(part)], **more)
        elif kind.endswith("Point"):
            yield Annotation("points", [as_points(part)], **more)
        else:
            raise ValueError(f"{kind!r} is no kind of geometry")


def read_geojson(path: Path, content: Any) -> list[Layer]:
    """Read the layers of parsed GeoJSON, which may come from a GIS or from QuPath."""
    features = content if isinstance(content, list) else content.get("features", [content])
    features = [one if "geometry" in one else {"geometry": one} for one in features]
    properties = [one.get("properties") or {} for one in features]
    if any(map(_is_from_qupath, properties)):
        return [Layer(path, QUPATH, _qupath_annotations(features, properties))]
    annotations = [
        annotation
        for one, own in zip(features, properties, strict=True)
        for annotation in from_geometry(one["geometry"], attributes=own)
    ]
    crs = _crs(path, content.get("crs")) if isinstance(content, dict) else None
    return [Layer(path, GIS, annotations, crs=crs, may_be_degrees=crs is None)]


def _crs(path: Path, stated: Any) -> str | None:
    """Return the coordinate system as a bare code, since GDAL would fetch an address."""
    if not stated:
        return None
    name = str(stated["properties"].get("name") or f"EPSG:{stated['properties'].get('code')}")
    if name.endswith(("CRS84", "CRS84h")):
        return "EPSG:4326"
    if found := re.search(r"(EPSG|ESRI)\b.*\b(\d+)$", name, re.IGNORECASE):
        return f"{found[1].upper()}:{found[2]}"
    raise InputError(f"{path}: its coordinate system {name!r} has no EPSG code; save a GeoPackage")


def _object_type(properties: Mapping[str, Any]) -> Any:
    return properties.get("objectType") or properties.get("object_type")


def _is_from_qupath(properties: Mapping[str, Any]) -> bool:
    is_classified = isinstance(properties.get("classification"), dict)
    return is_classified or _object_type(properties) in ("annotation", "tile", *_DETECTIONS)


def _qupath_annotations(features: list[Any], properties: list[Any]) -> list[Annotation]:
    """Return the annotations from largest to smallest, since the file's order means nothing."""
    annotations: list[Annotation] = []
    has_detections = any(_object_type(own) in _DETECTIONS for own in properties)
    for feature, own in zip(features, properties, strict=True):
        plane = (feature["geometry"] or {}).get("plane", {})
        label = _qupath_class(own.get("classification"))
        is_region = label is not None and label.name == _NO_CLASS_IN_QUPATH
        label = None if is_region else label
        is_region |= has_detections and _object_type(own) == "annotation"
        annotations += from_geometry(
            feature["geometry"],
            label=label,
            role="region" if is_region else None,
            attributes={**own, "classification": label and label.name},
            position=Position(int(plane.get("z", 0)), int(plane.get("t", 0))),
        )

    def area(annotation: Annotation) -> float:
        across, down = (annotation.paths[0] - annotation.paths[0][0]).T
        return (
            abs(across[:-1] @ down[1:] - across[1:] @ down[:-1])
            if annotation.geometry == "polygon"
            else 0
        )

    return _with_enclosing_regions(sorted(annotations, key=area, reverse=True))


def _with_enclosing_regions(annotations: list[Annotation]) -> list[Annotation]:
    """Mark as a region each unclassified rectangle that holds other shapes."""
    rings = [one.paths[0] for one in annotations]
    boxes = np.array([(*ring.min(axis=0), *-ring.max(axis=0)) for ring in rings])

    def is_region(index: int) -> bool:
        if annotations[index].label or len(rings[index]) != 5:  # four corners, and the first again
            return False
        return bool((boxes > boxes[index]).all(axis=1).any())

    return [
        replace(one, role="region") if is_region(index) else one
        for index, one in enumerate(annotations)
    ]


def _qupath_class(stated: Any) -> LegendEntry | None:
    if not stated:
        return None
    stated = stated if isinstance(stated, dict) else {"name": stated}
    name, colour = str(stated.get("name") or ": ".join(stated["names"])), stated.get("color")
    name = clean_name(name)
    if isinstance(packed := stated.get("colorRGB", colour), int):
        colour = [packed >> shift for shift in (16, 8, 0)]
    if colour:
        colour = tuple(int(colour[band]) & 255 for band in range(3))
    return LegendEntry(None, name, colour or None)
