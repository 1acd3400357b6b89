"""Giving a finished map its place on the ground, its overviews and its class names."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.enums import Resampling

from hmfseg.io.formats.gdal.reader import quiet_opening
from hmfseg.io.images.header import Grid
from hmfseg.io.maps.sidecars import aux_xml
from hmfseg.io.maps.specs import MapSpec

_SMALLEST_OVERVIEW = 256
_OPTIONS = {
    "GDAL_CACHEMAX": 32 * 2**20,  # by default GDAL keeps blocks in a twentieth of all memory
    "GDAL_PAM_ENABLED": "YES",
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "ZLEVEL_OVERVIEW": 1,
}
_ONE_AT_A_TIME = threading.Lock()  # the size of GDAL's cache is one for all threads


def georeference_tiff(path: Path, spec: MapSpec, grid: Grid) -> None:
    """Give a TIFF its grid and overviews. A large one also gets class names, in its `aux_xml`."""
    with _gdal():
        _update_tiff(path.absolute(), spec, grid)
    if spec.is_large:
        _name_classes(aux_xml(path), spec, with_nodata=False)


def georeference_png(path: Path, spec: MapSpec, grid: Grid) -> None:
    """Write a PNG's grid, nodata value and class names to its `aux_xml`."""
    with _gdal():
        _describe_png(path.absolute(), grid)
    _name_classes(aux_xml(path), spec, with_nodata=True)


@contextmanager
def _gdal() -> Iterator[None]:
    try:
        with _ONE_AT_A_TIME, rasterio.Env(**_OPTIONS):
            yield
    except Exception as error:  # GDAL's errors have no public root
        raise OSError(str(error)) from error


def _open(path: Path, mode: str, **profile: Any) -> Any:
    with quiet_opening():
        return rasterio.open(path, mode, **profile)


def _place(dataset: Any, grid: Grid) -> None:
    crs = rasterio.CRS.from_wkt(grid.crs) if grid.crs else rasterio.CRS()
    if grid.gcps:
        dataset.gcps = [GroundControlPoint(*p, id=str(n)) for n, p in enumerate(grid.gcps, 1)], crs
    elif grid.crs:
        dataset.crs = crs
    if grid.transform:
        dataset.transform = rasterio.Affine(*grid.transform)
    dataset.update_tags(ns="RPC", **grid.rpcs)


def _update_tiff(path: Path, spec: MapSpec, grid: Grid) -> None:
    longest, size = max(spec.header.shape), path.stat().st_size
    has_overviews = spec.is_large and spec.header.planes == 1
    levels = (longest // _SMALLEST_OVERVIEW).bit_length() if has_overviews else 0
    factors = [2**level for level in range(1, levels)]
    with _open(path, "r+", driver="GTiff") as dataset:
        _place(dataset, grid)
        dataset.update_tags(1, **{f"CLASS_{value}": n for value, n in spec.class_names.items()})
        if factors:  # a mean of classes would be another class
            dataset.build_overviews(
                factors, Resampling.average if spec.is_rgb else Resampling.nearest
            )
    _check_whole(path, spec.header.planes + len(factors), size)


def _check_whole(path: Path, pages: int, former_size: int) -> None:
    """Raise an OSError unless all pages were written.

    GDAL raises nothing if the disk fills as it closes a file.
    """
    size = path.stat().st_size
    with tifffile.TiffFile(path) as tiff:
        ends = (zip(page.dataoffsets, page.databytecounts, strict=True) for page in tiff.pages)
        is_whole = all(0 < length <= size - start for page in ends for start, length in page)
        if not (is_whole and len(tiff.pages) == pages and size > former_size):
            raise OSError("GDAL could not finish it; is the disk full?")


def _describe_png(path: Path, grid: Grid) -> None:
    """Write a PNG's grid to its `aux_xml`.

    GDAL cannot update a PNG, but writes the same sidecar for a stand-in of one pixel.
    """
    stand_in = Path(f"{path}.png")
    with _open(stand_in, "w", driver="PNG", width=1, height=1, count=1, dtype="uint8") as dataset:
        _place(dataset, grid)
    stand_in.unlink()
    aux_xml(stand_in).replace(aux_xml(path))


def _name_classes(path: Path, spec: MapSpec, with_nodata: bool) -> None:
    """Add a map's class names to the `aux_xml` at `path`.

    QGIS labels its legend from GDAL's category names, which rasterio cannot write.
    """
    if not (spec.colours and spec.class_names):
        return
    root = ElementTree.parse(path).getroot() if path.exists() else ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    if with_nodata:
        ElementTree.SubElement(band, "NoDataValue").text = str(spec.nodata)
    names = ElementTree.SubElement(band, "CategoryNames")
    for value in range(max(spec.class_names) + 1):
        ElementTree.SubElement(names, "Category").text = spec.class_names.get(value)
    path.write_bytes(ElementTree.tostring(root, "utf-8"))
