"""The other files that GDAL reads for an image, and the check that all of them are local."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import format_of

DRIVERS = {"Tiff": "GTiff", "Png": "PNG", "Jpeg": "JPEG", "Jpeg2K": "JP2OpenJPEG", "Vrt": "VRT"}
DRIVERS |= {"Bmp": "BMP", "Gif": "GIF", "WebP": "WEBP", "Ppm": "PNM"}
# GDAL ignores case, and takes an attribute for an element of the same name.
_SOURCES = ("sourcefilename", "sourcedataset", "dempath", "x_dataset", "y_dataset")
_NOT_A_PATH = re.compile(r"://|^\s*/vsi|<|^\w{2,}:", re.IGNORECASE)
_DEEPEST = 16  # VRTs inside one another


def sidecars(path: Path) -> list[Path]:
    """The files beside an image that say where it lies, or which of its pixels are gaps."""
    name, (stem, suffix) = os.fspath(path), os.path.splitext(path)  # noqa: PTH122
    short = suffix[:2] + suffix[-1:] + "w"  # .tfw for .tif
    endings = (short, suffix + "w", ".wld", ".rpb", "_rpc.txt")
    names = [f"{name}.aux.xml", f"{name}.msk", f"{name}.MSK"]
    names += [stem + spelt for ending in endings for spelt in (ending.lower(), ending.upper())]
    return [Path(name) for name in names if os.access(name, os.F_OK)]


def companions(path: Path) -> list[Path]:
    """Every other file that the pixels of `path` depend on.

    GDAL would follow an address in any of them, so InputError if one names anything but a file.
    """
    found: dict[Path, None] = {}

    def visit(file: Path, depth: int) -> None:
        if depth > _DEEPEST:
            raise InputError(f"{path}: its sources refer to one another in a circle")
        beside = sidecars(file)
        if depth:  # a VRT that shrinks a file reads its overviews
            beside += filter(Path.exists, (Path(f"{file}.ovr"), Path(f"{file}.OVR")))
        if depth and any(map(_names_overviews, [file, *beside])):
            raise InputError(f"{path}: {file} keeps its overviews elsewhere, which is not read")
        for sidecar in beside:
            if sidecar.suffix.lower() in (".msk", ".ovr"):
                if format_of(sidecar) != "Tiff":
                    raise InputError(f"{path}: {sidecar} is not a TIFF, as such a file should be")
                visit(sidecar, depth + 1)
            found[sidecar] = None
        for source in _sources(file) if format_of(file) == "Vrt" else ():
            if source not in found:
                visit(source, depth + 1)
                found[source] = None

    visit(path, 0)
    return list(found)


def _names_overviews(file: Path) -> bool:
    """GDAL would open whatever this item of metadata names, with any driver."""
    if format_of(file) == "Tiff":
        import tifffile

        with tifffile.TiffFile(file) as tiff:
            text = str(tiff.pages.first.tags.valueof("GDAL_METADATA")) if tiff.pages else ""
    else:
        text = file.read_text("latin-1") if file.suffix.lower() == ".xml" else ""
    return "OVERVIEW_FILE" in text.upper()


def _sources(vrt: Path) -> Iterator[Path]:
    from xml.etree import ElementTree  # late, for a quick start

    text = vrt.read_bytes()
    if b"<!DOCTYPE" in text.upper() or b'VRTProcessedDataset"' in text:
        raise InputError(f"{vrt}: is a kind of VRT that is not read; save it as a GeoTIFF")
    try:
        elements = list(ElementTree.fromstring(text).iter())
    except ElementTree.ParseError as error:
        raise InputError(f"{vrt}: is truncated or damaged ({error})") from error
    for element in elements:
        attributes = {key.lower(): value for key, value in element.items()}
        key = attributes.get("key", element.tag.rpartition("}")[2]).lower()
        named = {**attributes, key: element.text or ""}
        for name in (named[key] for key in (*_SOURCES, "overview_file") if key in named):
            if _NOT_A_PATH.search(name.strip()):
                raise InputError(f"{vrt}: refers to {name.strip()}, but only local files are read")
            is_relative = attributes.get("relativetovrt", "0").strip() != "0"
            source = Path(os.path.realpath(vrt)).parent / name if is_relative else Path(name)
            if not source.is_file():
                raise InputError(f"{vrt}: its source {source} is missing")
            if format_of(source) not in DRIVERS:
                raise InputError(f"{vrt}: its source {source} is not a TIFF, PNG or JPEG")
            yield source
