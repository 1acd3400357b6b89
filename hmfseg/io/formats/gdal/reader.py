"""Georeferenced files, through rasterio: the grid, the bands' meaning, the pixels and the gaps."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError

from hmfseg.arrays import Array
from hmfseg.io.format_table import TIFF
from hmfseg.io.formats.gdal.kept_strips import kept
from hmfseg.io.images.band_gaps import MISSING
from hmfseg.io.images.collar import Collar
from hmfseg.io.images.ground import size_on_grid
from hmfseg.io.images.header import Grid, Header, stated_names
from hmfseg.io.images.stored import Cache, StoredImage, damaged_error, is_transposed
from hmfseg.windows import Window

_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # listing a large folder for each window is slow
    "GTIFF_DIRECT_IO": "YES",  # uncompressed rows are read in part, however wide
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}
_STRIP_ROWS = 64  # compressed strips are decoded and kept in bands of about this height
_DECODING_DRIVERS = ("GTiff", "JP2OpenJPEG", "VRT")  # the others cannot read a window quickly
_OPENING = threading.Lock()  # the filter of warnings is one for all threads


@contextmanager
def quiet_opening() -> Iterator[None]:
    """Keep rasterio from warning of a file with no transform."""
    with _OPENING, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


@dataclass(frozen=True, slots=True)
class _GdalFile:
    path: Path
    driver: str
    strip_rows: int = 0  # of each band that is kept; 0 where a window is cheap to read alone

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Open the file as a rasterio dataset, for the length of a block.

        A dataset serves one thread, and closing it frees the blocks that GDAL has decoded.
        """
        try:
            with rasterio.Env(**_OPTIONS):
                with quiet_opening():
                    dataset = rasterio.DatasetReader(self.path.absolute(), driver=self.driver)
                with dataset:
                    yield dataset
        except RasterioIOError as error:
            raise damaged_error(str(self.path), error.__cause__ or error) from error

    def numbers(self, window: Window) -> Array:
        with self.open() as dataset:
            dtype = np.result_type(*dataset.dtypes)
            numbers = np.empty((*window.shape, dataset.count), dtype)
            bands, place = np.moveaxis(numbers, 2, 0), _place(window)
            if len(set(dataset.dtypes)) == 1:
                dataset.read(out=bands, window=place)
            else:
                bands[:] = [dataset.read(band, window=place) for band in dataset.indexes]
        return numbers

    def numbers_by_strips(self, window: Window, cache: Cache, image: StoredImage) -> Array:
        """Read a window from whole strips, which the cache keeps for the next window."""
        (rows, columns), height = image.header.shape, self.strip_rows
        numbers = np.empty((*window.shape, image.bands), image.dtype)
        tops = range(window.top // height * height, window.bottom, height)
        strips = [Window(top, 0, min(top + height, rows), columns) for top in tops]
        size = height * columns * image.bands * image.dtype.itemsize
        chunks = {strip: (strip, numbers) for strip in strips}
        cache.assemble(window, chunks, lambda strip: kept(image.name, self.numbers(strip)), size)
        return numbers

    def masks(self, window: Window, bands: list[int]) -> Array:
        with self.open() as dataset:
            return dataset.read_masks(bands, window=_place(window))


def _place(window: Window) -> tuple[tuple[int, int], tuple[int, int]]:
    return (window.top, window.bottom), (window.left, window.right)


def open_with_gdal(path: Path, driver: str, plain: StoredImage | None) -> StoredImage:
    """Add what GDAL reads in a file: its grid, band names and scales, gaps and pixels.

    `plain` is the file as its format's own reader sees it, which knows stacks and colours.
    """
    file = _GdalFile(path, driver)
    with file.open() as dataset:
        stored = plain or _virtual(file, dataset)
        if grid := _grid(dataset):
            stored = _on_grid(stored, grid)
        own = stored.header.planes, stored.bands, stored.header.shape
        # GDAL sees only the first page of a stack, never turns it, and makes CMYK into RGB.
        if own != (1, dataset.count, dataset.shape) or stored.orientation > 1 or stored.cmyk:
            return stored
        stored = _with_gaps(_with_band_metadata(stored, dataset), file, dataset)
        if driver in _DECODING_DRIVERS:
            stored = _with_pixels(stored, file, dataset)
    if grid and stored.footprint is None and stored.alpha != "yes" and stored.palette is None:
        return replace(stored, collar=Collar(stored))
    return stored


def _virtual(file: _GdalFile, dataset: Any) -> StoredImage:
    palette = None
    if dataset.colorinterp == (ColorInterp.palette,) and dataset.dtypes[0] in ("uint8", "uint16"):
        colours = dataset.colormap(1)
        palette = np.zeros((max(len(colours), np.iinfo(dataset.dtypes[0]).max + 1), 3), np.uint8)
        palette[list(colours)] = np.array(list(colours.values()))[:, :3]
    has_alpha = dataset.count > 1 and dataset.colorinterp[-1] == ColorInterp.alpha
    return StoredImage(
        str(file.path),
        Header(dataset.shape, map_format=TIFF, tiled=True),
        dataset.count,
        np.result_type(*dataset.dtypes),
        lambda plane, window, cache: file.numbers(window),
        windowed=True,
        palette=palette,
        alpha="maybe" if has_alpha else "no",
    )


def _grid(dataset: Any) -> Grid | None:
    points, crs = dataset.gcps
    rpcs, affine = dataset.tags(ns="RPC"), dataset.transform
    # GDAL gives the identity for a file that has no transform.
    transform = None if affine.is_identity or affine.is_degenerate else tuple(affine)[:6]
    crs = dataset.crs or crs
    if not (transform or points or rpcs or crs):
        return None
    gcps = () if transform else tuple((p.row, p.col, p.x, p.y, p.z or 0) for p in points)
    return Grid(crs.to_wkt() if crs else None, transform, gcps, rpcs)


def _on_grid(stored: StoredImage, grid: Grid) -> StoredImage:
    """Give an image its grid, and the pixel size that follows from it.

    GIS programs ignore the orientation, and read the tiles that are left out as 0 or nodata.
    """
    rows, columns = stored.header.shape[:: -1 if is_transposed(stored.orientation) else 1]
    size, varies = size_on_grid(grid, (rows, columns))
    header = replace(
        stored.header, shape=(rows, columns), grid=grid, pixel_size=size, size_varies=varies
    )
    return replace(stored, header=header, orientation=1, obscured=None)


def _with_band_metadata(stored: StoredImage, dataset: Any) -> StoredImage:
    header = stored.header
    if names := stated_names([name or "" for name in dataset.descriptions]):
        header = replace(header, channel_names=names)
    scales, offsets = tuple(dataset.scales), tuple(dataset.offsets)
    if not (np.isfinite([scales, offsets]).all() and all(scales)):
        raise damaged_error(
            stored.name, f"its bands have the scales {scales} and offsets {offsets}"
        )
    if set(scales) != {1} or any(offsets):
        header = replace(header, scales=scales, offsets=offsets)
    return replace(stored, header=header)


def _with_gaps(stored: StoredImage, file: _GdalFile, dataset: Any) -> StoredImage:
    """Add the gaps that GDAL's masks and nodata values mark.

    Alpha and one nodata value are left to `Plane`, which treats all formats alike.
    """
    flags = dict(zip(dataset.indexes, map(set, dataset.mask_flag_enums), strict=True))
    values = dataset.nodatavals[: dataset.count - (stored.alpha != "no")]
    is_one_value = len(set(map(repr, values))) == 1
    if is_one_value and stored.transparent is None and values[0] is not None:
        stored = replace(stored, nodata=values[0])
    left = {MaskFlags.all_valid, MaskFlags.alpha}
    if is_one_value or stored.transparent is not None:
        flags = {band: flag for band, flag in flags.items() if flag != {MaskFlags.nodata}}
    bands = [band for band, flag in flags.items() if not flag & left]
    if not bands:
        return stored
    is_shared = MaskFlags.per_dataset in flags[bands[0]]
    bands, count = bands[:1] if is_shared else bands, stored.bands

    def band_gaps(plane: int, window: Window, cache: Cache) -> Array:
        gaps = np.zeros((count, *window.shape), np.uint8)
        gaps[np.subtract(bands, 1)] = (file.masks(window, bands) == 0) * MISSING
        return gaps

    def footprint(plane: int, window: Window, cache: Cache) -> Array:
        return np.asarray(file.masks(window, bands).all(axis=0))

    return replace(stored, footprint=footprint, band_gaps=None if is_shared else band_gaps)


def _with_pixels(stored: StoredImage, file: _GdalFile, dataset: Any) -> StoredImage:
    height, width = dataset.block_shapes[0]
    if dataset.compression and width == dataset.width and file.driver == "GTiff":
        file = replace(file, strip_rows=-(-_STRIP_ROWS // height) * height)
    header = stored.header

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        if file.strip_rows and window.shape != header.shape:
            numbers = file.numbers_by_strips(window, cache, stored)
        else:
            numbers = file.numbers(window)
        return numbers.astype(stored.dtype, copy=False)

    return replace(stored, decode=decode, decode_band=None)
