"""Writing a PNG twice as fast as Pillow. imagecodecs is as fast, but has no palette or text."""

import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hmfseg.arrays import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES, _INDEXED = {1: 0, 3: 2, 4: 6}, 3  # by the number of bands
_UP = 2  # the filter that subtracts the row above, which leaves little of a map but zeros
_LONGEST_CHUNK = 2**24
_INCH = 0.0254


def write_png(
    path: Path,
    pixels: Array,
    palette: Array | None,
    texts: Mapping[str, str],
    dots_an_inch: tuple[float, float] | None,
) -> None:
    """`pixels` are (rows, columns, bands) of 8 or 16 bits. The texts are ASCII."""
    from imagecodecs import zlibng_encode

    rows, columns, bands = pixels.shape
    kind = _COLOUR_TYPES[bands] if palette is None else _INDEXED
    chunks = [(b"IHDR", struct.pack(">2I5B", columns, rows, 8 * pixels.itemsize, kind, 0, 0, 0))]
    if palette is not None:
        chunks.append((b"PLTE", palette.tobytes()))
    chunks += [(b"tEXt", f"{key}\0{text}".encode()) for key, text in texts.items()]
    if dots_an_inch:
        dots = (min(int(each / _INCH + 0.5), 2**32 - 1) for each in dots_an_inch)
        chunks.append((b"pHYs", struct.pack(">2IB", *dots, 1)))

    stored = (
        np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(rows, -1).view("u1")
    )
    lines = np.empty((rows, 1 + stored.shape[1]), np.uint8)
    lines[:, 0], lines[0, 1:] = _UP, stored[0]
    np.subtract(stored[1:], stored[:-1], out=lines[1:, 1:])
    data = bytes(zlibng_encode(lines.ravel(), level=2))  # type: ignore[arg-type]
    chunks += [
        (b"IDAT", data[at : at + _LONGEST_CHUNK]) for at in range(0, len(data), _LONGEST_CHUNK)
    ]
    with path.open("wb") as file:
        file.write(_SIGNATURE)
        for name, body in (*chunks, (b"IEND", b"")):
            checksum = zlib.crc32(body, zlib.crc32(name))
            file.writelines([struct.pack(">I", len(body)), name, body, struct.pack(">I", checksum)])
