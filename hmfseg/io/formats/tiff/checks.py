"""Refusing a TIFF that tifffile would read in part, and say nothing."""

import math
import re
import struct
from typing import Any

import numpy as np
from tifffile import COMPRESSION

from hmfseg import limits
from hmfseg.io.images.stored import check_limit, damaged_error

JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.JPEG_LOSSY, COMPRESSION.ALT_JPEG)
_NEVER_END_IN_ZEROS = (COMPRESSION.LZW, COMPRESSION.PACKBITS, *JPEG)
_ZEROS = "it ends in zero bytes, as after a broken copy"
_SHORTEST_TAIL = 16  # bytes: writers pad with fewer
_FEWEST_LEVELS = 8  # distinct bytes in a row of an image; a mask's rows may end anywhere


def check_complete(name: str, tiff: Any) -> None:
    """Raise an InputError if a TIFF was cut short, or its end was filled with zeros.

    tifffile stops at a page that points past the end, which would lose planes unnoticed.
    """
    if not tiff.pages:
        raise damaged_error(name, "it has no pages")
    form, file = tiff.tiff, tiff.filehandle
    file.seek(tiff.pages.next_page_offset)
    (following,) = struct.unpack(form.offsetformat, file.read(form.offsetsize))
    if following >= file.size:
        raise damaged_error(name, f"the pages after page {len(tiff.pages)} are missing")
    if tiff.is_ome:  # tifffile makes a list as long as the header asks
        for attributes in re.findall(r"<(?:\w+:)?Pixels\s[^>]*", tiff.ome_metadata):
            declared = math.prod(map(int, re.findall(r"\sSize[CZT]=.(\d+)", attributes)))
            check_limit(name, declared, limits.MAX_PAGES, "planes and channels")
    zeros = _start_of_zeros(file)
    if file.size - zeros >= _SHORTEST_TAIL and _is_cut(tiff, zeros):
        raise damaged_error(name, _ZEROS)


def _start_of_zeros(file: Any) -> int:
    end, size = file.size, 4096
    while True:  # a TIFF starts with bytes that are not 0
        file.seek(start := max(end - size, 0))
        if kept := len(file.read(end - start).rstrip(b"\0")):
            return start + kept
        end, size = start, 2**20


def _is_cut(tiff: Any, zeros: int) -> bool:
    """Tell whether the zeros from this place to the end of the file cannot be black pixels."""
    tiff.filehandle.seek(tiff.pages.next_page_offset - 12)
    if not any(tiff.filehandle.read(12)):  # the last tag of the last page
        return True
    # Overviews come last in the list of pages, but may come first in the file.
    return any(_loses_pixels(tiff.pages[index].aspage(), zeros) for index in (0, -1))


def _loses_pixels(page: Any, zeros: int) -> bool:
    file = page.parent.filehandle
    segments = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if any(length and not start for start, length in segments):
        return True
    if page.is_contiguous and len(page.parent.pages) == 1:  # it may head a whole ImageJ stack
        segments = [(segments[0][0], file.size - segments[0][0])]
    end = max((start + length for start, length in segments), default=0)
    if page.compression == COMPRESSION.NONE:
        starts = [start for start, length in segments if start < zeros < start + length]
        return bool(starts) and _breaks_off(page, starts[0], zeros, end)
    if any(start >= zeros and length for start, length in segments):
        return True
    file.seek(zeros - 2)
    is_padded_jpeg = page.compression in JPEG and file.read(2) == b"\xff\xd9"
    is_short = page.compression in _NEVER_END_IN_ZEROS and end - zeros >= _SHORTEST_TAIL
    return is_short and not is_padded_jpeg


def _breaks_off(page: Any, start: int, zeros: int, end: int) -> bool:
    """Tell whether a picture that fills its rows stops in the middle of one.

    No outline does that.
    """
    pixel_bytes = page.shaped[-1] * page.bitspersample // 8
    width = page.tilewidth if page.is_tiled else page.imagewidth
    row_bytes = width * pixel_bytes
    if not row_bytes or end - zeros < row_bytes or zeros < row_bytes:
        return False
    column = -(-((zeros - start) % row_bytes) // pixel_bytes)
    if not 0 < column < width - 2:  # the last pixels of a whole row may be 0 by chance
        return False
    file = page.parent.filehandle
    file.seek(zeros + (start - zeros) % pixel_bytes - row_bytes)
    before = np.frombuffer(file.read(row_bytes), np.uint8).reshape(width, pixel_bytes)
    is_lit = np.count_nonzero(before, axis=1) > 0
    above_is_full = is_lit[: width - column].mean() > 0.95
    is_chance = (1 - is_lit.mean()) ** (width - column) > 1e-6
    has_levels = len(np.unique(before)) >= _FEWEST_LEVELS
    return bool(above_is_full and is_lit.mean() > 0.95 and has_levels and not is_chance)
