"""The result of segmenting, and putting it together from those of tiles."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Bools, Floats, Indices
from hmfseg.classes import Classes
from hmfseg.io.images.header import Header
from hmfseg.pixels import Pixels
from hmfseg.windows import Tile, Window

_ARRAYS = "indices", "confidence", "probabilities", "states", "unfamiliar", "height"


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    """What a model says about each pixel. Where the image has no data, numbers are NaN.

    For a stack, its axes come before the rows.
    """

    classes: Classes
    indices: Indices  # (rows, columns) uint8: the position in `classes`, or 255 with no data
    confidence: Floats  # (rows, columns) float32: the probability of the class chosen
    probabilities: Floats | None  # (rows, columns, classes) float32; None under Viterbi
    states: Indices | None  # (rows, columns): the hidden state, if asked for
    unfamiliar: Bools | None = None  # (rows, columns): unlike all of training; None in format 1
    # From a model of objects. The height is what its decoder reads, and is 0 outside objects.
    height: Indices | None = None  # (rows, columns) uint8

    @property
    def labels(self) -> Indices:
        """The (rows, columns) labels, in the values of the training masks."""
        return self.classes.to_values(self.indices)

    @classmethod
    def joined(
        cls, classes: Classes, header: Header, parts: Iterable[tuple[int, Window, Self]]
    ) -> Self:
        """Assemble an image's result from parts, each with its plane and its window."""
        whole: dict[str, Array] = {}
        for plane, window, part in parts:
            place = np.unravel_index(plane, header.stack_shape)
            for name in _ARRAYS:
                if (piece := getattr(part, name)) is not None:
                    if name not in whole:
                        shape = header.stack_shape + header.shape + piece.shape[2:]
                        whole[name] = np.empty(shape, piece.dtype)
                    whole[name][place][window.slices] = piece
        arrays: list[Any] = [whole.get(name) for name in _ARRAYS]
        return cls(classes, *arrays)

    def without_gaps(self, pixels: Pixels, tile: Tile) -> Self:
        """Unlabel a tile's core, in place, where the pixels of its padded window have no data."""
        if pixels.valid is not None:
            missing = ~pixels.valid[tile.core.within(tile.padded).slices]
            self.indices[missing], self.confidence[missing] = UNLABELLED, np.nan
            if self.probabilities is not None:
                self.probabilities[missing] = np.nan
            if self.unfamiliar is not None:
                self.unfamiliar[missing] = False
            if self.height is not None:
                self.height[missing] = 0
        return self
