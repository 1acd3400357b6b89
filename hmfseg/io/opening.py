"""Opening any image file or array. Its content chooses the reader."""

import os
import stat
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.bands import band_files, quality_files, slice_files
from hmfseg.io.folders import format_of, is_folder, is_foreign, stem_of, unreadable
from hmfseg.io.formats.gdal.companions import check_local, companions
from hmfseg.io.images.header import Header
from hmfseg.io.images.planes import ImageFile
from hmfseg.io.images.stored import StoredImage, reading
from hmfseg.io.zarr_folders import is_zarr
from hmfseg.units import NO_OVERRIDES, Overrides

_JP2_PLACES = (b"gml.data", bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"))  # GMLJP2, GeoJP2
_HEAD_BYTES = 2**14


def open_image(
    image: Any, name: str = "the array", overrides: Overrides = NO_OVERRIDES
) -> ImageFile:
    """Open a path, or an array of (rows, columns) or (rows, columns, channels) called `name`."""
    return ImageFile(open_stored(image, name, overrides))


def open_stored(
    image: Any, name: str = "the array", overrides: Overrides = NO_OVERRIDES
) -> StoredImage:
    """Read a header and check it against the limits."""
    if isinstance(image, str | os.PathLike):
        with reading(str(Path(image))):
            stored = _stored_path(Path(image), overrides)
    else:
        stored = image if isinstance(image, StoredImage) else _stored_array(image, name)
    if stored.orientation > 1:
        stored = replace(stored, header=replace(stored.header, turned_by=stored.orientation))
    if stored.channel_axis is not None:
        stored = replace(stored, header=replace(stored.header, channel_pages=stored.bands))
    if size := overrides.pixel_size:
        stored = replace(stored, header=stored.header.calibrated(None if size == "none" else size))
    if (nodata := overrides.nodata) is not None:
        stored = replace(stored, nodata=None if nodata == "none" else nodata, guesses_nodata=False)
    if nodata == "none":
        stored = replace(stored, obscured=None)
    return stored


def open_slices(folder: Path, overrides: Overrides) -> list[StoredImage]:
    """Without a stack of labels that we wrote among them."""
    slices = [open_stored(file, overrides=overrides) for file in slice_files(folder)]
    slices = [one for one in slices if one.metadata is None or one.header.planes == 1]
    if not slices:
        raise InputError(f"{folder}: holds no slices")
    return slices


def container_of(path: Path) -> str:
    """As its header will say."""
    if format_of(path) == "Nifti":
        with path.open("rb") as file:
            return ".nii.gz" if file.read(2) == b"\x1f\x8b" else ".nii"
    return ".zarr" if is_zarr(path) else ""


def _stored_path(path: Path, overrides: Overrides) -> StoredImage:
    if container := container_of(path):
        from hmfseg.io.formats.nifti import open_nifti
        from hmfseg.io.formats.ome_zarr import open_zarr

        return open_zarr(path) if container == ".zarr" else open_nifti(path, overrides.fourth_axis)
    if not (overrides.combine and is_folder(path)):
        return _stored_file(path)
    if overrides.combine == "bands":
        return _stored_bands(path, overrides)
    from hmfseg.io.images.slices import check_one_series, stacked

    slices = open_slices(path, NO_OVERRIDES)
    names = [stem_of(Path(one.name)) for one in slices]
    check_one_series(path, names)
    return stacked(path, slices, names)


def is_tiff(path: Path) -> bool:
    """Whether its header will say so. A file that cannot be read fails when it is opened."""
    return format_of(path) in ("Tiff", "Vrt", "Nifti") or path.is_dir()


def _stored_bands(folder: Path, overrides: Overrides) -> StoredImage:
    from hmfseg.io.images.combined import combined

    own = Overrides(nodata=overrides.nodata)
    bands = [open_stored(file, overrides=own) for file in band_files(folder)]
    bands = [band for band in bands if band.metadata is None]  # not our own maps
    return combined(folder, bands, [open_stored(file) for file in quality_files(folder)])


def _stored_file(path: Path) -> StoredImage:
    if is_foreign(path):
        raise unreadable(path)
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path}: is not a file")
    with path.open("rb") as file:
        is_empty = not file.read(1)
    if is_empty:
        raise InputError(f"{path}: is empty")
    form = format_of(path)
    if form is None:
        raise unreadable(path)
    others = companions(path)
    for source in others if form == "Vrt" else ():
        kind = format_of(source)
        if kind and kind != "Vrt" and source.suffix.lower() not in (".ovr", ".msk"):
            with reading(f"{path}: {source}"):  # GDAL would read what there is of a damaged one
                _plain(source, kind)
    stored, is_for_gdal = (None, True) if form == "Vrt" else _plain(path, form)
    if stored and not (others or is_for_gdal):
        return stored
    from hmfseg.io.formats.gdal.reader import open_with_gdal

    if form != "Vrt":
        check_local(path)
    return open_with_gdal(path, form, stored)


def _plain(path: Path, form: str) -> tuple[StoredImage, bool]:
    if form == "Tiff":
        from hmfseg.io.formats.tiff.reader import open_tiff

        return open_tiff(path)
    from hmfseg.io.formats.pictures import open_picture

    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    has_place = form == "Jpeg2K" and any(box in head for box in _JP2_PLACES)
    return open_picture(path, form, head), has_place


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
