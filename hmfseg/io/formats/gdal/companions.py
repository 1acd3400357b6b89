"""The other files that GDAL reads for an image, and the check that all of them are local."""

import html
import os
import re
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.format_table import TIFF, format_of

# GDAL opens a source or sidecar with this in its head as a virtual dataset, whatever comes first.
_VIRTUAL = re.compile(rb"[^\0]*<(VRT|GDAL)")
_SNIFFED_BYTES = 1024
_AUX_SYSTEM = re.compile(
    r"""<(?:SRS|WKT)\b[^>]*>([^<]*)|<[^<>]*\s(?:Projection|SRS)\s*=\s*(["'])(.*?)\2""", re.I | re.S
)
_DEEPEST = 16  # VRTs inside one another


def sidecars(path: Path) -> list[Path]:
    """List the files beside an image that say where it lies, or which of its pixels are gaps."""
    name, (stem, suffix) = os.fspath(path), os.path.splitext(path)  # noqa: PTH122
    short = suffix[:2] + suffix[-1:] + "w"  # .tfw for .tif
    endings = (short, suffix + "w", ".wld", ".rpb", "_rpc.txt")
    names = [f"{name}.aux.xml", f"{name}.msk", f"{name}.MSK"]
    names += [stem + spelt for ending in endings for spelt in (ending.lower(), ending.upper())]
    return [Path(name) for name in names if os.access(name, os.F_OK)]


def companions(path: Path) -> list[Path]:
    """Return every other file that the pixels of `path` depend on.

    For a VRT, raise InputError unless it and all of these are known to be local.
    """
    if not _is_vrt(path):
        return sidecars(path)
    return check_local(path)


def check_local(path: Path) -> list[Path]:
    """Check all that GDAL may open for an image, and return those other files."""
    from hmfseg.io.formats.gdal.vrt_checks import vrt_sources  # late, for a quick start

    found: dict[Path, None] = {}

    def visit(file: Path, depth: int) -> None:
        if depth > _DEEPEST:
            raise InputError(f"{path}: its sources refer to one another in a circle")
        is_vrt = _is_vrt(file)
        beside = sidecars(file) + _existing(f"{file}.ovr", f"{file}.OVR")
        stems = file, file.with_suffix("")
        erdas = _existing(*(f"{stem}.{ending}" for stem in stems for ending in ("aux", "AUX")))
        for other in [file, *erdas][is_vrt:]:
            with other.open("rb") as opened:
                if _VIRTUAL.match(opened.read(_SNIFFED_BYTES)):
                    raise InputError(f"{path}: {other} hides a virtual dataset, which is not read")
        sources = vrt_sources(file) if is_vrt else []
        for other in (file, *beside):
            _check_metadata(path, other)
        for sidecar in beside:
            if sidecar.suffix.lower() in (".msk", ".ovr"):
                if format_of(sidecar) != TIFF:
                    raise InputError(f"{path}: {sidecar} is not a TIFF, as such a file should be")
                visit(sidecar, depth + 1)
            found[sidecar] = None
        for source in sources:
            if not ((row := format_of(source)) and row.gdal_driver):
                raise InputError(f"{file}: its source {source} is not a TIFF, PNG or JPEG")
            if source not in found:
                visit(source, depth + 1)
                found[source] = None

    visit(path, 0)
    return list(found)


def _is_vrt(path: Path) -> bool:
    row = format_of(path)
    return row is not None and row.has_sources


def _existing(*names: str) -> list[Path]:
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113  # never raises


def _check_metadata(image: Path, file: Path) -> None:
    """Refuse the items of GDAL's metadata that it would follow to an address."""
    from hmfseg.io.formats.gdal.vrt_checks import check_system

    row, text = format_of(file), ""
    if row == TIFF:
        import tifffile

        with tifffile.TiffFile(file, _multifile=False) as tiff:
            text = str(tiff.pages.first.tags.valueof("GDAL_METADATA")) if tiff.pages else ""
    elif (row and row.has_sources) or file.name.endswith(".aux.xml"):
        text = file.read_text("latin-1")
    if "OVERVIEW_FILE" in html.unescape(html.unescape(text)).upper():  # a TIFF's is escaped twice
        raise InputError(f"{image}: {file} keeps its overviews elsewhere, which is not read")
    for element, _, attribute in _AUX_SYSTEM.findall(text) if row is None else ():
        check_system(file, html.unescape(element or attribute))
