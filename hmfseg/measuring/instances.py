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
    """Whether, in the first window with many numbers, nearly each is one blob.

    Each plane of a volume shows only some of its objects, so there the windows add up.
    """
    from skimage.measure import label

    cache, seen, pixels, pieces = Cache(), set[float](), list[int](), 0
    for plane in range(stored.header.planes if may_hold_instances(stored) else 0):
        for window in mask_windows(stored):
            if stored.header.depth_axis(assumed=True) is None:
                seen, pixels, pieces = set(), [], 0
            numbers = stored.read(plane, window, cache)[..., 0]
            ids, counts = np.unique(numbers[numbers > 0], return_counts=True)
            if (ids % 1).any():
                return False
            seen.update(ids.tolist())
            pixels += counts.tolist()
            pieces += label(_ids(numbers)).max()
            if len(seen) >= FEWEST_INSTANCES:
                is_large = np.median(pixels) >= _FEWEST_PIXELS
                return bool(is_large and pieces < _MOST_PIECES * len(pixels))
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
