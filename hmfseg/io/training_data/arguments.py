"""What `train` is given, as lists of paths, arrays and volumes."""

import os
from typing import Any

from hmfseg.errors import InputError, UsageError
from hmfseg.io.arrays import stored_volume
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.training_data.volume_spec import apparent_step
from hmfseg.units import NO_OVERRIDES, Overrides


def is_path(item: Any) -> bool:
    """Tell whether an item is a path, and not an array."""
    return isinstance(item, str | os.PathLike)


def as_list(items: Any) -> list[Any]:
    """Return one path or array, or any collection of them, as a list that is not empty."""
    if is_path(items) or hasattr(items, "__array_interface__") or hasattr(items, "ndim"):
        listed = list(items) if getattr(items, "ndim", 0) == 4 else [items]
    else:
        try:
            listed = list(items)
        except TypeError as error:
            raise UsageError(f"expected paths or arrays, not {type(items).__name__}") from error
    if not listed:
        raise InputError("the list of images or masks is empty")
    return listed


def as_lists(images: Any, masks: Any, overrides: Overrides) -> tuple[list[Any], list[Any]]:
    """Return images and masks as two lists, in which each volume is one item.

    A 3-D array of masks is a stack, unless it is the colour mask of a single image. A stack of
    arrays is a volume if it is given a step, or if each plane resembles the next.
    """
    listed = as_list(images)
    if getattr(masks, "ndim", 0) != 3:
        own = as_list(masks)
        if len(own) != len(listed) or not all(map(_is_stack, listed, own)):
            return listed, own
        return _volumes(listed, "image", overrides), _volumes(own, "mask")
    if _is_stack(images, masks):
        (volume,) = _volumes([images], "image", overrides)
        if volume.header.plane_step or (len(images) > 1 and apparent_step(volume)):
            return [volume], _volumes([masks], "mask")
        return list(images), list(masks)
    if len(listed) > 1 or getattr(images, "ndim", 0) == 4:
        return listed, list(masks)
    return listed, [masks]


def _is_stack(image: Any, mask: Any) -> bool:
    shape: tuple[int, ...] = getattr(mask, "shape", ())
    return len(shape) == 3 and shape[2] > 4 and getattr(image, "shape", ())[:3] == shape


def _volumes(
    arrays: list[Any], noun: str, overrides: Overrides = NO_OVERRIDES
) -> list[StoredImage]:
    return [
        stored_volume(array, f"{noun} {number}" if len(arrays) > 1 else f"the {noun}", overrides)
        for number, array in enumerate(arrays, 1)
    ]
