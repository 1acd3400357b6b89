"""What microscopes and their software say in a TIFF: pixel size, channel names, the data bar."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from hmfseg.io.images.header import INCH, Header, size_from_dpi, stated_names
from hmfseg.units import METRES, PixelSize, plain_unit

GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_XMP = 700
_IMAGEJ_KEYS = ("unit", "yunit", "zunit", "spacing", "finterval", "tunit")
_UNITS_IN_AN_INCH = {INCH: 1.0, 3: 2.54, 4: 25.4, 5: 25400.0}  # by resolution unit
_ZEISS_COLUMNS = 1024  # its "Pixel Size" is for this width, whatever the image's own
# ImageJ labels a channel with its place in the source file, or that file's name, if it has no name.
_NO_NAME = re.compile(r"\b[czt]:\d+|\.[a-z][a-z0-9]{1,3}\b", re.IGNORECASE)


def with_tiff_metadata(
    header: Header, tiff: Any, page: Any, pixels: Any, bands: int, transposed: bool
) -> Header:
    """Add what a tifffile file and the first page of a series say, and OME's `pixels`."""
    tags = page.tags
    ratios = [tags.valueof(code) for code in ((283, 282) if transposed else (282, 283))]
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in ratios):
        across, down = (count / length for count, length in ratios)
        unit = int(tags.valueof(296, INCH))
        unit = unit if unit in _UNITS_IN_AN_INCH else 1
        header = replace(header, resolution=(across, down), resolution_unit=unit)
    if tiff.is_ome:
        header = _with_ome(header, pixels)
    elif tiff.is_imagej:
        header = _with_imagej(header, tiff.imagej_metadata)
    if len(header.channel_names) != bands:
        header = replace(header, channel_names=())
    if tiff.is_fei:
        header = replace(header, data_bar=_fei_data_bar(tiff.fei_metadata, *header.shape))
    if header.pixel_size is None and (size := _vendor_size(tiff, page)):
        return header.calibrated(size)
    inch = _UNITS_IN_AN_INCH.get(header.resolution_unit)
    if header.pixel_size is None and header.resolution and inch:
        return replace(header, pixel_size=size_from_dpi(*(n * inch for n in header.resolution)))
    return header


def _size(across: Any, down: Any, unit: object, down_unit: object) -> PixelSize | None:
    unit, down_unit = plain_unit(unit), plain_unit(down_unit)
    if unit.lower() in ("pixel", "pixels", "px", "", "reference frame"):
        return None
    if unit != down_unit and not {unit, down_unit} <= METRES.keys():
        return None  # such as a kymograph, whose rows are seconds
    sides = float(across), float(down) * METRES.get(down_unit, 1) / METRES.get(unit, 1)
    return PixelSize(*sides, unit) if all(0 < side < math.inf for side in sides) else None


def _with_ome(header: Header, pixels: Any) -> Header:
    if pixels is None:
        return replace(header, dialect="ome")
    known = {k: v for k, v in pixels.items() if k.startswith(("PhysicalSize", "TimeIncrement"))}
    sides = (known.get(f"PhysicalSize{axis}", 0) for axis in "XY")
    size = _size(*sides, *(known.get(f"PhysicalSize{axis}Unit", "um") for axis in "XY"))
    names = stated_names([channel.get("Name", "") for channel in pixels.findall("{*}Channel")])
    return replace(header, dialect="ome", calibration=known, pixel_size=size, channel_names=names)


def _with_imagej(header: Header, metadata: dict[str, Any]) -> Header:
    known = {key: value for key, value in metadata.items() if key in _IMAGEJ_KEYS}
    unit, size = plain_unit(known.get("unit", "")), None
    # ImageJ takes any file's dpi for a calibration in inches.
    if header.resolution and (unit != "inch" or size_from_dpi(*header.resolution)):
        across, down = header.resolution
        size = _size(1 / across, 1 / down, unit, known.get("yunit", unit))
    labels, channels = metadata.get("Labels"), metadata.get("channels", 1)
    labels = labels if isinstance(labels, list) and channels > 1 else []
    names = [str(label).partition("\n")[0] for label in labels]
    if any(map(_NO_NAME.search, names)) or names[channels:] != names[:-channels]:
        names = []  # the labels of slices, which differ from plane to plane
    return replace(
        header,
        dialect="imagej",
        calibration=known,
        pixel_size=size,
        channel_names=stated_names(names[:channels]),
    )


def _vendor_size(tiff: Any, page: Any) -> PixelSize | None:
    with suppress(KeyError, SyntaxError, TypeError, ValueError):  # a tag that gives no size
        if tiff.is_fei:
            scan = tiff.fei_metadata["Scan"]
            across, down = scan["PixelWidth"], scan.get("PixelHeight", scan["PixelWidth"])
            return _size(float(across) * 1e6, float(down) * 1e6, "um", "um")
        if tiff.is_sem:
            zeiss = tiff.sem_metadata
            _, side, unit = zeiss.get("ap_image_pixel_size") or zeiss["ap_pixel_size"]
            if "ap_image_pixel_size" not in zeiss:
                side *= _ZEISS_COLUMNS / page.imagewidth
            side *= METRES[plain_unit(unit)] / METRES["um"]
            return _size(side, side, "um", "um")
        if tiff.is_lsm:
            across, down = (tiff.lsm_metadata[f"VoxelSize{axis}"] * 1e6 for axis in "XY")
            return _size(across, down, "um", "um")
        if tiff.is_svs and (found := re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", page.description)):
            side = found[1].replace(",", ".")
            return _size(side, side, "um", "um")
        if tiff.is_philips:
            return _philips_size(tiff.philips_metadata)
        if tiff.is_bif:  # Ventana describes the scan on the page of the label, or of the slide
            notes = " ".join(str(one.tags.valueof(_XMP)) for one in (page, tiff.pages.first))
            found = re.search(r"""<iScan\s[^>]*?\bScanRes=\\?["']([\d.]+)""", notes)
            return found and _size(found[1], found[1], "um", "um")
    return None


def _philips_size(xml: str) -> PixelSize | None:
    """Return the pixel size of a Philips slide's finest level, or else of its scan."""
    spacing = "Attribute[@Name='DICOM_PIXEL_SPACING']"
    for image in ElementTree.fromstring(xml).iterfind(".//*[@ObjectType='DPScannedImage']"):
        if image.findtext("Attribute[@Name='PIM_DP_IMAGE_TYPE']", "WSI") == "WSI":
            level = image.findtext(f".//*[@ObjectType='PixelDataRepresentation']/{spacing}")
            down, across = (level or image.findtext(spacing, "")).replace('"', " ").split()
            return _size(float(across) * 1000, float(down) * 1000, "um", "um")  # from millimetres
    return None


def _fei_data_bar(fei: dict[str, Any], rows: int, columns: int) -> int:
    """Return the height of an FEI microscope's data bar, in rows.

    The bar's height is stated even in an image saved without it, so trust the scan's size.
    """
    scan = fei.get("Image", {})
    height = fei.get("PrivateFei", {}).get("DatabarHeight", 0)
    if isinstance(scan.get("ResolutionY"), int):
        height = rows - scan["ResolutionY"] if scan.get("ResolutionX", columns) == columns else 0
    return height if isinstance(height, int) and 0 < height < rows else 0
