"""Making sense of a TIFF's header: which pages are channels, which are planes, what they hold."""

import html
import logging
import math
import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from hmfseg import limits
from hmfseg.arrays import Array
from hmfseg.errors import InputError
from hmfseg.io.images.stored import (
    NOTE,
    Cache,
    Decode,
    Header,
    Stored,
    check_decodable,
    check_limit,
    is_transposed,
    truncated,
)
from hmfseg.io.images.tiff_header import GEO_TAGS, with_scale
from hmfseg.io.images.tiff_windows import Pages
from hmfseg.windows import Window

GDAL_METADATA, GDAL_NODATA = 42112, 42113
_ORIENTATION = 274
_CHANNEL_AXES = "CSE"  # channel, sample, wavelength
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
_UNREAD_COLOURS = (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)
_MOST_UNMARKED_BANDS = 32

# Without a handler, tifffile's remarks on a damaged file would print beside our one line.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(path: Path) -> Stored:
    name = str(path)
    # Each file of a multi-file OME set stands alone, as it does in the batch.
    with tifffile.TiffFile(path, _multifile=False) as tiff:
        _check_complete(name, tiff)
        parts, axes, shape = _main_series(tiff)
        page = parts[0].keyframe
        if page.photometric in _UNREAD_COLOURS and page.compression not in (*_JPEG, 33003, 33005):
            raise InputError(f"{name}: {page.photometric.name} colour is not read; save it as RGB")
        # GIS programs ignore the orientation, and the map has to line up in them.
        is_map = any(code in page.tags for code in GEO_TAGS)
        orientation = 1 if is_map else int(page.tags.valueof(_ORIENTATION, 1))
        sideways = is_transposed(orientation)

        stack = [i for i, axis in enumerate(axes) if axis not in "YX" + _CHANNEL_AXES]
        channels = [i for i, axis in enumerate(axes) if axis in _CHANNEL_AXES]
        bands = math.prod(shape[i] for i in channels)
        rows, columns = (shape[axes.index(axis)] for axis in ("XY" if sideways else "YX"))
        header = Header(
            (rows, columns),
            is_tiff=True,
            tiled=page.is_tiled,
            stack_axes="".join(axes[i] for i in stack),
            stack_shape=tuple(shape[i] for i in stack),
        )
        check_limit(name, header.planes * bands, limits.MAX_PAGES, "planes and channels")
        check_limit(name, rows * columns, limits.MAX_PIXELS, "pixels")
        nodata = _nodata(page)

        leading, decode_band = len(axes) - len(page.axes), None
        if page.imagedepth == 1 and re.fullmatch("[CSE]?YX[CSE]?", axes[leading:]):
            pages = Pages(path, page, *_segments(name, parts), page.nodata, sideways)
            order = [i for i in stack + channels if i < leading]
            numbering = np.arange(len(pages.offsets)).reshape(shape[:leading]).transpose(order)
            decode = _by_windows(pages, numbering.reshape(header.planes, -1))
            windowed = pages.windowed
            if header.planes == pages.bands == 1:
                decode_band = _by_windows(pages, numbering.reshape(-1, 1))
        else:
            check_decodable(name, rows * columns * header.planes, bands * page.dtype.itemsize)
            order = [*stack, axes.index("Y"), axes.index("X"), *channels]
            decode, windowed = _whole(path, shape, order, len(stack)), False

        stored = Stored(
            name,
            with_scale(header, tiff, page, sideways),
            bands,
            np.dtype(page.dtype),
            decode,
            windowed=windowed,
            orientation=orientation,
            nodata=nodata,
            lossy=page.compression in _JPEG,
            note=_note(page),
            decode_band=decode_band,
        )
        return _with_internal_mask(_with_colour(stored, page, tiff.is_imagej), path, tiff)


def _check_complete(name: str, tiff: Any) -> None:
    """tifffile stops at a page that points past the end, which would lose planes unnoticed."""
    if not tiff.pages:
        raise truncated(name, "it has no pages")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    form = tiff.tiff
    (following,) = struct.unpack(form.offsetformat, tiff.filehandle.read(form.offsetsize))
    if following >= tiff.filehandle.size:
        raise truncated(name, f"the pages after page {len(tiff.pages)} are missing")
    if tiff.is_ome:  # tifffile makes a list as long as the header asks
        for attributes in re.findall(r"<(?:\w+:)?Pixels\s[^>]*", tiff.ome_metadata):
            declared = math.prod(map(int, re.findall(r"\sSize[CZT]=.(\d+)", attributes)))
            check_limit(name, declared, limits.MAX_PAGES, "planes and channels")


def _main_series(tiff: Any) -> tuple[list[Any], str, tuple[int, ...]]:
    """The series that make up the image, without thumbnails, and its axes and shape."""
    first = tiff.series[0]
    parts = [
        series
        for series in tiff.series
        if (series.shape, series.keyframe.hash) == (first.shape, first.keyframe.hash)
    ]
    gave_up = tiff.is_imagej and first.kind == "generic"
    if gave_up and len(tiff.pages) < tiff.imagej_metadata.get("images", 1):
        raise EOFError("some of its planes are missing")
    sized = list(zip(first.axes, first.shape, strict=True))
    sized = [(axis, size) for axis, size in sized if size > 1 or axis in "YX"]
    axes, shape = "".join(axis for axis, _ in sized), tuple(size for _, size in sized)
    if len(parts) > 1:  # written a plane at a time
        return parts, "I" + axes, (len(parts), *shape)
    if axes == "QYX" and shape[2] <= _MOST_UNMARKED_BANDS and shape[2] < min(shape[:2]):
        return parts, "YXC", shape  # tifffile saves (rows, columns, bands) as a page for each row
    return parts, axes, shape


def _segments(name: str, parts: list[Any]) -> tuple[Array, Array]:
    """Where each tile or strip of each page starts, and its length."""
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
                raise truncated(name, "some of its planes are missing")
            offsets.append(frame.dataoffsets)
            lengths.append(frame.databytecounts)
    return np.array(offsets, np.int64), np.array(lengths, np.int64)


def _by_windows(pages: Pages, pages_of_plane: Array) -> Decode:
    return lambda plane, window, cache: pages.read(pages_of_plane[plane].tolist(), window, cache)


def _whole(path: Path, shape: tuple[int, ...], order: list[int], stack_axes: int) -> Decode:
    """For the rare file whose pages are not planes of the image."""

    def decode_whole() -> Array:
        with tifffile.TiffFile(path, _multifile=False) as tiff:
            parts = [series.asarray(maxworkers=1) for series in _main_series(tiff)[0]]
        numbers = np.reshape(parts, shape).transpose(order)
        planes = math.prod(numbers.shape[:stack_axes])
        return numbers.reshape(planes, *numbers.shape[stack_axes : stack_axes + 2], -1)

    return lambda plane, window, cache: cache.whole(decode_whole)[plane][window.slices]


def _nodata(page: Any) -> float | None:
    text = page.tags.valueof(GDAL_NODATA)  # `page.nodata` is 0 when the tag is absent
    return float(text.replace(",", ".")) if text else None


def _note(page: Any) -> str | None:
    found = re.search(f'<Item name="{NOTE}">(.*?)</Item>', str(page.tags.valueof(GDAL_METADATA)))
    return found and html.unescape(html.unescape(found[1]))  # GDAL escapes twice


def _with_colour(stored: Stored, page: Any, is_imagej: bool) -> Stored:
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
        return replace(stored, palette=palette, palette_is_display=is_imagej)
    return stored


def _with_internal_mask(stored: Stored, path: Path, tiff: Any) -> Stored:
    """GDAL keeps the footprint of a JPEG-compressed scene as a page of its own: make it alpha."""
    if stored.header.planes > 1 or stored.alpha != "no" or stored.orientation != 1:
        return stored
    masks = [s for s in tiff.series if s.keyframe.is_mask and s.shape == stored.header.shape]
    if not masks or stored.palette is not None:
        return stored
    footprint = Pages(path, masks[0].keyframe, *_segments(stored.name, masks[:1]), 0, False)

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        opacity = footprint.read([0], window, Cache()).astype(stored.dtype)
        return np.concatenate([stored.decode(plane, window, cache), opacity], axis=2)

    return replace(stored, bands=stored.bands + 1, alpha="yes", decode=decode)
