"""Putting the pieces of a map into its file.

    form = label_form(classes, image.header)                 # small, and picklable
    piece = form.encode(plane, tile.core, labels)            # in any thread or process
    with open_map(folder / (stem + form.suffix), form) as add:
        add(piece)                                           # in one thread; any order works

A TIFF's pieces come compressed, and wait on disk. A PNG is put together in memory.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.extras import require
from hmfseg.io.atomic import replacing, writing
from hmfseg.io.images.geometry import GEOMETRY
from hmfseg.io.images.stored import NOTE
from hmfseg.io.maps.forms import MapForm, MapPiece, with_alpha
from hmfseg.io.maps.png import write_png
from hmfseg.io.maps.sidecars import aux_xml
from hmfseg.windows import Window


@contextmanager
def open_map(path: Path, form: MapForm) -> Iterator[Callable[[MapPiece], None]]:
    """Give the function that adds a piece. The file appears only if the block succeeds.

    A georeferenced map may come with an `aux_xml`.
    """
    if form.header.source_geometry:
        form = replace(form, note=form.note | {GEOMETRY: form.header.source_geometry})
    with replacing(path) as temporary, ExitStack() as ending:
        writer: Any
        if form.is_turned_back:
            from hmfseg.io.maps.reordering import TurningBack

            writer = TurningBack(form, temporary.parent)
        elif form.suffix == ".zarr":
            require("formats", "OME-Zarr", "zarr")
            from hmfseg.io.maps.ome_zarr import ZarrWriter

            writer = ZarrWriter(form, temporary)
        elif form.header.container:
            require("formats", "NIfTI", "nibabel")
            from hmfseg.io.maps.nifti import NiftiWriter

            writer = NiftiWriter(form, temporary.parent)
        elif form.is_tiff:
            from hmfseg.io.maps.tiff import TiffWriter

            spool = ending.enter_context(tempfile.TemporaryFile(dir=temporary.parent))
            writer = TiffWriter(form, spool)
        else:
            writer = _PngWriter(form)
        missing = form.header.planes * Window.whole(form.header.shape).area

        def add(piece: MapPiece) -> None:
            nonlocal missing
            with writing(path):  # several maps are open at once: blame the right one
                writer.add(piece)
            missing -= piece.core.area

        yield add
        if missing:
            raise ValueError(f"the pieces of {path} do not add up to its image")
        if form.is_turned_back:
            with open_map(temporary, writer.stored_form) as add_stored:
                for piece in writer.pieces():
                    add_stored(piece)
        else:
            writer.save(temporary)
        if form.header.grid:
            from hmfseg.io.maps.georeferencing import georeference

            georeference(temporary, form, form.header.grid)
            with suppress(FileNotFoundError):
                aux_xml(temporary).replace(aux_xml(path))


class _PngWriter:
    def __init__(self, form: MapForm) -> None:
        self.form = form
        self.pixels = np.empty((*form.header.shape, form.bands), form.dtype)

    def add(self, piece: MapPiece) -> None:
        assert piece.pixels is not None
        samples = piece.pixels.shape[2]
        if samples > self.pixels.shape[2]:
            self.pixels = with_alpha(self.pixels, True)
        self.pixels[piece.core.slices][..., :samples] = piece.pixels

    def save(self, path: Path) -> None:
        form = self.form
        palette = form.palette() if form.colours and form.dtype == np.uint8 else None
        write_png(path, self.pixels, palette, {NOTE: json.dumps(form.note)}, form.header.resolution)
