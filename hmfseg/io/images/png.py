"""Decoding a plain PNG photograph in half of Pillow's time, which is a sixth of segmenting it."""

import struct
import zlib
from typing import Any

import numpy as np
from imagecodecs import DeflateError, deflate_decode

from hmfseg.arrays import Array
from hmfseg.jit import inline, lean_kernel
from hmfseg.simd import item

_BANDS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)


def decode_png(data: bytes) -> Array | None:
    """(rows, columns, bands). None if it is interlaced, has a palette, or is damaged in any way."""
    columns, rows, bits, kind, *methods = struct.unpack_from(">2I5B", data, 16)
    if bits < 8 or kind not in _BANDS or any(methods) or not (stream := _stream(memoryview(data))):
        return None
    step = _BANDS[kind] * bits // 8
    lines = np.zeros((1 + rows, 1 + columns * step), np.uint8)  # under a row of zeros
    try:
        size = len(deflate_decode(stream, out=lines[1:].reshape(-1).data))
    except DeflateError:
        return None
    if size != lines[1:].size or lines[:, 0].max() > _PAETH:
        return None
    _unfilter(lines, step)
    return lines[1:, 1:].view(f">u{bits // 8}").astype(f"u{bits // 8}").reshape(rows, columns, -1)


def _stream(data: memoryview) -> bytes | None:
    """The compressed pixels, if every chunk up to the last is whole."""
    parts: list[memoryview] = []
    start = 8
    while (end := start + 8 + int.from_bytes(data[start : start + 4])) + 4 <= len(data):
        if zlib.crc32(data[start + 4 : end]) != int.from_bytes(data[end : end + 4]):
            break
        if (name := data[start + 4 : start + 8]) == b"IEND":
            return b"".join(parts)
        if name == b"IDAT":
            parts.append(data[start + 8 : end])
        start = end + 4
    return None


@inline
def _byte(line: Array, place: int) -> Any:
    return np.intp(item(line, place)) if place >= 0 else 0


@inline
def _paeth(left: int, above: int, corner: int) -> int:
    """The one that is nearest to left + above - corner, and of equals the first."""
    # Masks stand in for branches, which no processor could predict.
    pivot, low, high = 3 * corner - left - above, min(left, above), max(left, above)
    nearer = low + ((corner - low) & ((pivot - high) >> 63))
    return high + ((nearer - high) & ((low - pivot) >> 63))


@lean_kernel
def _unfilter(lines: Array, step: int) -> None:
    """Add to each byte what its row's filter predicts from those `step` before it and above it."""
    for r in range(1, len(lines)):
        method, line, upper, left = lines[r, 0], lines[r, 1:], lines[r - 1, 1:], 0
        for c in range(len(line) if method == _UP else 0):
            line[c] += upper[c]
        for c in range(0 if method in (_NONE, _UP) else len(line)):
            if step > 1:  # else it waits in a register
                left = _byte(line, c - step)
            if method == _AVERAGE:
                left = (left + _byte(upper, c)) >> 1
            elif method == _PAETH:
                left = _paeth(left, _byte(upper, c), _byte(upper, c - step))
            left = (left + _byte(line, c)) & 255
            line[c] = left
