"""Choosing the blocks or pixels of a crop to learn from."""

import numpy as np

from hmfseg._kernels import kernel
from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.training.crops import GAP

_RAREST = 0.02  # higher finds more of a rare class, and more that is not


def class_weights(counts: Indices, balance: float) -> Floats:
    """Indexed by label. A `balance` of 1 would give each class as much weight as any other."""
    weights = np.zeros(UNLABELLED + 1, np.float32)
    weights[: len(counts)] = np.maximum(counts / counts.sum(), 1e-6) ** -balance
    return weights


def padded_shares(counts: Indices) -> Floats:
    """Of whole masks. At its true odds a very rare class would vanish from any doubtful image."""
    return counts / counts.sum() + _RAREST


def without_prior(drawn: Floats) -> Floats:
    """What to add to a network's logits to make them log likelihoods, from the samples' counts.

    It cannot learn how rare a class is that it hardly saw, or never.
    """
    shares = np.maximum(drawn / drawn.sum(), 0.02 / len(drawn))
    return np.where(drawn >= 0.5, -np.log(shares), -20)


def pick_anywhere(labels: Indices, wanted: int, random: np.random.Generator) -> Indices:
    """(2, at most wanted): the rows and columns of random pixels with data."""
    places = random.integers(labels.size, size=wanted)
    return np.array(np.divmod(places[labels.take(places) != GAP], labels.shape[1]))


@kernel
def pick_labelled(
    labels: Indices, weights: Floats, classes: int, block: int, wanted: int, offset: float
) -> tuple[Indices, Floats]:
    """Sample blocks systematically by the weight of their labels, with their class shares."""
    height, width = labels.shape
    rows, columns = (height + block - 1) // block, (width + block - 1) // block
    mass = np.empty(rows * columns, np.float32)
    whole, labelled = 0.0, 0
    for r in range(rows):
        line = np.zeros(columns * block, np.float32)
        for i in range(r * block, min(r * block + block, height)):
            for j in range(width):
                line[j] += weights[labels[i, j]]
        for c in range(columns):
            value = np.float32(0)
            for j in range(block):
                value += line[c * block + j]
            mass[r * columns + c] = value
            whole, labelled = whole + float(value), labelled + int(value > 0)
    wanted = min(wanted, labelled)
    picks, shares = np.empty(wanted, np.intp), np.zeros((wanted, classes), np.float32)
    n, passed, spacing = 0, 0.0, whole / max(wanted, 1)
    for b in range(len(mass)):
        passed += mass[b]
        while n < wanted and (n + offset) * spacing < passed:
            r, c = divmod(b, columns)
            for i in range(r * block, min(r * block + block, height)):
                for j in range(c * block, min(c * block + block, width)):
                    if labels[i, j] < classes:
                        shares[n, labels[i, j]] += weights[labels[i, j]] / mass[b]
            picks[n] = b
            n += 1
    return picks[:n], shares[:n]
