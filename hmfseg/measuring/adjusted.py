"""Areas and accuracies corrected by a sample of reference points, with the map's classes as strata.

Olofsson, Foody, Herold, Stehman, Woodcock and Wulder (2014), "Good practices for estimating area
and assessing accuracy of land change", Remote Sensing of Environment 148, 42-57.
"""

from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import Floats, Indices

_Z95 = 1.96


@dataclass(frozen=True, slots=True, eq=False)
class StratifiedEstimates:
    """Areas and accuracies by class, each as an estimate and half of its 95% interval."""

    mapped: Floats  # (classes,): the area that the map gives
    points: Indices  # (classes,): how many fell on each class of the map
    area: Floats
    users_accuracy: Floats
    producers_accuracy: Floats
    accuracy: Floats  # (2,), over the whole map


def stratified_estimates(counts: Indices, mapped: Floats) -> StratifiedEstimates:
    """Estimate each class's true area and accuracy from a stratified sample of points.

    `counts[i, j]` points lie on class i of the map, and are truly of class j.
    A stratum of fewer than two points shows no spread, so it gets the largest that there can be.
    With no point at all it is taken as mapped. Where points happen to show no spread, an interval
    is the error that they could have missed.
    """
    points = counts.sum(axis=1)
    shares = np.where(points[:, None], counts / np.maximum(points, 1)[:, None], np.eye(len(points)))
    spread = shares * (1 - shares) / np.maximum(points - 1, 1)[:, None]
    spread[points < 2] = 0.25
    variances = mapped[:, None] ** 2 * spread
    area, variance, own = mapped @ shares, variances.sum(axis=0), np.diagonal(variances)
    right = mapped * np.diagonal(shares)

    # The share of a stratum that all its points miss one time in twenty: about 3 / points.
    unseen = 1 - 0.05 ** (1 / np.maximum(points, 1))
    hidden = (mapped * unseen).max()

    def with_interval(estimate: Floats, variance: Floats, missed: Floats) -> Floats:
        return np.array([estimate, np.where(variance == 0, missed, _Z95 * np.sqrt(variance))])

    with np.errstate(divide="ignore", invalid="ignore"):
        found = np.where(counts.any(axis=0), right / area, np.nan)
        producers = (own * (1 - found) ** 2 + found**2 * (variance - own).clip(0)) / area**2
        producers = np.minimum(producers, 0.25)  # the most that a share can vary
        # A class that was always found may lie unseen in another stratum, and one never in its own.
        others = np.where(np.eye(len(points), dtype=bool), 0, mapped * unseen).max(axis=1)
        missed = np.where(right > 0, others, mapped * unseen)
        producers = with_interval(found, producers, missed / (area + missed))
    users = with_interval(np.diagonal(shares), np.diagonal(spread), unseen)
    overall = with_interval(right.sum(), own.sum(), hidden) / mapped.sum()
    return StratifiedEstimates(
        mapped,
        points,
        with_interval(area, variance, hidden),
        np.where(points > 0, users, np.nan),
        producers,
        overall,
    )
