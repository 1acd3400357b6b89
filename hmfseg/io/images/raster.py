"""What the model asks of an image or a mask, whether it is a file or an array."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.classes import Classes
from hmfseg.pixels import Pixels
from hmfseg.windows import Shape, Window


class Raster(Protocol):
    """One plane of an image, upright. Several threads may read it at once."""

    name: str
    shape: Shape
    channels: int
    dtype: np.dtype

    def read(self, window: Window) -> Pixels: ...


class LabelRaster(Protocol):
    """One plane of a mask, as uint8 class indices with `UNLABELLED` where there is no class."""

    def read(self, window: Window) -> Indices: ...


@dataclass(frozen=True, slots=True)
class Example:
    """One training plane. It holds no pixels and no open file until it is asked for them."""

    name: str
    shape: Shape
    image: Callable[[], Raster]  # has the training set's number of channels
    labels: Callable[[], LabelRaster] | None  # None without masks
    file: int = 0  # the number of its file or array, which the planes of a stack share
    plane: int = 0  # its place in that stack


@dataclass(frozen=True, slots=True)
class TrainingSet:
    examples: Sequence[Example]
    channels: int
    classes: Classes | None  # None without masks
    images_without_mask: tuple[str, ...] = ()
