"""Checks that the format which `--format` chose can hold the maps of an image."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.format_table import format_of, map_formats
from hmfseg.io.images.header import NO_SHEAR
from hmfseg.io.images.stored import StoredImage, check_limit
from hmfseg.io.maps.reordering import in_file_order
from hmfseg.limits import MAX_DECODED_PIXELS
from hmfseg.windows import Window


def check_map_format(image: StoredImage, choice: str | None) -> None:
    """Raise an error if the chosen format cannot hold the image's maps. None always can."""
    if choice is None:
        return
    header, chosen = image.header, map_formats()[choice]
    if not chosen.holds_affine:
        advice = f"which --format {choice} cannot hold; use --format nii.gz"
        if header.shear != NO_SHEAR:
            raise InputError(f"{image.name}: has a sheared affine, {advice}")
        if "Z" in in_file_order(header).stack_axes and "Z" not in header.stack_axes:
            raise InputError(f"{image.name}: is one slice along its third axis, {advice}")
    if chosen.is_picture and not header.map_format.is_picture:
        if header.planes > 1:
            raise InputError(
                f"{image.name}: is a stack, which a {chosen.name} cannot hold; use --format tif"
            )
        pixels, advice = Window.whole(header.shape).area, f" for a {chosen.name}; use --format tif"
        check_limit(image.name, pixels, MAX_DECODED_PIXELS, "pixels", advice)


def map_format_warnings(images: Iterable[Path], choice: str | None) -> Iterator[str]:
    """Yield a warning if the chosen format hides the orientation of these images."""
    if choice is None or map_formats()[choice].holds_affine:
        return
    if any(row and row.holds_affine for row in map(format_of, images)):
        yield (
            f"Warning: with --format {choice}, other programs do not see a NIfTI's "
            "orientation (its affine). A map's planes, rows and columns are the file's third, "
            "second and first axes, the transpose of nibabel's array; use --format nii.gz to "
            "lay it over the scan"
        )
