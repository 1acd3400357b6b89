"""Making a mask's planes and pixels those of its image."""

import math
from dataclasses import replace

import numpy as np

from hmfseg.arrays import Array, Bools
from hmfseg.errors import InputError
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.accepted import accepted_layer
from hmfseg.io.labels.alignment import aligned
from hmfseg.io.labels.codes import SMALL, mask_windows
from hmfseg.io.labels.voxels import on_voxels, with_slices_first
from hmfseg.windows import Window


def conform_mask(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Bring a mask to the planes and the pixel grid of its image, or raise an InputError."""
    placed, accepted = _conformed(image, mask), mask.accepted or accepted_layer(mask, image)
    return replace(placed, accepted=_conformed(image, accepted)) if accepted else placed


def _conformed(image: StoredImage, mask: StoredImage) -> StoredImage:
    mask = with_slices_first(image, mask)
    mask = _bands_as_planes(image, _merged_over_channels(image, mask))
    placed = aligned(image, on_voxels(image, mask))
    if placed.footprint and not mask.footprint:
        placed = replace(placed, is_partial=True)
    mask = _over_data_bar(image, placed)
    check_same_size(image, mask)
    return mask


def _bands_as_planes(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Read a mask's bands as planes, if its image has that many planes.

    tifffile marks a stack of three or four as RGB, and any ImageJ stack as channels, unless told
    otherwise. Beside an image of that many planes, a mask's channels can only be its planes.
    """
    if not (mask.header.planes == 1 and mask.bands == image.header.planes > 1):
        return mask
    return mask if mask.header.map_format.is_picture else _band_by_band(mask)


def _band_by_band(mask: StoredImage) -> StoredImage:
    """Return each band as a plane of its own, in the order of the file."""
    sizes = list(mask.header.stack_shape)
    axis = len(sizes) if mask.channel_axis is None else mask.channel_axis
    sizes.insert(axis, mask.bands)

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        place = [int(index) for index in np.unravel_index(plane, sizes)]
        band = place.pop(axis)
        own = int(np.ravel_multi_index(place, mask.header.stack_shape)) if place else 0
        return mask.decode(own, window, cache)[..., band : band + 1]

    header = replace(mask.header, stack_axes="Q" * len(sizes), stack_shape=tuple(sizes))
    return replace(mask, header=header, bands=1, alpha="no", decode=mask.decode_band or decode)


def _merged_over_channels(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Merge a mask that has a plane for each channel of its image.

    napari shows an image's channels as planes, and its layer of labels has a plane for each. A
    stroke on any of them counts. Where they differ, a pixel is unlabelled.
    """
    axis, stack = image.channel_axis, image.header.stack_shape
    channels = max(image.bands, image.header.channel_pages)  # of the file, whichever are used
    if axis is None or mask.header.planes * mask.bands != image.header.planes * channels:
        return mask
    if mask.bands > 1 and mask.channel_axis is None:
        return mask  # a picture in colour
    layers = _band_by_band(mask) if mask.bands > 1 else mask
    if mask.bands > 1 and _is_colour(mask, layers):
        return mask
    numbering = np.arange(layers.header.planes).reshape(*stack[:axis], channels, *stack[axis:])
    planes = np.moveaxis(numbering, axis, -1).reshape(math.prod(stack), -1).tolist()

    def merge(plane: int, window: Window, cache: Cache) -> tuple[Array, Bools]:
        merged, agree = np.zeros((*window.shape, 1), mask.dtype), np.ones((*window.shape, 1), bool)
        for index in planes[plane]:
            layer = layers.read(index, window, cache)
            agree &= (layer == 0) | (merged == 0) | (layer == merged)
            np.copyto(merged, layer, where=layer != 0)
        return merged, agree[..., 0]

    return replace(
        layers,
        header=replace(mask.header, stack_axes=image.header.stack_axes, stack_shape=stack),
        decode=lambda plane, window, cache: merge(plane, window, cache)[0],
        footprint=lambda plane, window, cache: merge(plane, window, cache)[1],
        orientation=min(mask.orientation, 1),
        decode_band=None,
    )


def _is_colour(mask: StoredImage, layers: StoredImage) -> bool:
    """Tell whether the bands are red, green and blue, or one for each class, and not strokes."""
    cache, values, used = Cache(), set(), set()
    for plane in range(layers.header.planes):
        for window in mask_windows(layers):
            numbers = layers.read(plane, window, cache)
            if painted := np.unique(numbers[numbers != 0]).tolist():
                values.update(painted)
                used.add(plane)
    is_bright = mask.bands in (3, 4) and max(values, default=0) >= SMALL
    return len(used) > 1 and (is_bright or len(values) == 1)


def _over_data_bar(image: StoredImage, mask: StoredImage) -> StoredImage:
    """Leave an image's data bar unlabelled, whether or not the mask extends over it.

    A mask may have been painted on the picture without its bar. The bar is never a class.
    """
    (rows, columns), bar = image.header.shape, image.header.data_bar
    if not bar or mask.header.shape not in ((rows, columns), (rows - bar, columns)):
        return mask

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        numbers = np.zeros((*window.shape, mask.bands), mask.dtype)
        if window.top < rows - bar:
            above = window.overlap(Window(0, 0, rows - bar, columns))
            numbers[: above.shape[0]] = mask.read(plane, above, cache)
        return numbers

    def footprint(plane: int, window: Window, cache: Cache) -> Bools:
        is_above = np.arange(window.top, window.bottom)[:, None] < rows - bar
        return np.broadcast_to(is_above, window.shape)

    header = replace(mask.header, shape=(rows, columns))
    return replace(
        mask, header=header, decode=decode, footprint=footprint, orientation=1, is_partial=False
    )


def check_same_size(image: StoredImage, mask: StoredImage) -> None:
    """Raise an InputError unless a mask has its image's size and order of planes."""

    def size(stored: StoredImage) -> str:
        rows, columns = stored.header.shape
        planes = f" in {stored.header.planes} planes" if stored.header.planes > 1 else ""
        return f"{columns} x {rows} pixels{planes}"

    if size(image) != size(mask):
        message = f"{mask.name}: has {size(mask)}, but {image.name} has {size(image)}"
        if image.header.shape == mask.header.shape and mask.header.planes == 1:
            message += "; if those are channels, mark them so in ImageJ or OME metadata"
        raise InputError(message)
    stacks = [
        list(zip(s.stack_axes, s.stack_shape, strict=True)) for s in (image.header, mask.header)
    ]
    if stacks[0] != stacks[1] and sorted(stacks[0]) == sorted(stacks[1]):
        raise InputError(
            f"{mask.name}: has its planes in the order {mask.header.stack_axes}, "
            f"but {image.name} in the order {image.header.stack_axes}"
        )
