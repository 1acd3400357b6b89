"""The part of an image that is to be labelled, as a mask or shapes give it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hmfseg.arrays import Bools
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.codes import read_runs
from hmfseg.io.labels.conforming import conform_mask
from hmfseg.io.labels.map_metadata import read_map_metadata
from hmfseg.io.labels.opening import open_mask
from hmfseg.io.labels.orientation import oriented
from hmfseg.io.labels.shapes.files import has_shape_suffix
from hmfseg.io.labels.shapes.regions import region_mask
from hmfseg.windows import Window


class Region:
    """All that a mask marks with anything but 0, black or a gap. One plane serves a whole stack."""

    def __init__(self, image: StoredImage, source: Path | StoredImage) -> None:
        self._cache = Cache()
        self._outside: set[float | None] = {0}
        if isinstance(source, Path) and has_shape_suffix(source):
            self._mask = region_mask(image, source)
            return
        mask = open_mask(source, image) if isinstance(source, Path) else source
        self._outside, self._mask = unmarked_codes(mask), on_image(image, mask)

    def outside(self, plane: int, window: Window) -> Bools:
        """Return which pixels of a window lie outside the region."""
        runs = read_runs(self._mask, plane % self._mask.header.planes, window, self._cache)
        return runs.expand(np.array([code < 0 or code in self._outside for code in runs.codes]))


def on_image(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Bring a mask to an image's grid. It keeps a single plane, if that is to serve a stack."""
    is_picture = mask.header.map_format.is_picture
    bands_are_planes = not is_picture and mask.bands == image.header.planes > 1
    (mask,) = oriented([image], [mask])
    if mask.header.planes == 1 < image.header.planes and not bands_are_planes:
        flat = replace(image.header, stack_axes="", stack_shape=(), layout=None)
        image = replace(image, header=flat, channel_axis=None)
    return conform_mask(image, mask)


def unmarked_codes(mask: StoredImage) -> set[float | None]:
    """Return the codes with which a mask marks nothing."""
    if metadata := read_map_metadata(mask):
        return {0, mask.nodata, metadata.unlabelled if metadata.kind == "labels" else None}
    return {mask.nodata, *_blank_entries(mask)}


def _blank_entries(mask: StoredImage) -> set[int]:
    """Return the numbers that stand for 0 in a mask.

    Programs that optimise a palette may give black or transparency any number.
    """
    if mask.palette is None or mask.has_display_table:
        return {0}
    is_black, is_clear = mask.palette[:, :3].max(axis=1) == 0, mask.palette[:, 3:] == 0
    if is_clear.any():
        return {*np.flatnonzero(is_clear).tolist(), *([0] if is_black[0] else [])}
    # Unused entries are black too, so black overrules 0 only in a palette of white and black.
    return {1} if mask.palette[0, :3].min() == 255 and is_black[1:].all() else {0}
