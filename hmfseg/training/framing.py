"""Learning where each class lies, if the training images show that they share a framing."""

from collections.abc import Sequence

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats
from hmfseg.stages.emissions.framing import MOST_PIXELS, Framing
from hmfseg.training.patches import Patch, labels_of

_BANDS = 12
_IMAGINED = 2  # images that show every class at every height
_LEAST_GAIN = 0.05  # nats a pixel, beyond one standard error
_LEAST_PART = 0.1  # of the classes' entropy, which is enough in volumes
_LEEWAY = 1.15  # by which an image's area or shape may differ from those of most training images


def fit_framing(patches: Sequence[Patch], classes: int) -> Framing | None:
    """None unless the heights of the classes in the other files help to predict each file's."""
    files = np.unique([patch.file for patch in patches], return_inverse=True)[1]
    counts = np.zeros((files.max() + 1, classes, _BANDS))
    for patch, file in zip(patches, files, strict=True):
        window, height = patch.tile.padded, patch.tile.image_shape[0]
        bands = np.arange(window.top, window.bottom) * _BANDS // height
        for band in np.unique(bands):
            found = np.bincount(labels_of(patch)[bands == band].ravel(), minlength=UNLABELLED)
            counts[file, :, band] += found[:classes]
    counts /= counts.sum(axis=(1, 2), keepdims=True)
    if len(counts) < 3:
        return None
    total = counts.sum(axis=0)
    gains = [np.sum(own * np.log(_ratios(total - own))) for own in counts]
    least, shares = _LEAST_GAIN, total.sum(axis=1) / total.sum()
    if patches[0].reach:  # a volume is often nearly all background, which leaves little to gain
        least = min(least, -_LEAST_PART * shares @ np.log(shares + 1e-12))
    if np.mean(gains) - np.std(gains, ddof=1) / len(gains) ** 0.5 < least:
        return None
    rows, columns = np.array([patch.tile.image_shape for patch in patches], float).T
    shapes = np.quantile([rows * columns, rows / columns], [0.02, 0.98], axis=1).T
    shapes = np.minimum(shapes * [1 / _LEEWAY, _LEEWAY], MOST_PIXELS)
    return Framing(_ratios(total).astype(np.float32), shapes, float(np.mean(gains)))


def _ratios(counts: Floats) -> Floats:
    edged = np.pad(np.maximum(counts, 1e-9), [(0, 0), (1, 1)], "edge")
    smooth = (edged[:, :-2] + 2 * edged[:, 1:-1] + edged[:, 2:]) / 4
    shares = smooth.sum(axis=1, keepdims=True) / smooth.sum()
    smooth += shares * _IMAGINED / _BANDS
    return smooth / smooth.sum(axis=0) / shares
