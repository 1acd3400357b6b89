"""Making sense of a TIFF's header: which pages are channels, which are planes, what they hold."""

import html
import math
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from hmfseg import limits
from hmfseg.arrays import Array
from hmfseg.errors import InputError
from hmfseg.io.format_table import TIFF
from hmfseg.io.formats.tiff.checks import JPEG, check_complete
from hmfseg.io.formats.tiff.colour import JPEG_2000
from hmfseg.io.formats.tiff.data_bar import with_drawn_bar
from hmfseg.io.formats.tiff.metadata import GEO_TAGS, with_tiff_metadata
from hmfseg.io.formats.tiff.pages import Pages
from hmfseg.io.formats.tiff.series import ome_pixels, series_named
from hmfseg.io.images.header import Header
from hmfseg.io.images.stored import (
    METADATA_KEY,
    ORIENTATION_TAG,
    Decode,
    StoredImage,
    check_decodable,
    check_limit,
    damaged_error,
    is_transposed,
)
from hmfseg.io.series_paths import file_of
from hmfseg.units import Overrides

GDAL_METADATA, GDAL_NODATA = 42112, 42113
_CHANNEL_AXES = "CSE"  # channel, sample, wavelength
_UNREAD_COLOURS = (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)
_MOST_UNMARKED_BANDS = 32


def is_stack(path: Path) -> bool:
    """Tell whether a TIFF has several planes. A damaged one fails by name when it is read."""
    with suppress(Exception), tifffile.TiffFile(path, _multifile=False) as tiff:
        sized = zip(tiff.series[0].axes, tiff.series[0].shape, strict=True)
        return any(size > 1 and axis not in "YXCS" for axis, size in sized)
    return False


def read_tiff(path: Path, overrides: Overrides) -> StoredImage:
    """Read a TIFF's header with tifffile. Parts that only GDAL understands set `needs_gdal`."""
    name, file = str(path), file_of(path)
    # Each file of a multi-file OME set stands alone, as it does in the batch.
    with tifffile.TiffFile(file, _multifile=False) as tiff:
        check_complete(name, tiff)
        parts, axes, shape = _main_series(tiff, path)
        page = parts[0].keyframe
        if page.photometric in _UNREAD_COLOURS and page.compression not in (*JPEG, *JPEG_2000):
            raise InputError(f"{name}: {page.photometric.name} colour is not read; save it as RGB")
        orientation = int(page.tags.valueof(ORIENTATION_TAG, 0))
        sideways = is_transposed(orientation)

        stack = [i for i, axis in enumerate(axes) if axis not in "YX" + _CHANNEL_AXES]
        channels = [i for i, axis in enumerate(axes) if axis in _CHANNEL_AXES]
        bands = math.prod(shape[i] for i in channels)
        rows, columns = (shape[axes.index(axis)] for axis in ("XY" if sideways else "YX"))
        header = Header(
            (rows, columns),
            map_format=TIFF,
            tiled=page.is_tiled,
            stack_axes="".join(axes[i] for i in stack),
            stack_shape=tuple(shape[i] for i in stack),
        )
        check_limit(name, header.planes * bands, limits.MAX_PAGES, "planes and channels")
        check_limit(name, rows * columns, limits.MAX_PIXELS, "pixels")

        leading, decode_band, omitted = len(axes) - len(page.axes), None, None
        own_shape = page.imagedepth, page.imagelength, page.imagewidth
        is_paged = own_shape == (1, *(shape[axes.index(axis)] for axis in "YX"))
        if is_paged and re.fullmatch("[CSE]?YX[CSE]?", axes[leading:]):
            pages = Pages(file, page, *_segments(name, parts), page.nodata, sideways)
            order = [i for i in stack + channels if i < leading]
            numbering = np.arange(len(pages.offsets)).reshape(shape[:leading]).transpose(order)
            decode = _by_windows(pages, numbering.reshape(header.planes, -1))
            windowed = pages.windowed
            if not pages.lengths.all():
                omitted = _omitted(pages, numbering.reshape(header.planes, -1))
            if header.planes == pages.bands == 1:
                decode_band = _by_windows(pages, numbering.reshape(-1, 1))
        else:
            check_decodable(name, rows * columns * header.planes, bands * page.dtype.itemsize)
            order = [*stack, axes.index("Y"), axes.index("X"), *channels]
            decode, windowed = _whole(path, shape, order, len(stack)), False

        stored = StoredImage(
            name,
            with_tiff_metadata(header, tiff, page, ome_pixels(tiff, parts[0]), bands, sideways),
            bands,
            np.dtype(page.dtype),
            decode,
            windowed=windowed,
            orientation=orientation,
            channel_axis=channels[0] if channels and channels[0] < axes.index("Y") else None,
            bits=min(page.bitspersample, 8),
            nodata=_nodata(page),
            lossy=page.compression in JPEG,
            metadata=_map_metadata(page),
            decode_band=decode_band,
        )
        is_from_gdal = stored.metadata is None and (
            GDAL_METADATA in page.tags
            or GDAL_NODATA in page.tags
            or any(series.keyframe.is_mask for series in tiff.series)
        )
        is_for_gdal = is_from_gdal or any(code in page.tags for code in GEO_TAGS)
        stored = replace(stored, has_display_table=tiff.is_imagej)
        if omitted and not (is_for_gdal or stored.metadata):  # GDAL leaves out tiles of 0 or nodata
            stored = replace(stored, obscured=partial(stored.upright, omitted))
        if tiff.is_sem and not tiff.is_fei:
            stored = with_drawn_bar(stored)
        needs_gdal = is_for_gdal or page.compression == COMPRESSION.LERC
        return replace(_with_colour(stored, page), needs_gdal=needs_gdal)


def _main_series(tiff: Any, path: Path) -> tuple[list[Any], str, tuple[int, ...]]:
    """Return the series that make up the image at `path`, and its axes and shape."""
    parts = series_named(tiff, path)
    first = parts[0]
    gave_up = tiff.is_imagej and first.kind == "generic"
    if gave_up and len(tiff.pages) < tiff.imagej_metadata.get("images", 1):
        if _is_one_pixel_wide(tiff):
            sizes = [tiff.imagej_metadata.get(key, 1) for key in ("frames", "slices", "channels")]
            sized = [(axis, size) for axis, size in zip("TZC", sizes, strict=True) if size > 1]
            axes = "".join(axis for axis, _ in sized) + "YX"
            return [first], axes, (*(size for _, size in sized), first.keyframe.imagewidth, 1)
        raise EOFError("some of its planes are missing")
    sized = list(zip(first.axes, first.shape, strict=True))
    sized = [(axis, size) for axis, size in sized if size > 1 or axis in "YX"]
    axes, shape = "".join(axis for axis, _ in sized), tuple(size for _, size in sized)
    if len(parts) > 1:  # written a plane at a time
        return parts, "I" + axes, (len(parts), *shape)
    if axes == "QYX" and shape[2] <= _MOST_UNMARKED_BANDS and shape[2] < min(shape[:2]):
        return parts, "YXC", shape  # tifffile saves (rows, columns, bands) as a page for each row
    return parts, axes, shape


def _is_one_pixel_wide(tiff: Any) -> bool:
    """Tell whether tifffile wrote an ImageJ stack one pixel wide, as a row for each plane."""
    page, last = tiff.pages.first, tiff.pages[-1]
    ends_there = len(tiff.pages) > 1 or (
        last.dataoffsets[-1] + last.databytecounts[-1] == tiff.filehandle.size
    )
    rows = len(tiff.pages) * page.imagelength
    return page.software == "tifffile.py" and rows == tiff.imagej_metadata["images"] and ends_there


def _segments(name: str, parts: list[Any]) -> tuple[Array, Array]:
    """Return where each tile or strip of each page starts, and its length."""
    offsets, lengths = [], []
    for series in parts:
        page = series.keyframe
        if series.is_truncated:  # ImageJ describes only the first page of a large stack
            steps = np.arange(series.size // page.size)[:, None] * page.nbytes
            offsets += list(steps + page.dataoffsets)
            lengths += [page.databytecounts] * len(steps)
            continue
        for frame in series:
            if frame is None:
                raise damaged_error(name, "some of its planes are missing")
            offsets.append(frame.dataoffsets)
            lengths.append(frame.databytecounts)
    return np.array(offsets, np.int64), np.array(lengths, np.int64)


def _by_windows(pages: Pages, pages_of_plane: Array) -> Decode:
    return lambda plane, window, cache: pages.read(pages_of_plane[plane].tolist(), window, cache)


def _omitted(pages: Pages, pages_of_plane: Array) -> Decode:
    return lambda plane, window, cache: pages.omitted(pages_of_plane[plane].tolist(), window)


def _whole(path: Path, shape: tuple[int, ...], order: list[int], stack_axes: int) -> Decode:
    """Return a decoder that reads all at once, for a file whose pages are not planes."""

    def decode_whole() -> Array:
        with tifffile.TiffFile(file_of(path), _multifile=False) as tiff:
            parts = [series.asarray(maxworkers=1) for series in series_named(tiff, path)]
        numbers = np.reshape(parts, shape).transpose(order)
        planes = math.prod(numbers.shape[:stack_axes])
        return numbers.reshape(planes, *numbers.shape[stack_axes : stack_axes + 2], -1)

    return lambda plane, window, cache: cache.whole(decode_whole)[plane][window.slices]


def _nodata(page: Any) -> float | None:
    text = page.tags.valueof(GDAL_NODATA)  # `page.nodata` is 0 when the tag is absent
    return float(text.replace(",", ".")) if text else None


def _map_metadata(page: Any) -> str | None:
    found = re.search(
        f'<Item name="{METADATA_KEY}">(.*?)</Item>', str(page.tags.valueof(GDAL_METADATA))
    )
    return found and html.unescape(html.unescape(found[1]))  # GDAL escapes twice


def _with_colour(stored: StoredImage, page: Any) -> StoredImage:
    if stored.bands != page.samplesperpixel:
        return stored  # pages are channels, and their colours are only for display
    marks = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    if stored.bands > 1 and page.extrasamples and page.extrasamples[-1] in marks:
        stored = replace(stored, alpha="maybe")
    if page.photometric == PHOTOMETRIC.MINISWHITE and stored.dtype.kind in "bu":
        return replace(stored, black=2**page.bitspersample - 1)
    if page.photometric == PHOTOMETRIC.SEPARATED and stored.dtype.kind == "u":
        return replace(stored, cmyk=stored.bands - len(page.extrasamples) == 4)
    is_indexed = stored.bands == 1 and stored.dtype.char in "?BH"
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None and is_indexed:
        listed = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        palette = np.zeros((max(len(listed), 256**stored.dtype.itemsize), 3), np.uint8)
        palette[: len(listed)] = listed
        return replace(stored, palette=palette)
    return stored
