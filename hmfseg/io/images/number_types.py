"""What an image's numbers mean when it has another type than the training images.

They are either the same numbers, as when counts are saved as int16 or float32, or the same share
of the type's full scale, as when a picture is saved in 8 bits, 16 bits or floats from 0 to 1.
"""

import math

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.errors import InputError
from hmfseg.pixels import full_scale

OTHER_UNITS = 8  # times dimmer or brighter, in another type: more than exposure explains
_REFLECTANCE_STEPS = 10_000  # the whole number that most scenes store for a reflectance of 1


def brightness(numbers: Floats) -> float:
    """Return the 99th percentile of the numbers' size."""
    return float(np.quantile(np.abs(numbers), 0.99)) if numbers.size else 0.0


def are_same_numbers(numbers: Floats, dtype: np.dtype, storage: np.dtype, bright: float) -> bool:
    """Say whether `numbers`, stored as `dtype`, are those of training images of type `storage`.

    `bright` is the `brightness` of training. If they are not, the image is read by its full scale,
    and the model refuses it where that is far from training too.
    """
    own = brightness(numbers)
    if not (own and bright and _fits(numbers, storage, bright)):
        return False
    if (dtype, storage) == (np.uint16, np.uint8):  # it may as well be a dark frame
        return False
    if dtype == np.uint8 and bright > 255:  # it may as well be a stretched export
        return False
    if not (_has_full_scale(dtype) and _has_full_scale(storage)):
        return True
    if (dtype.kind == "f" and own < OTHER_UNITS) or (storage.kind == "f" and bright < OTHER_UNITS):
        return False  # floats so small are no counts
    distance = abs(math.log(own / bright))
    by_full_scale = abs(math.log(own / full_scale(dtype) * full_scale(storage) / bright))
    is_whole = dtype.kind != "f" or bool((numbers == np.rint(numbers)).all())
    return distance < by_full_scale and (is_whole or distance < math.log(OTHER_UNITS))


def _has_full_scale(dtype: np.dtype) -> bool:
    """Say whether pictures are saved in this type with white at a known number."""
    return dtype.kind == "f" or full_scale(dtype) > 1


def _fits(numbers: Floats, storage: np.dtype, bright: float) -> bool:
    """Say whether a type holds nearly all of the numbers. Dark water may lie a little below 0."""
    if storage.kind == "f":
        return True
    low, high = np.quantile(numbers, [0.01, 0.99])
    return bool(
        low >= np.iinfo(storage).min - bright / OTHER_UNITS and high <= np.iinfo(storage).max
    )


def refuse_reflectance(
    name: str, numbers: Floats, dtype: np.dtype, storage: np.dtype, bright: float
) -> None:
    """Stop where a scene's floats may be 16-bit counts over 10,000 as well as over 65,535.

    The two differ by less than seasons and sensors do, so brightness cannot settle it.
    """
    own = brightness(numbers)
    if {dtype.name, storage.name} != {"uint16", "float32"} or not (own and bright):
        return
    steps = bright / own if storage == np.uint16 else own / bright
    if _REFLECTANCE_STEPS / OTHER_UNITS < steps < math.sqrt(_REFLECTANCE_STEPS * 65535):
        raise InputError(
            f"{name}: reaches {own:.4g} ({dtype.name}) and training {bright:.4g} ({storage.name}), "
            f"so 1 may stand for {_REFLECTANCE_STEPS:,} or for 65,535; save it as {storage.name} "
            "in the numbers of training"
        )
