"""Projecting channels that lie one whole layer after another, as a plane and its neighbours do."""

import numpy as np

from hmfseg.arrays import Array, Floats
from hmfseg.jit import kernel
from hmfseg.simd import LANES, load, splat, store


@kernel
def project_layers(
    layers: Array, gain: float, centre: Floats, reach: Floats, matrix: Floats, out: Floats
) -> None:
    """out = matrix @ (layers * gain - centre), with the difference held within `reach`.

    `layers` is (channels, rows, columns). The edge repeats to fill `out`.
    """
    channels, rows, columns = layers.shape
    bands = np.zeros((channels, out.shape[2]), np.float32)
    used = np.empty(channels, np.intp)
    for r in range(out.shape[1]):
        for b in range(channels):
            row, band, middle, most = layers[b, min(r, rows - 1)], bands[b], centre[b], reach[b]
            for c in range(columns):
                band[c] = min(max(np.float32(row[c]) * np.float32(gain) - middle, -most), most)
        for p in range(len(matrix)):
            count = 0
            for b in range(channels):  # most weights are 0
                used[count] = b
                count += matrix[p, b] != 0
            line = out[p, r]
            for c in range(0, columns, LANES):
                value = splat(0)
                for b in used[:count]:
                    value += load(bands, b * len(line) + c) * splat(matrix[p, b])
                store(line, c, value)
            for c in range(columns, len(line)):
                line[c] = line[columns - 1]
