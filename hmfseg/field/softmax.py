"""From logs to probabilities, for many nodes of few states."""

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.errors import ProbabilityError
from hmfseg.jit import kernel
from hmfseg.simd import LANES, exp, load_some, maximum, splat, store_some, total

_LOWEST = -30.0  # below the peak; it keeps every state clear of float32's slow subnormals


def tempered(logs: Floats, power: float = 1.0, least: float = 0.0) -> Floats:
    """softmax(power * logs) over the first axis, in float32, and raised to at least `least`."""
    logs = np.ascontiguousarray(logs, np.float32)
    out = np.empty_like(logs)
    if np.isnan(_softmax(logs.reshape(len(logs), -1), float(power), float(least), out.ravel())):
        raise ProbabilityError("log_likelihood holds NaN or +inf, or rules out every state")
    return out


@kernel
def _softmax(logs: Floats, power: float, least: float, out: Floats) -> float:
    """Returns NaN if any node has no probabilities."""
    nodes, check = logs.shape[1], splat(0)
    for start in range(0, nodes, LANES):
        count, states = nodes - start, range(start, logs.size, nodes)
        peak, odds = splat(-np.inf), splat(0)
        for at in states:
            peak = maximum(load_some(logs, at, count), peak)
        for at in states:
            value = exp(maximum(splat(_LOWEST), (load_some(logs, at, count) - peak) * splat(power)))
            store_some(out, at, value, count)
            odds += value
        share, check = splat(1) / odds, check + odds
        for at in states:
            store_some(out, at, maximum(load_some(out, at, count) * share, splat(least)), count)
    return total(check)
