"""GDAL's virtual rasters (VRT), whose pixels lie in other files."""

from pathlib import Path

from hmfseg.io.format_table import format_of
from hmfseg.io.formats.gdal.companions import check_local
from hmfseg.io.formats.gdal.reader import open_with_gdal
from hmfseg.io.images.stored import StoredImage, reading
from hmfseg.units import Overrides


def read_vrt(path: Path, overrides: Overrides) -> StoredImage:
    """Open a VRT, after checking that all its sources are local and whole."""
    for source in check_local(path):
        row = format_of(source)
        if row and not row.has_sources and source.suffix.lower() not in (".ovr", ".msk"):
            with reading(f"{path}: {source}"):  # GDAL would read what there is of a damaged one
                row.read(source)
    return open_with_gdal(path, "VRT", None)
