"""JPEG and JPEG 2000."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hmfseg.arrays import Array
from hmfseg.io.formats.pictures import PictureReader
from hmfseg.io.images.stored import damaged_error

_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_GEO_BOXES = (b"gml.data", bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"))  # GMLJP2, GeoJP2


class JpegReader(PictureReader):
    """Reads a JPEG with imagecodecs where that is safe, and else with Pillow."""

    plugin, most_pixels_a_bit = "Jpeg", 128

    def is_lossy(self) -> bool:
        return True

    def decode(self) -> Array:
        data = self.path.read_bytes()
        if data[-1] == 0 and data.rfind(_END_OF_IMAGE) < data.rfind(_START_OF_SCAN):
            raise damaged_error(str(self.path), "it ends in zero bytes, as after a broken copy")
        # imagecodecs is twice as fast as Pillow, but would not notice that the end is missing.
        if not data.endswith(_END_OF_IMAGE) or self.bands > 3:
            return super().decode()
        from imagecodecs import jpeg8_decode

        return _decode_with(jpeg8_decode, data, self)


class Jpeg2000Reader(PictureReader):
    """Reads a JPEG 2000 file, with imagecodecs if it has colour of more than 8 bits."""

    plugin = "Jpeg2K"

    def deep_bands(self, picture: Any) -> int:
        bands, head = len(picture.getbands()), self.head
        if bands == 1:
            return 0
        is_bare_stream = head.startswith(b"\xff\x4f\xff\x51")
        bits = head[42 if is_bare_stream else head.index(b"ihdr") + 14] % 128 + 1
        return bands if bits > 8 else 0

    def needs_gdal(self) -> bool:
        return any(box in self.head for box in _GEO_BOXES)

    def decode(self) -> Array:
        if not self.is_deep:
            return super().decode()
        from imagecodecs import jpeg2k_decode

        return _decode_with(jpeg2k_decode, self.path.read_bytes(), self)


def _decode_with(decoder: Callable[[bytes], Array], data: bytes, reader: PictureReader) -> Array:
    return np.atleast_3d(decoder(data))[..., : reader.bands].reshape(*reader.shape, reader.bands)
