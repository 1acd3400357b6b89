"""What the model asks of an image or a mask, whether it is a file or an array."""

from typing import Protocol

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.pixels import Pixels
from hmfseg.windows import Shape, Window


class Raster(Protocol):
    """One plane of an image, upright. Several threads may read it at once."""

    name: str
    shape: Shape
    channels: int
    dtype: np.dtype

    def read(self, window: Window) -> Pixels:
        """Read the pixels of a window."""


class LabelRaster(Protocol):
    """One plane of a mask, as uint8 class indices with `UNLABELLED` where there is no class."""

    def read(self, window: Window) -> Indices:
        """Read the class indices of a window."""
