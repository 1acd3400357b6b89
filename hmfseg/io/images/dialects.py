"""The voxel size in the two dialects of microscopy metadata: ImageJ's keys, and OME's."""

from typing import Any, Literal

from hmfseg.units import PixelSize

Dialect = Literal["plain", "imagej", "ome"]
Calibration = dict[str, Any]  # entries with the keys of a dialect


def stated_step(dialect: Dialect, calibration: Calibration) -> tuple[Any, Any]:
    """Return the distance between planes and its unit, as they are written. Either may be None."""
    if dialect == "ome":
        return calibration.get("PhysicalSizeZ"), calibration.get("PhysicalSizeZUnit", "um")
    return calibration.get("spacing"), calibration.get("zunit", calibration.get("unit"))


def without_pixel_size(calibration: Calibration) -> Calibration:
    """Return the entries that do not describe the sides of a pixel."""
    return {
        key: value
        for key, value in calibration.items()
        if key not in ("unit", "yunit") and not key.startswith(("PhysicalSizeX", "PhysicalSizeY"))
    }


def size_fields(dialect: Dialect, calibration: Calibration, size: PixelSize) -> dict[str, Any]:
    """Return the fields of a `Header` that state a size. A plain header turns to ImageJ's keys."""
    kept = without_pixel_size(calibration)
    if dialect == "ome":
        unit = {"um": "µm", "inch": "in"}.get(size.unit, size.unit)
        for axis, length in zip("XYZ", (size.across, size.down, size.step), strict=True):
            if length:
                kept |= {f"PhysicalSize{axis}": length, f"PhysicalSize{axis}Unit": unit}
        return {"calibration": kept}
    unit = size.unit.replace("Å", r"\u00C5")
    if "spacing" in kept and "unit" in calibration:
        kept.setdefault("zunit", calibration["unit"])
    kept |= {"unit": unit} | ({"spacing": size.step, "zunit": unit} if size.step else {})
    resolution = 1 / size.across, 1 / size.down
    return {
        "resolution": resolution,
        "resolution_unit": 1,
        "dialect": "imagej",
        "calibration": kept,
    }
