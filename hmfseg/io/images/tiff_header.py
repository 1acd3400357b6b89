"""The pixel size and georeferencing of a TIFF."""

import re
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from hmfseg.io.images.stored import Header, area_from_dpi

_SCALE, _TRANSFORM, _GEO_KEYS = 33550, 34264, 34735
GEO_TAGS = (_SCALE, 33922, _TRANSFORM, _GEO_KEYS, 34736, 34737, 50844)
_MODEL_TYPE, _PROJECTION, _LINEAR_UNIT = 1024, 3072, 3076
_LINEAR_UNITS = {9001: "m2", 9002: "ft2", 9003: "ft2"}
_UTM_ZONES = (range(32601, 32761), range(25828, 25839), range(26901, 26924))
_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "spacing", "finterval", "tunit")
_MICRONS = {"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6}


def with_scale(header: Header, tiff: Any, page: Any, transposed: bool) -> Header:
    """Add what a tifffile file and its first page say of the size and place of the pixels."""
    tags = page.tags
    geo_tags = tuple(_copied(tags[code]) for code in GEO_TAGS if code in tags)
    header = replace(header, geo_tags=geo_tags)
    ratios = [tags.valueof(code) for code in ((283, 282) if transposed else (282, 283))]
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in ratios):
        across, down = (count / length for count, length in ratios)
        unit = int(tags.valueof(296, 2))
        header = replace(header, resolution=(across, down), resolution_unit=unit)
    if tiff.is_ome:
        header = _with_ome(header, tiff.ome_metadata)
    elif tiff.is_imagej:
        known = {key: value for key, value in tiff.imagej_metadata.items() if key in _IMAGEJ_KEYS}
        header = replace(header, dialect="imagej", calibration=known)
    area, area_unit = _map_area(tags) if geo_tags else _specimen_area(header)
    return replace(header, pixel_area=area, area_unit=area_unit)


def _copied(tag: Any) -> tuple[int, int, int, Any]:
    """Text goes byte for byte, since keys point into it. Numbers must not: byte orders differ."""
    value = tag.astuple()[3] if tag.dtype_name == "ASCII" else tag.value
    return tag.code, int(tag.dtype), tag.count, value


def _with_ome(header: Header, xml: str) -> Header:
    pixels = ElementTree.fromstring(xml).find(".//{*}Pixels")
    attributes = {} if pixels is None else pixels.attrib
    known = {k: v for k, v in attributes.items() if k.startswith(("PhysicalSize", "TimeIncrement"))}
    return replace(header, dialect="ome", calibration=known)


def _plain_unit(unit: object) -> str:
    return re.sub(r"^(microns?|micromet(er|re)s?|(\\u00b5|µ|μ)m)$", "um", str(unit), flags=re.I)


def _specimen_area(header: Header) -> tuple[float | None, str | None]:
    known = header.calibration
    if "PhysicalSizeX" in known and "PhysicalSizeY" in known:
        across, down = (_plain_unit(known.get(f"PhysicalSize{axis}Unit", "um")) for axis in "XY")
        area = float(known["PhysicalSizeX"]) * float(known["PhysicalSizeY"])
        return area * (_MICRONS.get(down, 1) / _MICRONS.get(across, 1)), f"{across}2"
    if header.resolution is None:
        return None, None
    columns, rows = header.resolution
    if known.get("unit", "pixel") not in ("pixel", "pixels", ""):
        return 1 / (columns * rows), f"{_plain_unit(known['unit'])}2"
    inch = {2: 1.0, 3: 2.54, 4: 25.4, 5: 25400.0}.get(header.resolution_unit, 0.0)
    return area_from_dpi(columns * inch, rows * inch)


def _map_area(tags: Any) -> tuple[float | None, str | None]:
    directory = tags.valueof(_GEO_KEYS, ())
    keys = dict(zip(directory[4::4], directory[7::4], strict=False))
    if keys.get(_MODEL_TYPE) == 2:  # in degrees, so that the area changes with latitude
        return None, None
    if _SCALE in tags:
        area = tags[_SCALE].value[0] * tags[_SCALE].value[1]
    elif _TRANSFORM in tags:
        matrix = tags[_TRANSFORM].value
        area = matrix[0] * matrix[5] - matrix[1] * matrix[4]
    else:
        return None, None
    is_utm = any(keys.get(_PROJECTION) in zones for zones in _UTM_ZONES)
    unit = keys.get(_LINEAR_UNIT, 9001 if is_utm else 0)
    return abs(area), _LINEAR_UNITS.get(unit, "map units2")
