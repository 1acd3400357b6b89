"""The U-Net and its head in plain float64 NumPy."""

import numpy as np
from scipy.ndimage import zoom
from scipy.special import log_softmax


def dense(inputs, layer):
    return inputs @ layer[:-1] + layer[-1]


def convolve(inputs, layer):
    rows, columns, _ = inputs.shape
    padded = np.pad(inputs, [(1, 1), (1, 1), (0, 0)])
    taps = [padded[r : r + rows, c : c + columns] for r in range(3) for c in range(3)]
    return np.maximum(dense(np.dstack(taps), layer), 0)


def enlarged(values, factor):
    return zoom(values, (factor, factor, 1), order=1, mode="nearest", grid_mode=True)


def halved(values):
    for axis in 0, 1:
        line = np.moveaxis(values, axis, 0)
        line = np.pad(line, [(0, len(line) % 2), (0, 0), (0, 0)])
        line = np.pad(line, [(1, 1), (0, 0), (0, 0)], mode="edge")
        line = (line[:-3:2] + 3 * line[1:-2:2] + 3 * line[2:-1:2] + line[3::2]) / 8
        values = np.moveaxis(line, 0, axis)
    return values


def hidden(features, scaling, layers):
    """`features` are (rows, columns, features) for each level."""
    skips = []
    for level, own in enumerate(features):
        encode, down, _, _ = layers[4 * level : 4 * level + 4]
        mean, scale = scaling[level, :, : own.shape[2]]
        inputs = [np.clip((own - mean) * scale, -8, 8)]
        if level:
            inputs.append(halved(skips[-1]))
        encoded = np.maximum(dense(np.dstack(inputs), encode), 0)
        skips.append(convolve(encoded, down) if level else encoded)
    out = convolve(skips[-1], layers[4 * len(skips) - 2])
    for level in range(len(skips) - 2, -1, -1):
        coarse, skip = enlarged(dense(out, layers[4 * level + 7]), 2), skips[level]
        out = convolve(skip + coarse[: len(skip), : skip.shape[1]], layers[4 * level + 2])
    return out


def log_probabilities(hidden, cells, pixels):
    rows, columns, _ = hidden.shape
    detail = dense(hidden, pixels).reshape(rows, columns, -1, 4, 4).transpose(0, 3, 1, 4, 2)
    detail = detail.reshape(4 * rows, 4 * columns, -1)
    return log_softmax(enlarged(dense(hidden, cells)[..., : detail.shape[2]], 4) + detail, axis=2)
