"""Removing hot and dead pixels from the training images.

One such pixel can outweigh all the others in a variance, and so in every scale that is fitted.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.model.hot_pixels import OutlierLimits, Outliers
from hmfseg.training.patches import Patch, class_counts, labels_of, sample_values

# Of all pixels, or of a class's. More would repair worse sensors, but erase a speckled texture.
_MOST_HOT = 0.005
_TYPICAL = 0.1, 0.9  # quantiles of a class's outliers, which leave out any hot pixels among them
_DAB = 9  # pixels


def without_hot_pixels(
    patches: Sequence[Patch], channels: int, classes: int
) -> tuple[list[Patch], OutlierLimits | None]:
    """Replace each hot or dead value with the median of its neighbours.

    Such a value lies outside its channel's range by more than that range is wide. The range holds
    nearly all pixels, every spot that survives a 3 x 3 median, and the values of every labelled
    class. Bands past `channels` are neighbouring planes, and share the ranges.
    If any value was replaced, the limits are returned too, so that new images are treated alike.
    """
    sample = sample_values(patches)[:, :channels].astype(float)
    low, high = np.quantile(sample, [_MOST_HOT, 1 - _MOST_HOT], axis=0, method="nearest")
    found = [_limits(low, high).outliers(patch.pixels) for patch in patches]
    real = [(each.bands % channels, each.medians) for each in found]
    if patches[0].labels is not None:
        real += _values_of_classes(patches, found, channels, classes)
    for channel, values in real:
        np.minimum.at(low, channel, values)
        np.maximum.at(high, channel, values)
    limits, repaired, any_hot = _limits(low, high), [], False
    for patch, each in zip(patches, found, strict=True):
        channel = each.bands % channels
        hot = (each.values < limits.least[channel]) | (each.values > limits.most[channel])
        repaired.append(replace(patch, pixels=each.replaced(patch.pixels, hot)))
        any_hot |= bool(hot.any())
    return repaired, limits if any_hot else None


def _limits(low: Floats, high: Floats) -> OutlierLimits:
    """Extend a range by its width on each side, with room for float32's rounding."""
    reach = high - low + 1e-6 * np.maximum(np.abs(low), np.abs(high))
    return OutlierLimits(low - reach, high + reach)


def _values_of_classes(
    patches: Sequence[Patch], found: Sequence[Outliers], channels: int, classes: int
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
