"""Opening any image file or array. Its content chooses the reader."""

import os
import stat
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.images.planes import ImageFile
from hmfseg.io.images.stored import Header, Stored, reading

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_image(image: Any, name: str = "the array") -> ImageFile:
    """Open a path, or an array of (rows, columns) or (rows, columns, channels) called `name`."""
    return ImageFile(open_stored(image, name))


def open_stored(image: Any, name: str = "the array") -> Stored:
    """Read a header and check it against the limits."""
    if not isinstance(image, str | os.PathLike):
        return _stored_array(image, name)
    path = Path(image)
    with reading(str(path)):
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path}: is not a file")
        with path.open("rb") as file:
            head = file.read(256)
        if not head:
            raise InputError(f"{path}: is empty")
        if head.startswith(_TIFF_MAGIC):
            from hmfseg.io.images.tiff import open_tiff

            return open_tiff(path)
        from hmfseg.io.images.pictures import open_picture

        return open_picture(path, head)


def is_tiff(path: Path) -> bool:
    """Whether `open_stored` would read it as one. A file that cannot be read fails there."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return False
    with path.open("rb", buffering=0) as file:
        return file.read(4) in _TIFF_MAGIC


def _stored_array(image: Any, name: str) -> Stored:
    if getattr(image, "mode", None) in ("P", "CMYK"):  # a Pillow image whose numbers are not light
        raise InputError(f"{name}: is a Pillow image of mode {image.mode}; pass its file's path")
    try:
        array = np.asanyarray(image)
    except ValueError as error:
        raise InputError(f"{name}: is neither a path nor a rectangular array") from error
    if array.ndim not in (2, 3):
        raise InputError(
            f"{name}: has shape {array.shape}, not (rows, columns) or (rows, columns, channels)"
        )
    if hasattr(array, "filled"):  # a masked array, as rasterio gives
        shown = ~np.atleast_3d(np.ma.getmaskarray(array)).any(axis=2)
        return replace(_stored_array(np.dstack([np.asarray(array), shown]), name), alpha="yes")
    array = np.atleast_3d(np.asarray(array))
    rows, columns, bands = array.shape
    return Stored(
        name,
        Header((rows, columns)),
        bands,
        array.dtype.newbyteorder("="),
        lambda plane, window, cache: array[window.slices],
        windowed=True,
        alpha="maybe" if bands == 4 else "no",
    )
