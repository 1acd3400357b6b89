"""The table of image file formats. A new format is one module in `formats/`, and one row here.

Rows name their readers and writers as "module:attribute", so that a format is imported only when
a file needs it. This module imports no NumPy, since the command line reads it for `--help`.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from hmfseg.extras import require
from hmfseg.io.plugins import has_plugin
from hmfseg.io.series_paths import file_of
from hmfseg.io.zarr_folders import holds_only_a_map, is_zarr
from hmfseg.units import NO_OVERRIDES, Overrides

_SIGNATURE_BYTES = 348  # a NIfTI-1 header ends with its signature
_TIFF_SUFFIXES = ".tif .tiff .btf .tf2 .tf8 .gtiff .svs .ndpi .scn .bif .qptiff .lsm .stk"


class Convention(NamedTuple):
    """How a format places its voxels in space. Affines compare only within one convention."""

    name: str  # as in the metadata of a map
    # The file has any affine, to a patient's x, y and z, and none of its axes is "the planes".
    # Otherwise it names its axes, and gives each a scale and a translation.
    is_anatomical: bool


@dataclass(frozen=True, slots=True)
class Format:
    """One file format: how it is recognised, read and written, and what it can hold."""

    name: str
    suffixes: tuple[str, ...]  # in lower case; maps get the first
    reader: str  # a function (path, overrides) -> StoredImage
    writer: str | None = None  # a subclass of `maps.writer.MapWriter`
    maps_as: "Format | None" = None  # by default maps keep the format, or are TIFFs if it cannot
    extra: tuple[str, ...] = ()  # the optional extra that it needs, and then that extra's modules

    signature: bytes = b""  # a pattern for the first bytes; without one, the suffix decides
    needs_suffix: bool = False  # the signature alone does not prove the format
    is_folder: Callable[[Path], bool] | None = None  # recognises an image that is a directory
    is_own_folder: Callable[[Path], bool] | None = None  # a directory holds only hmfseg's map
    series: str | None = None  # a function (path) -> int, if a file may hold several images
    # A microscope's own format. It often lies beside files that were exported from it, so it gives
    # way to one of the same name, and a missing extra fails only this file.
    is_native: bool = False

    # Whether a file is a whole volume, and so no slice of one; or a function (path) that tells.
    # With None, the file is opened to see.
    is_stack: bool | str | None = False
    is_picture: bool = False  # it holds one plane of up to 16 bits, and a pixel size only as dpi
    has_exact_size: bool = False  # any pixel size reads back as it was written
    convention: Convention | None = None
    gdal_driver: str | None = None  # which reads its georeferencing
    has_sources: bool = False  # its pixels lie in other files, and GDAL reads them
    sidecars: tuple[str, ...] = ()  # suffixes of its world files and older overviews

    @property
    def map_format(self) -> "Format":
        """The format of the maps of such an image, unless the user chooses another."""
        return self.maps_as or (self if self.writer else TIFF)

    @property
    def holds_affine(self) -> bool:
        """Whether it can hold a rotated or sheared grid of voxels."""
        return self.convention is not None and self.convention.is_anatomical

    def read(self, path: Path, overrides: Overrides = NO_OVERRIDES) -> Any:
        """Read a file's header with the format's own reader, and return a `StoredImage`."""
        return self._load(self.reader, f"{path}: {self.name}")(path, overrides)

    def load_writer(self) -> Any:
        """Import and return the format's `MapWriter` class."""
        assert self.writer
        return self._load(self.writer, self.name)

    def holds_stack(self, path: Path) -> bool:
        """Tell whether a file of this format is a stack, and so no slice of a volume."""
        if file_of(path) != path:  # one of several series stands alone
            return True
        if isinstance(self.is_stack, bool):
            return self.is_stack
        if self.is_stack:
            return bool(self._load(self.is_stack, f"{path}: {self.name}")(path))
        with suppress(Exception):  # it fails by name when it is read
            return bool(self.read(path).header.planes > 1)
        return False

    def count_series(self, file: Path) -> int:
        """Count the images in a file. One that cannot be read counts as one, and fails by name."""
        with suppress(Exception):
            return int(self._load(self.series, self.name)(file)) if self.series else 1
        return 1

    def require_extra(self, subject: str) -> None:
        """Import the optional libraries that the format needs, or say how to install them."""
        if self.extra:
            require(self.extra[0], subject, *self.extra[1:])

    def _load(self, reference: str, subject: str) -> Any:
        self.require_extra(subject)
        return resolve_name(reference)


PNG = Format(
    "PNG",
    (".png",),
    reader="hmfseg.io.formats.png:PngReader.read",
    writer="hmfseg.io.formats.png:PngWriter",
    signature=rb"\x89PNG",
    is_picture=True,
    gdal_driver="PNG",
    sidecars=(".aux", ".rrd", ".pgw", ".pngw"),
)
TIFF = Format(
    "TIFF",
    tuple(_TIFF_SUFFIXES.split()),
    reader="hmfseg.io.formats.tiff.reader:read_tiff",
    writer="hmfseg.io.formats.tiff.writer:TiffWriter",
    signature=rb"II[*+]\0|MM\0[*+]",
    series="hmfseg.io.formats.tiff.series:count_series",
    is_stack="hmfseg.io.formats.tiff.reader:is_stack",
    has_exact_size=True,
    gdal_driver="GTiff",
    sidecars=(".aux", ".rrd", ".tfw", ".tifw"),
)
NIFTI = Format(
    "NIfTI",
    (".nii",),
    reader="hmfseg.io.formats.nifti:read_nifti",
    writer="hmfseg.io.formats.nifti:NiftiWriter",
    extra=("formats", "nibabel"),
    signature=rb".{344}n\+1\0|.{4}n\+2\0",
    is_stack=True,
    convention=Convention("nifti", is_anatomical=True),
)
OME_ZARR = Format(
    "OME-Zarr",
    (".zarr",),
    reader="hmfseg.io.formats.ome_zarr:read_zarr",
    writer="hmfseg.io.formats.ome_zarr:ZarrWriter",
    extra=("formats", "zarr"),
    is_folder=is_zarr,
    is_own_folder=holds_only_a_map,
    is_stack=True,
    convention=Convention("zarr", is_anatomical=False),
)


def _picture(name: str, suffixes: str, reader: str, signature: bytes, driver: str) -> Format:
    """Make the row of a format that Pillow opens, whose maps are PNGs."""
    return Format(
        name,
        tuple(suffixes.split()),
        f"hmfseg.io.formats.{reader}.read",
        maps_as=PNG,
        signature=signature,
        is_picture=True,
        gdal_driver=driver,
    )


def _native(name: str, suffixes: str, reader: str, needs: str, signature: bytes = b"") -> Format:
    """Make the row of a microscope's own format, from its reader's class and the modules for it."""
    reader = f"hmfseg.io.formats.microscopes.{reader}"
    return Format(
        name,
        tuple(suffixes.split()),
        f"{reader}.read",
        extra=("microscopy", *needs.split()),
        signature=signature,
        needs_suffix=True,
        series=f"{reader}.count",
        is_native=True,
        is_stack=None,
    )


_BIOIO_PLUGIN = _native("bioio", "", "light:Plugin", "bioio")
_JP2 = rb"\0\0\0\x0cjP  "
_MRC = replace(_native("MRC", ".mrc .mrcs", "electron:Mrc", "rsciio"), series=None)

# The first row that recognises a file reads it.
FORMATS = (
    PNG,
    TIFF,
    _native("CZI", ".czi", "light:Czi", "bioio_czi", rb"ZISRAWFILE"),
    _native("ND2", ".nd2", "light:Nd2", "bioio_nd2", rb"\xda\xce\xbe\x0a|" + _JP2),
    _native("LIF", ".lif", "light:Lif", "bioio_lif", rb"\x70\0\0\0"),
    _native("DM", ".dm3 .dm4", "electron:DigitalMicrograph", "rsciio", rb"\0{3}[\3\4]"),
    _native("EMD", ".emd", "electron:Emd", "rsciio h5py", rb"\x89HDF"),
    replace(_native("SER", ".ser", "electron:Ser", "rsciio", rb"II\x97\x01"), series=None),
    _picture("JPEG", ".jpg .jpeg .jpe .jfif", "jpeg:JpegReader", rb"\xff\xd8\xff", "JPEG"),
    _picture("BMP", ".bmp", "pictures:BmpReader", rb"BM....\0\0", "BMP"),
    _picture("GIF", ".gif", "pictures:GifReader", rb"GIF8[79]a", "GIF"),
    _picture("WebP", ".webp", "pictures:WebPReader", rb"RIFF....WEBP", "WEBP"),
    _picture("PNM", ".pbm .pgm .ppm .pnm", "pictures:PnmReader", rb"P[1-6]\s", "PNM"),
    _picture(
        "JPEG 2000",
        ".jp2 .j2k",
        "jpeg:Jpeg2000Reader",
        _JP2 + rb"|\xff\x4f\xff\x51",
        "JP2OpenJPEG",
    ),
    NIFTI,
    replace(NIFTI, suffixes=(".nii.gz",), signature=rb"\x1f\x8b", needs_suffix=True),
    OME_ZARR,
    Format(
        "VRT",
        (".vrt",),
        reader="hmfseg.io.formats.gdal.vrt:read_vrt",
        signature=rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<VRTDataset",
        gdal_driver="VRT",
        has_sources=True,
    ),
    _MRC,  # older ones have no signature
    # Other programs use .map, .rec and .st too. The mode is a small number, in either byte order.
    replace(_MRC, suffixes=(), signature=rb".{13}\0\0.{193}MAP[ \0]", needs_suffix=False),
)


def format_of(path: Path) -> Format | None:
    """Recognise a file by its first bytes, or a directory by what it holds.

    Return None also if the file cannot be read, which opening it will report.
    """
    path = file_of(path)
    if not (os.access(path, os.R_OK) and path.is_file()):
        return folder_format(path)
    with path.open("rb", buffering=0) as file:
        head = file.read(_SIGNATURE_BYTES)
    name = path.name.lower()
    for row in FORMATS:
        is_named = name.endswith(row.suffixes) or (row.signature and not row.needs_suffix)
        if is_named and not row.is_folder and re.match(row.signature, head, re.DOTALL):
            return row
    return _BIOIO_PLUGIN if head and not format_by_suffix(path) and has_plugin(path) else None


def folder_format(path: Path) -> Format | None:
    """Return the format of a directory that is one image, or None for any other path."""
    return next((row for row in FORMATS if row.is_folder and row.is_folder(path)), None)


def format_by_suffix(path: Path) -> Format | None:
    """Return the format that a file's name claims, without reading the file."""
    name = file_of(path).name.lower()
    return next((row for row in FORMATS if name.endswith(row.suffixes)), None)


def readable_suffixes() -> list[str]:
    """Return the suffixes of all formats in the table."""
    return [suffix for row in FORMATS for suffix in row.suffixes]


def map_format_of(path: Path) -> Format:
    """Return the default format of an image's maps, without opening the image.

    A folder of bands or slices gets TIFFs. What cannot be read gets PNGs, and fails when opened.
    """
    row = format_of(path)
    return row.map_format if row else TIFF if path.is_dir() else PNG


def map_formats() -> dict[str, Format]:
    """Return the formats in which maps can be written, by their names for `--format`."""
    return {row.suffixes[0].lstrip("."): row for row in FORMATS if row.writer}


def convention_named(name: str) -> Convention:
    """Return the convention that a map's metadata names. Raise KeyError if there is none."""
    return {row.convention.name: row.convention for row in FORMATS if row.convention}[name]
