"""Objects to test with, and their matching done slowly, by an optimal assignment."""

import numpy as np
from scipy.optimize import linear_sum_assignment


def balls(seed, shape=(60, 90), count=14, jitter=0.0):
    """Balls that may touch. With `jitter`, the same balls moved, renumbered, and some left out."""
    random, other = np.random.default_rng(seed), np.random.default_rng(seed + 1000)
    numbers, places = np.zeros(shape, np.uint16), np.moveaxis(np.indices(shape), 0, -1)
    for number in range(1, count + 1):
        centre = random.uniform(0, shape) + other.normal(0, jitter, len(shape))
        radius = random.uniform(4, 8)
        if not jitter or other.random() < 0.85:
            inside = np.linalg.norm(places - centre, axis=-1) < radius
            numbers[inside] = 1000 - 7 * number if jitter else number
    return numbers


def matched(true, found, threshold):
    """Return the matches, the true objects and the found ones."""
    ours, theirs = ([side == n for n in np.unique(side) if n] for side in (true, found))
    iou = np.array([[(a & b).sum() / (a | b).sum() for b in theirs] for a in ours])
    is_close = iou.reshape(len(ours), len(theirs)) >= threshold
    return is_close[linear_sum_assignment(is_close, maximize=True)].sum(), len(ours), len(theirs)


def scores(pairs):
    """Return the keys of the JSON for pairs of true and found objects."""
    counts = np.array([[matched(*pair, t / 100) for pair in pairs] for t in range(50, 100, 5)])
    hits, true, found = counts.sum(axis=1).T
    return {
        "f1": 2 * hits[0] / (true[0] + found[0]),
        "average_precision": hits[0] / (true[0] + found[0] - hits[0]),
        "mean_average_precision": np.mean(hits / (true + found - hits)),
        "count_error": np.abs(counts[0, :, 1] - counts[0, :, 2]).sum() / true[0],
        "true": true[0],
        "found": found[0],
    }


def same_objects(first, second):
    """Tell whether two arrays differ only in how they number their objects."""
    pairs = np.unique([np.ravel(first), np.ravel(second)], axis=1)
    is_one_to_one = len(set(pairs[0])) == len(set(pairs[1])) == pairs.shape[1]
    return is_one_to_one and np.array_equal(np.sign(pairs[0]), np.sign(pairs[1]))
