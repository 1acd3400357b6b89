"""Putting the pieces of a map into its file.

    form = label_form(classes, image.header)                 # small, and picklable
    piece = form.encode(plane, tile.core, labels)            # in any thread or process
    with open_map(folder / (stem + form.suffix), form) as add:
        add(piece)                                           # in one thread; any order works

A TIFF is streamed, and its pieces come compressed. A PNG is put together and saved at the end.
"""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.io.atomic import replacing, writing
from hmfseg.io.images.stored import NOTE
from hmfseg.io.maps.forms import MapForm, MapPiece
from hmfseg.windows import Window


@contextmanager
def open_map(path: Path, form: MapForm) -> Iterator[Callable[[MapPiece], None]]:
    """Give the function that adds a piece. The file appears only if the block succeeds."""
    with replacing(path) as temporary:
        writer: Any
        if form.is_tiff:
            from hmfseg.io.maps.tiff import TiffWriter

            writer = TiffWriter(temporary, form)
        else:
            writer = _PngWriter(temporary, form)
        missing = form.header.planes * Window.whole(form.header.shape).area

        def add(piece: MapPiece) -> None:
            nonlocal missing
            with writing(path):  # several maps are open at once: blame the right one
                writer.add(piece)
            missing -= piece.core.area

        yield add
        if missing:
            raise ValueError(f"the pieces of {path} do not add up to its image")
        writer.finish()


class _PngWriter:
    def __init__(self, path: Path, form: MapForm) -> None:
        self.path, self.form = path, form
        self.pixels = np.empty((*form.header.shape, form.bands), form.dtype)

    def add(self, piece: MapPiece) -> None:
        self.pixels[piece.core.slices] = piece.pixels

    def finish(self) -> None:
        from PIL import Image, PngImagePlugin

        form, header = self.form, self.form.header
        picture = Image.fromarray(self.pixels if form.bands > 1 else self.pixels[..., 0])
        if form.colours and form.dtype == np.uint8:
            picture.putpalette(form.palette().tobytes())
        text = PngImagePlugin.PngInfo()
        text.add_text(NOTE, json.dumps(form.note))
        options = {"compress_level": 1, "compress_type": zlib.Z_RLE, "dpi": header.resolution}
        picture.save(self.path, "PNG", pnginfo=text, **options)
