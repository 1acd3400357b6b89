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


def hidden(features, scaling, layers):
    """`features` are (rows, columns, features) for each level."""
    skips = []
    for level, own in enumerate(features):
        encode, down, _, _ = layers[4 * level : 4 * level + 4]
        mean, scale = scaling[level, :, : own.shape[2]]
        inputs = [np.clip((own - mean) * scale, -8, 8)]
        if level:
            finer = np.pad(skips[-1], [(0, n % 2) for n in skips[-1].shape])
            inputs += [finer[r::2, c::2] for r in range(2) for c in range(2)]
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
