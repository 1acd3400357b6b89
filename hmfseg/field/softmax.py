"""The softmax, for many nodes of few states."""

import numpy as np

from hmfseg._kernels import kernel
from hmfseg._kernels.simd import LANES, exp, load_some, maximum, splat, store_some, total
from hmfseg.arrays import Floats
from hmfseg.errors import ProbabilityError

_LOWEST = -30.0  # below the peak; it keeps every state clear of float32's slow subnormals


def softmax(logits: Floats, inverse_temperature: float = 1.0, floor: float = 0.0) -> Floats:
    """Return softmax(inverse_temperature * logits) over the first axis, at least `floor`.

    The result is a new float32 array.
    """
    logits = np.ascontiguousarray(logits, np.float32)
    out = np.empty_like(logits)
    flat = logits.reshape(len(logits), -1)
    if np.isnan(_softmax(flat, float(inverse_temperature), float(floor), out.ravel())):
        raise ProbabilityError("log_likelihood holds NaN or +inf, or rules out every state")
    return out


@kernel
def _softmax(logits: Floats, inverse_temperature: float, floor: float, out: Floats) -> float:
    """Fill `out`, and return a sum that is NaN if any node has no probabilities."""
    nodes, check = logits.shape[1], splat(0)
    for start in range(0, nodes, LANES):
        count, states = nodes - start, range(start, logits.size, nodes)
        peak, summed = splat(-np.inf), splat(0)
        for at in states:
            peak = maximum(load_some(logits, at, count), peak)
        for at in states:
            logit = (load_some(logits, at, count) - peak) * splat(inverse_temperature)
            value = exp(maximum(splat(_LOWEST), logit))
            store_some(out, at, value, count)
            summed += value
        scale, check = splat(1) / summed, check + summed
        for at in states:
            store_some(out, at, maximum(load_some(out, at, count) * scale, splat(floor)), count)
    return total(check)
