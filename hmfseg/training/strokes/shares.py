"""Estimating the classes' shares of the images, of which the lengths of strokes say nothing."""

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.field.softmax import softmax

_STEPS = 30
_EVEN = 0.005  # added to each share, so that no class is ruled out


def estimate_counts(logits: Floats) -> Floats:
    """Estimate how many blocks each class has, from their (classes, blocks) log likelihoods.

    This is the EM of Saerens, Latinne and Decaestecker (2002).
    """
    likelihood = softmax(logits[:, :: logits.shape[1] // 4000 | 1].copy())
    shares = np.full(len(logits), 1 / len(logits), np.float32)
    for _ in range(_STEPS):
        counts = shares * (likelihood @ (1 / (shares @ likelihood))) + 1
        shares = counts / counts.sum()
    return (logits.shape[1] + 1) * shares


def local_shares(counts: Floats) -> Floats:
    """Return how much of its crop each class fills where it occurs, from (crops, classes) counts.

    That tells a thin class, which should yield at its borders, from one that is in few images.
    """
    local = (counts * counts / counts.sum(axis=1, keepdims=True)).sum(axis=0) / counts.sum(axis=0)
    return (local + _EVEN) / (local + _EVEN).sum()
