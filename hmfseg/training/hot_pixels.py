"""Removing hot and dead pixels from the training images.

One such pixel can outweigh all the others in a variance, and so in every scale that is fitted.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.pixels import Pixels, full_scale, stored_as
from hmfseg.training.patches import Patch, class_counts, labels_of, sample_values

# Of all pixels, or of a class's. More would repair worse sensors, but erase a speckled texture.
_MOST_HOT = 0.005
_TYPICAL = 0.1, 0.9  # quantiles of a class's outliers, which leave out any hot pixels among them
_DAB = 9  # pixels
_AROUND = np.delete(np.indices((3, 3)).reshape(2, -1) - 1, 4, axis=1)


class _Outliers(NamedTuple):
    """Single values of a patch. The numbers are unit values."""

    rows: Indices
    columns: Indices
    bands: Indices
    values: Floats
    medians: Floats  # of the eight pixels around each


def without_hot_pixels(patches: Sequence[Patch], channels: int, classes: int) -> list[Patch]:
    """Replace each hot or dead value with the median of its neighbours.

    Such a value lies outside its channel's range by more than that range is wide. The range holds
    nearly all pixels, every spot that survives a 3 x 3 median, and the values of every labelled
    class. Bands past `channels` are neighbouring planes, and share the ranges.
    """
    sample = sample_values(patches)[:, :channels].astype(float)
    low, high = np.quantile(sample, [_MOST_HOT, 1 - _MOST_HOT], axis=0, method="nearest")
    found = [_outliers(patch.pixels, low, high) for patch in patches]
    real = [(each.bands % channels, each.medians) for each in found]
    if patches[0].labels is not None:
        real += _values_of_classes(patches, found, channels, classes)
    for channel, values in real:
        np.minimum.at(low, channel, values)
        np.maximum.at(high, channel, values)
    least, most = _limits(low, high)
    repaired = []
    for patch, (rows, columns, bands, values, medians) in zip(patches, found, strict=True):
        hot = (values < least[bands % channels]) | (values > most[bands % channels])
        pixels, dtype = patch.pixels, patch.pixels.values.dtype
        if hot.any():
            pixels = pixels.copy()  # the values may be the caller's own array
            numbers = stored_as(medians[hot] * full_scale(dtype), dtype)
            pixels.values[rows[hot], columns[hot], bands[hot]] = numbers
        repaired.append(replace(patch, pixels=pixels))
    return repaired


def _limits(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the values past which a pixel is an outlier, with room for float32's rounding."""
    reach = high - low + 1e-6 * np.maximum(np.abs(low), np.abs(high))
    return low - reach, high + reach


def _outliers(pixels: Pixels, low: Floats, high: Floats) -> _Outliers:
    stored, valid, scale = pixels.values, pixels.valid, full_scale(pixels.values.dtype)
    layers = stored.shape[2] // len(low)
    least, most = (np.tile(each, layers) * scale for each in _limits(low, high))
    far = (stored < least) | (stored > most)
    if valid is not None:
        far &= valid[..., None]
    rows, columns, bands = np.unravel_index(np.flatnonzero(far), far.shape)
    down, across = rows + _AROUND[0, :, None], columns + _AROUND[1, :, None]
    inside = down.clip(0, len(stored) - 1), across.clip(0, stored.shape[1] - 1)
    known = (inside[0] == down) & (inside[1] == across) & (True if valid is None else valid[inside])
    middle = np.tile(low + high, layers)[bands] / 2
    around = np.where(known, stored[*inside, bands].astype(float) / scale, middle)
    values = stored[rows, columns, bands].astype(float) / scale
    return _Outliers(rows, columns, bands, values, np.median(around, axis=0))


def _values_of_classes(
    patches: Sequence[Patch], found: Sequence[_Outliers], channels: int, classes: int
) -> list[tuple[Indices, Floats]]:
    """List the channels and typical values of outliers that are too common in a class to be hot."""
    labels = np.concatenate(
        [
            labels_of(patch)[each.rows, each.columns]
            for patch, each in zip(patches, found, strict=True)
        ]
    )
    _, _, bands, values, _ = map(np.concatenate, zip(*found, strict=True))
    own = (labels != UNLABELLED) & (bands < channels)
    if not own.any():
        return []
    groups, values = labels[own].astype(np.intp) * channels + bands[own], values[own]
    sizes, typical = class_counts(patches, classes).sum(axis=0), []
    for group, count in zip(*np.unique(groups, return_counts=True), strict=True):
        label, channel = divmod(group, channels)
        # One outlier may fall on any stroke by chance, but a lone dab was aimed at it.
        if count > _MOST_HOT * sizes[label] and (count > 1 or sizes[label] <= _DAB):
            ends = np.quantile(values[groups == group], _TYPICAL, method="nearest")
            typical.append((np.full(2, channel), ends))
    return typical
