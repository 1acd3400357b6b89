"""Maps with a number for each object, as Cellpose and StarDist write them."""

from dataclasses import replace

import numpy as np

from hmfseg.arrays import Array
from hmfseg.io.images.stored import Cache, Stored
from hmfseg.io.labels.legends import Legend, Meaning
from hmfseg.io.labels.survey import FEWEST_INSTANCES, mask_windows
from hmfseg.measuring.sweep import ReadKeys
from hmfseg.windows import Window

INSTANCE_LEGEND = Legend("instance ids", (Meaning(0, "background"), Meaning(1, "object")))
_FEWEST_PIXELS = 4  # of a typical object; in a 16-bit photograph, too, most numbers occur once
_MOST_PIECES = 1.2  # for each number, since a window's edge or an overlap may cut an object in two


def may_hold_instances(stored: Stored) -> bool:
    return stored.bands == 1 and stored.note is None and not stored.lossy


def holds_instances(stored: Stored) -> bool:
    """Whether, in the first window with many numbers, nearly each is one blob."""
    from skimage.measure import label

    cache = Cache()
    for plane in range(stored.header.planes if may_hold_instances(stored) else 0):
        for window in mask_windows(stored):
            numbers = stored.read(plane, window, cache)[..., 0]
            ids, pixels = np.unique(numbers[numbers > 0], return_counts=True)
            if len(ids) >= FEWEST_INSTANCES:
                if (ids % 1).any() or np.median(pixels) < _FEWEST_PIXELS:
                    return False
                return bool(label(_ids(numbers)).max() < _MOST_PIECES * len(ids))
    return False


def _ids(numbers: Array) -> Array:
    return np.where(numbers > 0, numbers, 0).astype(np.int64)


def as_binary(stored: Stored) -> Stored:
    """1 for any object, and 0 between them."""

    def decode(plane: int, window: Window, cache: Cache) -> Array:
        return (stored.decode(plane, window, cache) > 0).view(np.uint8)

    plain = replace(stored, dtype=np.dtype(np.uint8), palette=None, nodata=None, transparent=None)
    return replace(plain, decode=decode)


def with_ids(read: ReadKeys, stored: Stored, plane: int, cache: Cache) -> ReadKeys:
    """Keys that keep touching objects apart, from the class indices of `as_binary`."""

    def keys(window: Window) -> Array:
        indices = read(window)
        return _ids(stored.read(plane, window, cache)[..., 0]) * (indices == 1) << 8 | indices

    return keys
