"""The layers of a convolutional network, forwards and backwards, for use inside kernels.

An activation is a float32 array of (rows + 2, columns + 2, channels) with a border of zeros, and
its channels fill whole vectors. A layer is a matrix of (inputs + 1, outputs) whose last row is the
bias. Each backward function adds to the layer's gradient.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from hmfseg._kernels import helper, inline
from hmfseg._kernels.simd import LANES, load, splat, store, where_less
from hmfseg.arrays import Floats
from hmfseg.nn.perceptron import add_product

RELU, LINEAR = 0.0, -np.inf  # the least value of a layer's outputs
_CHUNK = 128  # positions whose sums stay in the first cache between products


@inline
def strided(array: Floats, start: int, shape: tuple[int, int], steps: tuple[int, int]) -> Floats:
    """View a contiguous array, from an offset on, as a matrix whose rows may overlap."""
    return as_strided(array.reshape(-1)[start:], shape, (4 * steps[0], 4 * steps[1]))


@helper
def fill_bias(out: Floats, layer: Floats) -> None:
    """Set each row of a matrix to a layer's bias."""
    width = layer.shape[1]
    for lane in range(0, width, LANES):
        bias = load(layer, layer.size - width + lane)
        for at in range(lane, out.size, width):
            store(out, at, bias)


@helper
def add_bias_gradient(errors: Floats, gradient: Floats) -> None:
    """Add the sum of the errors, over all positions, to the last row of a layer's gradient."""
    width = gradient.shape[1]
    for lane in range(0, width, LANES):
        total = load(gradient, gradient.size - width + lane)
        for at in range(lane, errors.size, width):
            total += load(errors, at)
        store(gradient, gradient.size - width + lane, total)


@helper
def clear(values: Floats, start: int, stop: int) -> None:
    for at in range(start, stop, LANES):
        store(values, at, splat(0))


@helper
def clear_border(activation: Floats) -> None:
    rows, columns, channels = activation.shape
    line = columns * channels
    clear(activation, 0, line)
    for row in range(1, rows):
        clear(activation, row * line - channels, row * line + channels)
    clear(activation, (rows - 1) * line, rows * line)


@helper
def relu_backward(outputs: Floats, errors: Floats) -> None:
    """Zero the errors of the units that were off, which include the border."""
    for at in range(0, errors.size, LANES):
        store(errors, at, where_less(splat(0), load(outputs, at), load(errors, at), splat(0)))


@helper
def dense(inputs: Floats, layer: Floats, out: Floats) -> None:
    """Apply a linear layer to each position: a 1 x 1 convolution."""
    count, width = len(layer) - 1, layer.shape[1]
    target = out.reshape(-1, width)
    for start in range(0, len(target), _CHUNK):
        some = target[start : start + _CHUNK]
        fill_bias(some, layer)
        left = strided(inputs, start * count, (len(some), count), (count, 1))
        add_product(some, left, layer[:-1], LINEAR)


@helper
def dense_backward(
    inputs: Floats, errors: Floats, transposed: Floats, gradient: Floats, input_errors: Floats
) -> None:
    """Backpropagate through `dense`, adding to `input_errors`."""
    count, width = len(gradient) - 1, gradient.shape[1]
    positions = errors.size // width
    left = strided(inputs, 0, (count, positions), (1, count))
    add_product(gradient[:-1], left, errors.reshape(positions, width), LINEAR)
    add_bias_gradient(errors, gradient)
    left = strided(errors, 0, (positions, width), (width, 1))
    weights = transposed.reshape(-1)[: width * count].reshape(width, count)
    add_product(input_errors.reshape(positions, count), left, weights, LINEAR)


@helper
def convolve(inputs: Floats, layer: Floats, out: Floats, floor: float) -> None:
    """Apply a 3 x 3 convolution that keeps the number of channels.

    Three neighbours in a row are contiguous, so it is three products of matrices with no copying.
    """
    rows, columns, channels = inputs.shape
    target = out.reshape(-1, channels)[columns + 1 : (rows - 1) * columns - 1]
    depth = 3 * channels
    for start in range(0, len(target), _CHUNK):
        some = target[start : start + _CHUNK]
        fill_bias(some, layer)
        for row in range(3):
            first = (start + row * columns) * channels
            left = strided(inputs, first, (len(some), depth), (channels, 1))
            weights = layer[row * depth : (row + 1) * depth]
            add_product(some, left, weights, floor if row == 2 else LINEAR)
    clear_border(out)


@helper
def convolve_backward(
    inputs: Floats, errors: Floats, transposed: Floats, gradient: Floats, input_errors: Floats
) -> None:
    """Backpropagate through `convolve`, from errors whose border is zero."""
    rows, columns, channels = inputs.shape
    inner = errors.reshape(-1, channels)[columns + 1 : (rows - 1) * columns - 1]
    depth = 3 * channels
    for start in range(0, len(inner), 2 * _CHUNK):
        some = inner[start : start + 2 * _CHUNK]
        for row in range(3):
            first = (start + row * columns) * channels
            left = strided(inputs, first, (depth, len(some)), (1, channels))
            add_product(gradient[row * depth : (row + 1) * depth], left, some, LINEAR)
    add_bias_gradient(errors, gradient)
    convolve(errors, transposed, input_errors, LINEAR)


@inline
def _parents(index: int, count: int) -> tuple[int, int]:
    """Return the nearer and the farther coarse cell of a fine one, counting the border."""
    near = index // 2
    return near + 1, min(max(near + 2 * (index % 2) - 1, 0), count - 1) + 1


@helper
def add_upsampled(coarse: Floats, gain: float, skip: Floats, out: Floats) -> None:
    """Set `out` to `skip` plus `gain` times `coarse`, doubled in size by bilinear interpolation."""
    (rows, columns, channels), width = out.shape, coarse.shape[1]
    for r in range(rows - 2):
        near_row, far_row = _parents(r, len(coarse) - 2)
        for c in range(columns - 2):
            near, far = _parents(c, width - 2)
            for lane in range(0, channels, LANES):
                a = load(coarse, (near_row * width + near) * channels + lane)
                b = load(coarse, (near_row * width + far) * channels + lane)
                d = load(coarse, (far_row * width + near) * channels + lane)
                e = load(coarse, (far_row * width + far) * channels + lane)
                at = ((r + 1) * columns + c + 1) * channels + lane
                value = a * splat(9) + (b + d) * splat(3) + e
                store(out, at, load(skip, at) + value * splat(gain / 16))
    clear_border(out)


@helper
def downsample(fine: Floats, gain: float, coarse: Floats) -> None:
    """Set `coarse` to `gain` times `fine`, halved with a [1, 3, 3, 1] filter whose sum is 4.

    This is the transpose of `add_upsampled`, so each backpropagates through the other.
    """
    (rows, columns, channels), width = fine.shape, coarse.shape[1]
    clear(coarse, 0, coarse.size)
    for r in range(rows - 2):
        near_row, far_row = _parents(r, len(coarse) - 2)
        for c in range(columns - 2):
            near, far = _parents(c, width - 2)
            for lane in range(0, channels, LANES):
                value = load(fine, ((r + 1) * columns + c + 1) * channels + lane) * splat(gain)
                for cell, share in (
                    (near_row * width + near, 9 / 16),
                    (near_row * width + far, 3 / 16),
                    (far_row * width + near, 3 / 16),
                    (far_row * width + far, 1 / 16),
                ):
                    at = cell * channels + lane
                    store(coarse, at, load(coarse, at) + value * splat(share))
