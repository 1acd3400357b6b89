"""Arrays that are volumes: (planes, rows, columns), and perhaps channels."""

from dataclasses import replace
from typing import Any

import numpy as np

from hmfseg.errors import InputError
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.opening import open_stored
from hmfseg.units import NO_OVERRIDES, Overrides


def stored_volume(array: Any, name: str, overrides: Overrides = NO_OVERRIDES) -> StoredImage:
    """Open an array of (planes, rows, columns), and perhaps channels, as a volume."""
    if not len(array):
        raise InputError(f"{name}: has no pixels")
    first = open_stored(array[0], name)
    header = replace(first.header, stack_axes="Z", stack_shape=(len(array),))

    def decode(plane: int, *where: Any) -> np.ndarray:
        return open_stored(array[plane], name).decode(0, *where)

    return open_stored(replace(first, header=header, decode=decode), name, overrides)
