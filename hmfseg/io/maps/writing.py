"""Putting the pieces of a map into its file.

    form = label_spec(classes, image.header)                 # small, and picklable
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
from hmfseg.io.formats.png import write_png
from hmfseg.io.images.geometry import GEOMETRY
from hmfseg.io.images.stored import METADATA_KEY
from hmfseg.io.maps.sidecars import aux_xml
from hmfseg.io.maps.specs import MapPiece, MapSpec, with_alpha
from hmfseg.windows import Window


@contextmanager
def open_map(path: Path, spec: MapSpec) -> Iterator[Callable[[MapPiece], None]]:
    """Give the function that adds a piece. The file appears only if the block succeeds.

    A georeferenced map may come with an `aux_xml`.
    """
    if spec.header.source_geometry:
        spec = replace(spec, metadata=spec.metadata | {GEOMETRY: spec.header.source_geometry})
    with replacing(path) as temporary, ExitStack() as ending:
        writer: Any
        if spec.is_turned_back:
            from hmfseg.io.maps.reordering import TurningBack

            writer = TurningBack(spec, temporary.parent)
        elif spec.suffix == ".zarr":
            require("formats", "OME-Zarr", "zarr")
            from hmfseg.io.maps.ome_zarr import ZarrWriter

            writer = ZarrWriter(spec, temporary)
        elif spec.header.container:
            require("formats", "NIfTI", "nibabel")
            from hmfseg.io.maps.nifti import NiftiWriter

            writer = NiftiWriter(spec, temporary.parent)
        elif spec.is_tiff:
            from hmfseg.io.formats.tiff.writer import TiffWriter

            spool = ending.enter_context(tempfile.TemporaryFile(dir=temporary.parent))
            writer = TiffWriter(spec, spool)
        else:
            writer = _PngWriter(spec)
        missing = spec.header.planes * Window.whole(spec.header.shape).area

        def add(piece: MapPiece) -> None:
            nonlocal missing
            with writing(path):  # several maps are open at once: blame the right one
                writer.add(piece)
            missing -= piece.core.area

        yield add
        if missing:
            raise ValueError(f"the pieces of {path} do not add up to its image")
        if spec.is_turned_back:
            with open_map(temporary, writer.stored_spec) as add_stored:
                for piece in writer.pieces():
                    add_stored(piece)
        else:
            writer.save(temporary)
        if spec.header.grid:
            from hmfseg.io.formats.gdal.georeferencing import georeference

            georeference(temporary, spec, spec.header.grid)
            with suppress(FileNotFoundError):
                aux_xml(temporary).replace(aux_xml(path))


class _PngWriter:
    def __init__(self, spec: MapSpec) -> None:
        self.spec = spec
        self.pixels = np.empty((*spec.header.shape, spec.bands), spec.dtype)

    def add(self, piece: MapPiece) -> None:
        assert piece.pixels is not None
        samples = piece.pixels.shape[2]
        if samples > self.pixels.shape[2]:
            self.pixels = with_alpha(self.pixels, True)
        self.pixels[piece.core.slices][..., :samples] = piece.pixels

    def save(self, path: Path) -> None:
        spec = self.spec
        palette = spec.palette() if spec.colours and spec.dtype == np.uint8 else None
        write_png(
            path,
            self.pixels,
            palette,
            {METADATA_KEY: json.dumps(spec.metadata)},
            spec.header.resolution,
        )
