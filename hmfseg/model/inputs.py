"""What the library's `Pipeline.segment` and `Pipeline.score` take: a file or an array."""

from typing import Any

from hmfseg.errors import InputError
from hmfseg.io.arrays import stored_volume
from hmfseg.io.images.planes import ImageFile
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.opening import open_image
from hmfseg.units import Overrides

_PICTURE_CHANNELS = 1, 3, 4  # of a grey picture, as it may be stored


def open_input(image: Any, overrides: Overrides, channels: int, volumes: bool) -> ImageFile:
    """Open a file or an array. Only a model of `volumes` takes a stack.

    An array is a stack if it has an axis to spare.
    """
    if isinstance(image, StoredImage):  # whose axes are known
        return ImageFile(image)
    shape: tuple[int, ...] = getattr(image, "shape", ())
    is_grey_stack = len(shape) == 3 and channels == 1 and shape[2] not in _PICTURE_CHANNELS
    if volumes and (len(shape) == 4 or (is_grey_stack and not overrides.channels)):
        return ImageFile(stored_volume(image, "the array", overrides))
    file = open_image(image, overrides=overrides.for_channels(channels))
    if file.header.planes > 1 and not volumes:
        raise InputError(
            f"{file.name}: is a stack of {file.header.planes} planes; pass them one by one"
        )
    return file
