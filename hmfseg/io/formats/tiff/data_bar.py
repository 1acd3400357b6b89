"""Finding the data bar that a Zeiss microscope draws over its scan, and does not declare."""

from dataclasses import replace

import numpy as np

from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.windows import Window

_MARGIN = 0.02  # of the image's side: the bar stops a few pixels short of its edges


def with_drawn_bar(stored: StoredImage) -> StoredImage:
    """Record the height of a bar in the lowest quarter of the first plane, if there is one.

    Its top is a row of one value that cuts off the specimen above it, and another such row lies at
    the image's foot. A clipped background has such rows too, but begins gradually.
    """
    rows, columns = stored.header.shape
    side = round(_MARGIN * columns)
    foot = stored.read(0, Window(rows * 3 // 4, side, rows, columns - side), Cache())
    is_flat = (foot == foot[:, :1]).all(axis=(1, 2))
    is_abrupt = (foot[1:] != foot[:-1]).any(axis=2).mean(axis=1) > 0.5
    tops = 1 + np.flatnonzero(is_flat[1:] & is_abrupt)
    if not (tops.size and is_flat[-2 - round(_MARGIN * rows) :].any()):
        return stored
    return replace(stored, header=replace(stored.header, data_bar=len(foot) - int(tops[0])))
