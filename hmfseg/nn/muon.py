"""Muon (Jordan and others, 2024): a step of equal length along each direction of the momentum.

From many masks it reaches Adam's accuracy with half the samples. From few regions it does worse.
"""

import numpy as np

from hmfseg.arrays import Floats

BATCHES = 4  # for each step, which costs as much as one of them
_MOMENTUM = 0.9
_QUINTIC = 3.4445, -4.775, 2.0315  # five rounds take singular values from 0.002 on to about 1
_AS_ADAM = 0.2  # the root mean square of a step, at which the two can share their rates


def muon_step(
    values: Floats, gradient: Floats, momentum: Floats, learning_rate: float, weight_decay: float
) -> None:
    """Take one step on one layer, in place, and clear the gradient."""
    momentum *= _MOMENTUM
    momentum += gradient + 1e-12  # keeps a dead unit's numbers from decaying into subnormals
    gradient += _MOMENTUM * momentum
    values *= 1 - learning_rate * weight_decay
    values -= learning_rate * _AS_ADAM * max(values.shape) ** 0.5 * orthogonalised(gradient)
    gradient[:] = 0


def orthogonalised(matrix: Floats) -> Floats:
    """Bring a matrix's singular values near 1, by Newton-Schulz on its Gram matrix."""
    matrix = matrix / (np.linalg.norm(matrix) + np.float32(1e-6))
    gram, (linear, cubic, quintic) = matrix.T @ matrix + np.float32(1e-12), _QUINTIC
    identity = linear * np.eye(len(gram), dtype=np.float32)
    whole = factor = identity + (cubic * gram + quintic * gram @ gram)
    for _ in range(4):
        gram = factor @ gram @ factor
        factor = identity + (cubic * gram + quintic * gram @ gram)
        whole = whole @ factor
    return matrix @ whole
