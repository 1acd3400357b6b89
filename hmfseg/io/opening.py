"""Opening any image file or array. Its content chooses the reader."""

import os
import stat
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.bands import field_of, slice_files
from hmfseg.io.folders import is_dicom, is_folder, is_foreign, missing_extra, stem_of, unreadable
from hmfseg.io.format_table import Format, format_of
from hmfseg.io.formats.gdal.companions import check_local, sidecars
from hmfseg.io.images.channels import with_chosen_bands
from hmfseg.io.images.header import Header
from hmfseg.io.images.planes import ImageFile
from hmfseg.io.images.stored import StoredImage, reading
from hmfseg.io.series_paths import split_series
from hmfseg.units import NO_OVERRIDES, Overrides


def open_image(
    image: Any, name: str = "the array", overrides: Overrides = NO_OVERRIDES
) -> ImageFile:
    """Open a path, or an array of (rows, columns) or (rows, columns, channels) called `name`."""
    return ImageFile(open_stored(image, name, overrides))


def open_stored(
    image: Any, name: str = "the array", overrides: Overrides = NO_OVERRIDES
) -> StoredImage:
    """Read a header and check it against the limits."""
    if overrides.channels:
        overrides = replace(overrides, fourth_axis="channels")
    if isinstance(image, str | os.PathLike):
        with reading(str(Path(image))):
            stored = _stored_path(Path(image), overrides)
    else:
        stored = image if isinstance(image, StoredImage) else _stored_array(image, name)
    if stored.orientation > 1:
        stored = replace(stored, header=replace(stored.header, turned_by=stored.orientation))
    if stored.channel_axis is not None and not stored.selection:
        stored = replace(stored, header=replace(stored.header, channel_pages=stored.bands))
    if size := overrides.pixel_size:
        stored = replace(stored, header=stored.header.calibrated(None if size == "none" else size))
    if (nodata := overrides.nodata) is not None:
        stored = replace(stored, nodata=None if nodata == "none" else nodata, guesses_nodata=False)
    if nodata == "none":
        stored = replace(stored, obscured=None)
    return with_chosen_bands(stored, overrides.channels) if overrides.channels else stored


def open_slices(folder: Path, overrides: Overrides) -> list[StoredImage]:
    """Open the slices in a folder, leaving out any stack of labels that hmfseg wrote there."""
    slices = [open_stored(file, overrides=overrides) for file in slice_files(folder)]
    slices = [one for one in slices if one.metadata is None or one.header.planes == 1]
    if not slices:
        raise InputError(f"{folder}: holds no slices")
    return slices


def _stored_path(path: Path, overrides: Overrides) -> StoredImage:
    is_field = overrides.combine == "bands" and field_of(path)
    if not (is_field or (overrides.combine and is_folder(path))):
        return _stored_file(path, overrides)
    if overrides.combine != "planes":
        from hmfseg.io.combining import open_combined

        return open_combined(path, overrides, open_stored)
    from hmfseg.io.images.slices import check_one_series, stacked

    slices = open_slices(path, NO_OVERRIDES)
    names = [stem_of(Path(one.name)) for one in slices]
    check_one_series(path, names)
    return stacked(path, slices, names)


def _stored_file(path: Path, overrides: Overrides) -> StoredImage:
    """Open a file with the reader of its format, and with GDAL if it is georeferenced."""
    row, (file, number) = _recognised(path), split_series(path)
    if number and not row.series:
        raise InputError(f"{path}: there is no such series; the file is one image")
    try:
        stored: StoredImage = row.read(path, overrides)
    except Exception as error:
        if is_dicom(path) and not row.is_native:  # whose preamble may be a TIFF's header
            raise unreadable(path) from error
        raise
    stored = replace(stored, header=stored.header.in_format(row.map_format))
    if number and number > 1:
        if stored.needs_gdal:  # which sees only the first
            raise InputError(f"{path}: has GDAL's tags; save this series as a file of its own")
    elif row.gdal_driver and not row.has_sources and (stored.needs_gdal or sidecars(file)):
        from hmfseg.io.formats.gdal.reader import open_with_gdal

        check_local(file)
        return open_with_gdal(file, row.gdal_driver, stored)
    return stored


def _recognised(path: Path) -> Format:
    """Return a file's format, or raise an InputError that says why it has none."""
    row = format_of(path)
    if is_foreign(path) or (row and row.is_native and missing_extra(path)):
        raise unreadable(path)
    if row:
        return row
    path = split_series(path)[0]
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path}: is not a file")
    with path.open("rb") as file:
        raise unreadable(path) if file.read(1) else InputError(f"{path}: is empty")


def _stored_array(image: Any, name: str) -> StoredImage:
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
    return StoredImage(
        name,
        Header((rows, columns)),
        bands,
        array.dtype.newbyteorder("="),
        lambda plane, window, cache: array[window.slices],
        windowed=True,
        alpha="maybe" if bands == 4 else "no",
    )
