"""Writing a map as a PNG."""

from collections.abc import Mapping
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from hmfseg.arrays import Array

_QUICKEST = 1  # zlib's level
_MOST_DOTS_AN_INCH = 1e8  # a PNG counts pixels a metre in 32 bits


def write_png(
    path: Path,
    pixels: Array,
    palette: Array | None,
    texts: Mapping[str, str],
    dots_an_inch: tuple[float, float] | None,
) -> None:
    """Write (rows, columns, bands) of 8 bits, or one band of 16, with ASCII texts."""
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if palette is not None:
        picture.putpalette(palette.tobytes())
    info = PngInfo()
    for key, text in texts.items():
        info.add_text(key, text)
    dpi = dots_an_inch and tuple(min(dots, _MOST_DOTS_AN_INCH) for dots in dots_an_inch)
    picture.save(path, "PNG", pnginfo=info, dpi=dpi, compress_level=_QUICKEST)
