"""The pixels of a painter's file that were accepted from a model, and not painted.

They teach like any label, but they are a model's own opinion, so no score may count them. The
file's metadata lists them, so that no copy or crash can part them from their labels.
"""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Bools, Indices
from hmfseg.io.images.stored import Cache, StoredImage, reading
from hmfseg.windows import Window

SIDE = 256  # of the squares in which they are stored, which are the painter's


def pack_square(is_accepted: Bools) -> str:
    """Encode one square as text. Its unlabelled pixels may have either value."""
    return b64encode(zlib.compress(np.packbits(is_accepted).tobytes())).decode()


def accepted_metadata(
    squares: Mapping[tuple[int, int, int], str], in_file_order: bool
) -> dict[str, Any]:
    """Return the metadata for some squares, each given by its plane, top and left in the image.

    A file that is `in_file_order` has other axes than its image has when it is read.
    """
    listed = [[*corner, text] for corner, text in sorted(squares.items())]
    return {"accepted": {"squares": listed, "on_image": in_file_order}} if listed else {}


def accepted_layer(mask: StoredImage, image: StoredImage | None = None) -> StoredImage | None:
    """Return an image that is 1 at a mask's accepted pixels, or None if it has none.

    It has yet to be conformed to the mask's `image`.
    """
    with reading(mask.name):
        record = json.loads(mask.metadata or "{}").get("accepted")
        if not record:
            return None
        squares = {tuple(map(int, corner)): str(text) for *corner, text in record["squares"]}
        header = image.header if image and record["on_image"] else mask.header

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        flags = np.zeros((*window.shape, 1), np.uint8)
        spans = (window.top, window.bottom), (window.left, window.right)
        for top, left in product(*(range(low - low % SIDE, high, SIDE) for low, high in spans)):
            if text := squares.get((plane, top, left)):
                data = zlib.decompressobj().decompress(b64decode(text), SIDE**2 // 8)
                bits = np.unpackbits(np.frombuffer(data, np.uint8)).reshape(SIDE, SIDE, 1)
                part = window.overlap(square := Window(top, left, top + SIDE, left + SIDE))
                flags[part.within(window).slices] = bits[part.within(square).slices]
        return flags

    return StoredImage(mask.name, header, 1, np.dtype(np.uint8), decode, windowed=True)


def read_accepted(layer: StoredImage, plane: int, window: Window) -> Bools:
    """Tell which pixels of a window were accepted, from a mask's `accepted` layer."""
    return layer.read(plane, window, Cache())[..., 0] != 0


@dataclass(frozen=True, slots=True)
class AcceptedPlane:
    """One plane of an `accepted` layer as a `LabelRaster`, with no label at other pixels."""

    layer: StoredImage
    plane: int

    def read(self, window: Window) -> Indices:
        is_accepted = read_accepted(self.layer, self.plane, window)
        return np.where(is_accepted, np.uint8(0), np.uint8(UNLABELLED))


def without_accepted(mask: StoredImage) -> StoredImage:
    """Return a conformed mask that does not cover its accepted pixels."""
    if not (accepted := mask.accepted):
        return mask

    def footprint(plane: int, window: Window, cache: Cache) -> Bools:
        is_painted = ~read_accepted(accepted, plane, window)
        return is_painted & mask.footprint(plane, window, cache) if mask.footprint else is_painted

    return replace(mask, footprint=footprint)
