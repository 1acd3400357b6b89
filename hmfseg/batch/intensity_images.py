"""Finding and opening the image of each label map, for `measure --images`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.batch.inputs import find_inputs
from hmfseg.errors import InputError
from hmfseg.io.folders import FoundFile, is_folder
from hmfseg.io.images.geometry import grid_shape
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.alignment import aligned
from hmfseg.io.labels.conforming import check_same_size
from hmfseg.io.labels.objects import with_axes_of
from hmfseg.io.labels.pairing import pair
from hmfseg.io.labels.voxels import on_voxels
from hmfseg.io.named_axes import has_named_axes, open_named, stored_stack
from hmfseg.io.opening import open_stored
from hmfseg.measuring.intensities import IntensityImage
from hmfseg.units import Overrides

_SIZE_TOLERANCE = 0.01  # programs round a pixel size when they save it


def find_intensity_images(
    places: Sequence[Path], maps: Collection[FoundFile], combine: str | None
) -> dict[FoundFile, Path | InputError]:
    """Pair maps with images by name, and give the error for each map that has none.

    Where images and maps share a folder, the images are found as maps too. Those are left out.
    """
    images, failures = find_inputs(places, combine)
    if not images:
        raise InputError(failures[0].error)
    is_one_image = len(images) == len(maps) == 1 and not (is_folder(places[0]) and not combine)
    pairing = pair(images, list(maps), is_one_image, is_one_image)
    found: dict[FoundFile, Path | InputError] = {own: image.path for image, own in pairing.pairs}
    taken = {image.path.resolve() for image in (*pairing.without_mask, *dict(pairing.pairs))}
    problems = dict(pairing.problems)
    for own in maps:
        if own not in found and own.path.resolve() not in taken:
            missing = f"{own.path}: has no image of its own in {places[0]}"
            found[own] = InputError(problems.get(own.path, missing))
    return found


def open_intensity_image(source: Any, labels: StoredImage, overrides: Overrides) -> IntensityImage:
    """Open a path or an array, and check that it has the pixels and the planes of its map."""
    if isinstance(source, InputError):
        raise source
    header, name = labels.header, f"the image of {labels.name}"
    overrides = replace(overrides, fourth_axis="time" if "T" in header.stack_axes else "channels")
    if has_named_axes(source):
        source = open_named(source, name)
    elif not isinstance(source, Path) and header.stack_axes:
        wanted = (*header.stack_shape, *header.shape)
        if np.shape(source)[: len(wanted)] != wanted:
            raise InputError(f"{labels.name}: has shape {wanted}, but its image {np.shape(source)}")
        source = stored_stack(np.asanyarray(source), header.stack_axes, name)
    image = open_stored(source, name, overrides)
    if not isinstance(source, Path) or not _is_same_file(source, labels):
        return IntensityImage.of(_on_same_pixels(image, labels))
    raise InputError(f"{labels.name}: is given as its own image; --images takes the originals")


def calibrated_like(labels: StoredImage, image: StoredImage) -> StoredImage:
    """Give another program's map its image's axes and pixel size, which such programs drop."""
    if labels.metadata is not None or labels.header.grid:
        return labels
    labels, theirs = with_axes_of(labels, image), image.header
    own, size = labels.header.pixel_size, theirs.pixel_size
    if size is None or theirs.size_varies:
        return labels
    stated, true = own.metres if own else None, size.metres
    if stated and true and not np.allclose(stated, true, rtol=_SIZE_TOLERANCE, atol=0):
        raise InputError(
            f"{labels.name}: has pixels of {own}, but {image.name} of {size}; "
            "give the true size with --pixel-size"
        )
    if own and (labels.header.plane_step or not theirs.plane_step):
        return labels
    size = replace(size, step=theirs.plane_step)
    return replace(labels, header=replace(labels.header, pixel_size=size, shear=theirs.shear))


def _is_same_file(image: Path, labels: StoredImage) -> bool:
    return labels.metadata is None and image.resolve() == Path(labels.name).resolve()


def _on_same_pixels(image: StoredImage, labels: StoredImage) -> StoredImage:
    """Turn a scan as its map is turned, and refuse an image that would have to be resampled."""
    is_same_size = sorted(grid_shape(image.header)) == sorted(grid_shape(labels.header))
    turned = on_voxels(labels, image) if image.header.is_anatomical and is_same_size else image
    check_same_size(turned, labels)
    if (turned.footprint and not image.footprint) or aligned(turned, labels) is not labels:
        raise InputError(
            f"{labels.name}: by its coordinates it lies on other pixels than {image.name}"
        )
    return turned
