"""Decoding the tiles of slides, whose colour space is often not the one that the tag states."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from hmfseg.arrays import Array
from hmfseg.errors import InputError

JPEG_2000 = (33003, 33004, 33005, 34712)
_APERIO_YCBCR = 33003  # tagged as RGB
_CODESTREAM = b"\xff\x4f\xff\x51"  # of JPEG 2000, with no container to state its colour space
_CODING_STYLE = b"\xff\x52"
_SAMPLING = slice(42, 51)  # for each of three components: its depth, and its steps across and down

DecodeSegment = Callable[[bytes, int], Array]


def segment_decoder(page: Any) -> DecodeSegment:
    """Return a function from a tile's bytes and index to its (rows, columns, samples)."""
    is_colour = page.samplesperpixel == 3 and page.planarconfig == PLANARCONFIG.CONTIG
    is_rgb, is_ycbcr = (page.photometric == tag for tag in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR))
    if page.compression in JPEG_2000 and (is_ycbcr or is_rgb):
        may_be_ycbcr = is_ycbcr or page.compression == _APERIO_YCBCR
        if is_colour and page.bitspersample == 8:
            return partial(_decode_jpeg_2000, may_be_ycbcr)
        if is_ycbcr:
            name = page.parent.filehandle.path
            raise InputError(f"{name}: this form of YCbCr is not read; save it as RGB")
    if page.compression == COMPRESSION.JPEG and is_colour and is_rgb and page.bitspersample == 8:
        return partial(_decode_jpeg, page.jpegtables)
    decode = partial(page.decode, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
    return lambda data, index: decode(data, index)[0][0]


def _decode_jpeg_2000(may_be_ycbcr: bool, data: bytes, index: int) -> Array:
    from imagecodecs import jpeg2k_decode

    numbers = jpeg2k_decode(data)
    if not (may_be_ycbcr and _decodes_as_stored(data)):
        return numbers
    size = numbers.shape[1], numbers.shape[0]
    return np.asarray(Image.frombytes("YCbCr", size, numbers.tobytes()).convert("RGB"))


def _decodes_as_stored(data: bytes) -> bool:
    """Say whether a JPEG 2000 stream leaves its colour space to the TIFF.

    The decoder gives RGB for a container, for subsampled chroma and for a component transform.
    """
    if not data.startswith(_CODESTREAM) or data[_SAMPLING][4] != 1:
        return False
    start = 2
    while data[start : start + 2] != _CODING_STYLE and start < len(data):
        start += 2 + int.from_bytes(data[start + 2 : start + 4])
    return not data[start + 8]


def _decode_jpeg(tables: bytes | None, data: bytes, index: int) -> Array:
    """Decode a tile that is tagged as RGB. It is, unless its own header says more."""
    from imagecodecs import jpeg_decode
    from PIL.JpegImagePlugin import JpegImageFile

    # The tables end with a marker of two bytes, and the tile starts with one.
    header = JpegImageFile(io.BytesIO(tables[:-2] + data[2:] if tables else data))
    is_subsampled = len({component[1:3] for component in header.layer}) > 1
    speaks = is_subsampled or "jfif" in header.info or "adobe" in header.info
    stored = None if speaks else PHOTOMETRIC.RGB
    return jpeg_decode(data, tables=tables, colorspace=stored, outcolorspace=PHOTOMETRIC.RGB)
