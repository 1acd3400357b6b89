"""Checking a VRT against the parts that are known to be local, before GDAL sees it.

GDAL follows an address in many places, ignores letter case, and takes an attribute for an element
of the same name. So whatever is not listed here is refused.
"""

import os
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from hmfseg.errors import InputError


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())


_FILES = _names("SourceFilename SourceDataset DEMPath")
_SYSTEMS = _names("SRS SourceSRS TargetSRS DEMSRS Projection")
_PLAIN_ELEMENTS = _names(
    # The dataset and its bands
    "VRTDataset GeoTransform GCPList GCP Metadata MDI BlockXSize BlockYSize OverviewList "
    "VRTRasterBand MaskBand Overview Description UnitType Offset Scale NoDataValue HideNoDataValue "
    "ColorInterp ColorTable Entry CategoryNames Category GDALRasterAttributeTable FieldDefn Name "
    "Type Usage Row F Histograms HistItem HistMin HistMax BucketCount IncludeOutOfRange "
    "Approximate HistCounts PixelFunctionType PixelFunctionArguments SourceTransferType "
    "SkipNonContributingSources BufferRadius "
    # Sources
    "SimpleSource ComplexSource AveragedSource KernelFilteredSource NoDataFromMaskSource "
    "SourceBand SourceProperties SrcRect DstRect OpenOptions OOI NODATA UseMaskBand ScaleOffset "
    "ScaleRatio Exponent SrcMin SrcMax DstMin DstMax LUT ColorTableComponent Kernel Size Coefs "
    "MaskValueThreshold RemappedValue "
    # Warping
    "GDALWarpOptions WarpMemoryLimit ResampleAlg WorkingDataType Option Options SrcOvrLevel "
    "BandList BandMapping SrcNoDataReal SrcNoDataImag DstNoDataReal DstNoDataImag SrcAlphaBand "
    "DstAlphaBand Cutline CutlineBlendDist Transformer ApproxTransformer MaxError MaxErrorForward "
    "MaxErrorReverse BaseTransformer GenImgProjTransformer SrcGeoTransform SrcInvGeoTransform "
    "DstGeoTransform DstInvGeoTransform ReprojectTransformer ReprojectionTransformer "
    "SrcGCPTransformer GCPTransformer SrcTPSTransformer TPSTransformer Order Reversed Refine "
    "MinimumGcps Tolerance SrcApproxErrorInPixel SrcRPCTransformer RPCTransformer HeightOffset "
    "HeightScale PixErrThreshold DEMInterpolation DEMMissingValue DEMApplyVDatumShift "
    # Pansharpening
    "PansharpeningOptions Algorithm AlgorithmOptions Weights Resampling NumThreads BitDepth "
    "SpatialExtentAdjustment PanchroBand SpectralBand"
)
_PLAIN_ATTRIBUTES = _names(
    "rasterXSize rasterYSize blockXSize blockYSize dataType band dstBand src dst shared resampling "
    "xOff yOff xSize ySize domain format type key name index normalized c1 c2 c3 c4 Id Info Pixel "
    "Line X Y Z GCPZ dataAxisToSRSAxisMapping coordinateEpoch tableType Row0Min BinSize clip"
)
_CHOICES = {
    "relativetovrt": _names("0 1"),
    "subclass": _names(
        "VRTWarpedDataset VRTPansharpenedDataset VRTSourcedRasterBand VRTDerivedRasterBand "
        "VRTWarpedRasterBand VRTPansharpenedRasterBand"
    ),
}
_OPEN_OPTIONS = _names("OVERVIEW_LEVEL NUM_THREADS GEOREF_SOURCES")
# A colon follows only a drive's letter, or stands between digits as in a time of day.
_PATH = re.compile(r'(?![\\/]{2}|[\\/]vsi|\s)([a-z]:[\\/])?([^:<>"\0-\x1f]|(?<=\d):(?=\d))+', re.I)
# WKT, a code such as EPSG:4326 or its URN, a PROJ string, or a name such as WGS84.
_SYSTEM = re.compile(
    r"([a-z_]+\s*\[.*\]|(epsg|esri|ignf|ogc|crs|iau\w*|urn):[\w:.+,]+|\+[^/\\]*|wgs\d\d|nad\d\d)?",
    re.IGNORECASE | re.DOTALL,
)
# GDAL's own parser reads these otherwise than Python's. Comments and the declaration are safe.
_ODD_MARKUP = re.compile(r"<(?!!--|\?xml\s[^<>]*\?>\s*<VRTDataset)[!?]")


def vrt_sources(vrt: Path) -> list[Path]:
    """Return the files that a VRT names. Raise InputError unless all of it is known to be local."""
    try:
        text = vrt.read_bytes().decode("utf-8-sig", "replace")
        if _ODD_MARKUP.search(text):
            raise _unknown(vrt, "a document type, CDATA or an instruction")
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        elements = [ElementTree.fromstring(text, parser)]
    except ElementTree.ParseError as error:
        raise InputError(f"{vrt}: is truncated or damaged ({error})") from error
    sources = []
    while elements:
        element = elements.pop()
        if not isinstance(element.tag, str):  # a comment
            continue
        tag, attributes = element.tag.lower(), _checked_attributes(vrt, element)
        if tag not in _PLAIN_ELEMENTS | _FILES | _SYSTEMS:
            raise _unknown(vrt, f"the element {element.tag}")
        if tag in _FILES | _SYSTEMS and len(element):
            raise _unknown(vrt, f"markup inside {element.tag}")
        if tag == "ooi" and {value.lower() for value in attributes.values()} - _OPEN_OPTIONS:
            raise _unknown(vrt, f"the open option {' '.join(attributes.values())}")
        if tag in _FILES:
            is_relative = tag != "dempath" and attributes.get("relativetovrt") == "1"
            sources.append(_source(vrt, element.text or "", is_relative))
        elif tag in _SYSTEMS:
            check_system(vrt, element.text or "")
        elif tag == "option" and "://" in (element.text or ""):  # it may be a PROJ pipeline
            raise _not_local(vrt, element.text or "")
        if not (tag == "metadata" and attributes.get("format") == "xml"):  # kept, but not read
            elements += element
    return sources


def _checked_attributes(vrt: Path, element: Element) -> dict[str, str]:
    attributes = {key.lower(): value for key, value in element.items()}
    if len(attributes) < len(element.attrib):
        raise _unknown(vrt, f"an attribute of {element.tag} twice")
    if element.tag.lower() == "pixelfunctionarguments":  # each function names its own numbers
        return attributes
    for key, value in attributes.items():
        if key in _SYSTEMS:
            check_system(vrt, value)
        elif key not in _PLAIN_ATTRIBUTES and value.lower() not in _CHOICES.get(key, ()):
            raise _unknown(vrt, f"the attribute {key}={value!r}")
    return attributes


def _source(vrt: Path, name: str, is_relative: bool) -> Path:
    if not _PATH.fullmatch(name) or "\ufffd" in name:
        raise _not_local(vrt, name)
    source = Path(os.path.realpath(vrt)).parent / name if is_relative else Path(name)
    if not source.is_file():
        raise InputError(f"{vrt}: its source {source} is missing")
    return source


def check_system(file: Path, text: str) -> None:
    """Refuse a coordinate system that is not written out or given by its code."""
    if not _SYSTEM.fullmatch(text.strip()) or re.search(
        r"FILE\[[^\]]*://|grids=\S*://", text, re.I
    ):
        raise _not_local(file, text)


def _not_local(file: Path, text: str) -> InputError:
    return InputError(
        f"{file}: refers to {' '.join(text.split())[:200]}, but only local files are read"
    )


def _unknown(vrt: Path, what: str) -> InputError:
    return InputError(f"{vrt}: has {what}, which is not known to be local; save it as a GeoTIFF")
