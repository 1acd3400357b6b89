"""The two optimisers, as kernels that update one layer in place and clear its gradient."""

import numpy as np

from hmfseg._kernels import helper, kernel
from hmfseg.arrays import Floats
from hmfseg.nn.layers import LINEAR, strided
from hmfseg.nn.perceptron import add_product

_TINY = np.float32(1e-12)  # keeps a dead unit's numbers from decaying into subnormals
_DEAD = 1e-14  # a sum of squared slopes under this is only `_TINY`: the layer has no gradient
_MOMENTUM = np.float32(0.9)
_QUINTIC = 3.4445, -4.775, 2.0315  # five rounds take singular values from 0.002 on to about 1
_AS_ADAM = 0.2  # the root mean square of Muon's step, at which the two can share their rates


def unbiased(learning_rate: Floats | float, step: Floats | int) -> Floats | float:
    """Return the rate for `adam` at a step counted from 1, allowing for moments that start at 0."""
    return learning_rate * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)


@kernel
def adam(
    values: Floats, gradient: Floats, momentum: Floats, power: Floats, rate: float, keep: float
) -> None:
    """Take a step of Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    The arrays are flat, and `keep` is the share of each value that the decay leaves.
    """
    for i in range(len(values)):
        slope, gradient[i] = gradient[i] + _TINY, 0
        momentum[i] = _MOMENTUM * momentum[i] + (1 - _MOMENTUM) * slope
        power[i] = np.float32(0.99) * power[i] + np.float32(0.01) * slope * slope
        move = momentum[i] / (np.sqrt(power[i]) + np.float32(1e-6))
        values[i] = values[i] * np.float32(keep) - np.float32(rate) * move


@kernel
def muon(values: Floats, gradient: Floats, momentum: Floats, rate: float, keep: float) -> None:
    """Take a step of Muon (Jordan and others, 2024), of equal length along each singular vector.

    The arrays are matrices whose rows are whole vectors.
    """
    slopes, moments, weights = gradient.reshape(-1), momentum.reshape(-1), values.reshape(-1)
    squares = np.float32(0)
    for i in range(len(slopes)):
        moments[i] = _MOMENTUM * moments[i] + slopes[i] + _TINY
        slopes[i] += _MOMENTUM * moments[i]
        squares += slopes[i] * slopes[i]
        weights[i] *= np.float32(keep)
    if squares < _DEAD:  # a full step along `_TINY` would make the weights grow and grow
        slopes[:] = 0
        return
    rows, columns = values.shape
    scale = 1 / (np.sqrt(squares) + 1e-6)
    gram = np.zeros((columns, columns), np.float32)
    add_product(gram, strided(gradient, 0, (columns, rows), (1, columns)), gradient, LINEAR)
    factor = _inverse_root(_combined(gram, scale * scale, gram, 0.0, 0.0))
    factor = _combined(factor, -rate * _AS_ADAM * max(rows, columns) ** 0.5 * scale, gram, 0.0, 0.0)
    add_product(values, strided(gradient, 0, (rows, columns), (columns, 1)), factor, LINEAR)
    slopes[:] = 0


@helper
def _inverse_root(gram: Floats) -> Floats:
    """Approximate the inverse square root of a Gram matrix by Newton-Schulz rounds."""
    linear, cubic, quintic = _QUINTIC
    whole = factor = _combined(gram, cubic, _product(gram, gram), quintic, linear)
    for _ in range(4):
        gram = _product(_product(factor, gram), factor)
        factor = _combined(gram, cubic, _product(gram, gram), quintic, linear)
        whole = _product(whole, factor)
    return whole


@helper
def _product(left: Floats, right: Floats) -> Floats:
    out, size = np.zeros_like(right), len(left)
    add_product(out, strided(left, 0, (size, size), (size, 1)), right, LINEAR)
    return out


@helper
def _combined(first: Floats, a: float, second: Floats, b: float, diagonal: float) -> Floats:
    """Return a * first + b * second + diagonal * the identity."""
    out = np.empty_like(first)
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = np.float32(a) * first[i, j] + np.float32(b) * second[i, j] + _TINY
        out[i, i] += diagonal
    return out
