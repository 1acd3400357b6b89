"""Pictures for people to look at: an image in 8 bits, and labels laid over it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Bools, Indices
from hmfseg.classes import Colour
from hmfseg.pixels import Pixels


def as_rgb(pixels: Pixels, low: Any, high: Any) -> Array:
    """Return the first three channels, or the first as grey, stretched from `low` to `high`.

    The bounds are in units of full scale, as `Pixels.unit_values` gives: numbers, or one a channel.
    """
    channels = pixels.values.shape[2]
    shown = np.s_[: 3 if channels >= 3 else 1]
    low, high = (np.broadcast_to(np.float32(end), channels)[shown] for end in (low, high))
    values = Pixels(pixels.values[..., shown], pixels.valid).unit_values()
    values -= low
    values *= 255 / np.where(high > low, high - low, 1)
    rgb = np.rint(np.clip(values, 0, 255, out=values), out=values).astype(np.uint8)
    return np.broadcast_to(rgb, (*pixels.shape, 3))


def overlay(rgb: Array, indices: Indices, colours: Sequence[Colour]) -> Array:
    """Mix a picture from `as_rgb` half and half with the colours of its class indices."""
    table = np.zeros((UNLABELLED + 1, 3), np.uint8)
    table[: len(colours)] = colours
    return (rgb >> 1) + (table >> 1).take(indices, axis=0)


def outlines(numbers: Indices) -> Bools:
    """Return the pixels of numbered objects that have another number at one of their sides."""
    found = np.zeros(numbers.shape, bool)
    for marks, values in (found, numbers), (found.T, numbers.T):
        differs = values[1:] != values[:-1]
        marks[1:] |= differs
        marks[:-1] |= differs
    return found & (numbers > 0)
