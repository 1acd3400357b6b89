"""PNG, JPEG and the other formats that are decoded whole."""

import io
import logging
import shutil
import struct
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageMode

from hmfseg.arrays import Array
from hmfseg.errors import InputError
from hmfseg.io.images.header import INCH, Header, size_from_dpi
from hmfseg.io.images.stored import (
    DEFLATE_RATIO,
    METADATA_KEY,
    ORIENTATION_TAG,
    Cache,
    StoredImage,
    check_decodable,
    check_limit,
    is_transposed,
    truncated,
)
from hmfseg.windows import Window

_DECODERS = {"Jpeg": "jpeg8_decode", "Jpeg2K": "jpeg2k_decode"}
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_PIXELS_COPIED = 2**22
_PNG_INDEXED = 3  # the colour type of a PNG with a palette
_PNG_LONGEST_SIDE = 10**6  # libpng's limit

# libpng warns of every interlaced file. Real faults are raised.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def open_picture(path: Path, plugin: str, head: bytes) -> StoredImage:
    """Read the header of a file that starts with the bytes `head`."""
    name = str(path)
    # Opening a plugin's class loads no other plugin, and leaves the limit on size to us.
    module = import_module(f"PIL.{plugin}ImagePlugin")
    opener = getattr(module, f"{plugin}ImageFile")
    with opener(path) as picture:
        (columns, rows), mode, info = picture.size, picture.mode, picture.info
        bands, dtype = len(picture.getbands()), np.dtype(ImageMode.getmode(mode).typestr)
        deep = _deep_bands(plugin, head, picture)
        if deep or mode == "I":  # Pillow widens 16-bit PGM
            bands, dtype = deep or bands, np.dtype(np.uint16)
        check_decodable(name, rows * columns, bands * dtype.itemsize)
        _check_plausible(path, plugin, head, rows * columns, bands)
        if getattr(picture, "is_animated", False):
            raise InputError(f"{name}: is an animation; save its frames as a TIFF stack")
        if deep and plugin == "Ppm":
            raise InputError(f"{name}: 16-bit colour PPM is not read; save it as PNG or TIFF")
        palette = _palette(picture) if mode == "P" else None
        orientation = _orientation(picture)
        if plugin == "Png":
            check_limit(name, max(rows, columns), _PNG_LONGEST_SIDE, "pixels on one side")
            pixels_start = picture.tile[0].offset

    def decode_whole() -> Array:
        if plugin == "Png":
            return _decode_png(path, head, pixels_start).astype(dtype, copy=False)
        data = path.read_bytes() if deep or plugin == "Jpeg" else b""
        if plugin == "Jpeg" and data[-1] == 0 and data.rfind(_JPEG_END) < data.rfind(_JPEG_SCAN):
            raise truncated(name, "it ends in zero bytes, as after a broken copy")
        # For JPEG imagecodecs is twice as fast, but would not notice that the end is missing.
        if deep or (data.endswith(_JPEG_END) and bands < 4):
            import imagecodecs

            decoder = getattr(imagecodecs, _DECODERS[plugin])
            return np.atleast_3d(decoder(data))[..., :bands].reshape(rows, columns, bands)
        with opener(path) as picture:
            # Converting all at once would hold three copies.
            numbers, step = np.empty((rows, columns, bands), dtype), -(-_PIXELS_COPIED // columns)
            for top in range(0, rows, step):
                part = numbers[top : top + step]
                box = picture if step >= rows else picture.crop((0, top, columns, top + len(part)))
                part[:] = np.asarray(box, dtype).reshape(part.shape)
            return numbers

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        return cache.whole(decode_whole)[window.slices]

    return StoredImage(
        name,
        _header((rows, columns), info.get("dpi"), is_transposed(orientation)),
        bands,
        dtype,
        decode,
        orientation=orientation,
        palette=palette,
        alpha="yes" if mode in ("LA", "RGBA") else "no",
        transparent=_transparent_colour(info.get("transparency"), mode, plugin, head),
        cmyk=mode == "CMYK",
        lossy=plugin == "Jpeg" or (plugin == "WebP" and _is_lossy_webp(path)),
        metadata=info.get(METADATA_KEY),
    )


def _decode_png(path: Path, head: bytes, pixels_start: int) -> Array:
    """Decode a PNG with libpng, which refuses missing rows where Pillow leaves them black.

    libpng would apply a palette or a transparent colour. It gets neither, and so gives the numbers.
    """
    from imagecodecs import png_decode
    from PIL.PngImagePlugin import putchunk

    bits, is_indexed = head[24], head[25] == _PNG_INDEXED
    bare = io.BytesIO()
    bare.write(head[:8])
    putchunk(bare, b"IHDR", head[16:25], b"\0" if is_indexed else head[25:26], head[26:29])
    with path.open("rb") as file:
        file.seek(pixels_start - 8)  # a chunk starts with its length and name
        shutil.copyfileobj(file, bare)
    numbers = np.atleast_3d(png_decode(bare.getvalue()))
    if is_indexed and bits < 8:
        numbers //= _grey_step(bits)
    return numbers


def _grey_step(bits: int) -> int:
    """Return the factor by which grey of fewer than 8 bits is stretched to 255."""
    return max(255 // ((1 << bits) - 1), 1)


def _transparent_colour(key: Any, mode: str, plugin: str, head: bytes) -> tuple[int, ...] | None:
    """Return the one transparent colour of an image with no palette, as it is decoded."""
    if key is None or mode not in ("1", "L", "RGB", "I;16"):
        return None
    if mode == "1":
        return (int(key > 0),)
    step = _grey_step(head[24]) if plugin == "Png" else 1
    return tuple(step * value for value in np.atleast_1d(key).tolist())


def _orientation(picture: Any) -> int:
    try:  # The base method reads the headers already parsed; PNG's own would decode the pixels.
        return Image.Image.getexif(picture).get(ORIENTATION_TAG, 0)
    except (SyntaxError, ValueError, struct.error):  # viewers, too, pass over damaged EXIF
        return 0


def _deep_bands(plugin: str, head: bytes, picture: Any) -> int:
    """The number of bands if Pillow would cut them to 8 bits, else 0."""
    bands = len(picture.getbands())
    if plugin == "Png" and head[24] == 16:
        return {2: 3, 4: 2, 6: 4}.get(head[25], 0)  # by colour type
    if plugin == "Jpeg2K" and bands > 1:
        size_marker = head.find(b"\xff\x4f\xff\x51")
        bits = head[size_marker + 42 if size_marker == 0 else head.index(b"ihdr") + 14] % 128 + 1
        return bands if bits > 8 else 0
    if plugin == "Ppm" and bands > 1 and picture.tile[0].codec_name != "raw":
        return bands if picture.tile[0].args[-1] > 255 else 0
    return 0


def _check_plausible(path: Path, plugin: str, head: bytes, pixels: int, bands: int) -> None:
    """Decoders pad a stream that ends early, so a few bytes could pass for a huge blank image."""
    if plugin == "Png":
        fewest_bits = pixels * bands * head[24] / DEFLATE_RATIO
    else:
        fewest_bits = pixels / {"Jpeg": 128, "Gif": 1024, "Bmp": 32, "Ppm": 1}.get(plugin, np.inf)
    if 8 * path.stat().st_size < fewest_bits:
        raise truncated(str(path), f"far too short for the {pixels:,} pixels that it declares")


def _palette(picture: Any) -> Array:
    """All 256 entries, with opacity if any is transparent."""
    colours = Image.new("P", (1, 1))
    raw_mode, data = picture.palette.getdata()
    colours.putpalette(data, raw_mode)
    listed = np.reshape(colours.getpalette() or [], (-1, 3))
    palette = np.zeros((256, 4), np.uint8)
    palette[: len(listed), :3], palette[:, 3] = listed, 255
    opacity = picture.info.get("transparency")
    if opacity is None:
        return palette[:, :3]
    if isinstance(opacity, bytes):
        palette[: len(opacity), 3] = list(opacity)
    else:
        palette[opacity, 3] = 0
    return palette


def _header(shape: tuple[int, int], dpi: Any, transposed: bool) -> Header:
    step = -1 if transposed else 1
    rows, columns = shape[::step]
    if not dpi or not all(0 < float(value) < 1e8 for value in dpi):
        return Header((rows, columns))
    across, down = map(float, dpi[::step])
    size = size_from_dpi(across, down)
    return Header((rows, columns), resolution=(across, down), resolution_unit=INCH, pixel_size=size)


def _is_lossy_webp(path: Path) -> bool:
    """The chunk that holds the pixels may come after those of a profile or of opacity."""
    with path.open("rb") as file:
        file.seek(12)
        while len(chunk := file.read(8)) == 8 and not chunk.startswith(b"VP8L"):
            if chunk.startswith(b"VP8 "):
                return True
            length = int.from_bytes(chunk[4:], "little")
            file.seek(length + length % 2, 1)
    return False
