"""The mean lineal intercept of grains, and the grain size number of ASTM E112."""

import math
from collections.abc import Sequence

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.measuring.fractions import Tally
from hmfseg.measuring.frames import Frame
from hmfseg.measuring.regions import Table
from hmfseg.units import METRES
from hmfseg.windows import TILE_STEP, Window

_INTERCEPT_AT_ZERO = 0.32e-3  # metres: the mean intercept that E112 gives the number 0
# The pixels that a step leaves and reaches: along rows, along columns, and along both diagonals.
_STEPS = (
    (np.s_[:-1, :-1], np.s_[:-1, 1:]),
    (np.s_[:-1, :-1], np.s_[1:, :-1]),
    (np.s_[:-1, :-1], np.s_[1:, 1:]),
    (np.s_[:-1, 1:], np.s_[1:, :-1]),
)


def mean_intercept(frame: Frame) -> float:
    """Return the mean length of a test line inside one grain, in a frame from `as_grains`.

    That is the lines' length in grains over the number of intercepts, each of which has two ends.
    The image's edge and unlabelled pixels end none. Every line of pixels in four directions is a
    test line. With no intercept, the length is NaN.
    """
    (read,), (rows, columns) = frame.reads, frame.header.shape
    steps, ends = np.zeros((2, len(_STEPS)))
    for top in range(0, rows - 1, TILE_STEP):
        keys = read(Window(top, 0, min(top + TILE_STEP + 1, rows), columns))
        is_grain, is_known = keys > UNLABELLED, keys != UNLABELLED
        for way, (first, second) in enumerate(_STEPS):
            differs = keys[first] != keys[second]
            for own, other in (first, second), (second, first):
                leaves = is_grain[own] & is_known[other]
                steps[way] += np.count_nonzero(leaves)
                ends[way] += np.count_nonzero(leaves & differs)
    if not ends.any():
        return math.nan
    down, across = frame.spacing
    lengths = np.array([across, down, *[math.hypot(down, across)] * 2])
    slope = math.atan2(down, across)
    # Each direction stands for the angles that are nearest to it.
    shares = np.array([slope, math.pi / 2 - slope, math.pi / 4, math.pi / 4]) / math.pi
    return float(1 / (shares @ (ends / (steps.clip(1) * lengths))))


def astm_number(intercept: float, unit: str) -> float:
    """Return the grain size number G for a mean intercept, or NaN if the unit is no real length."""
    return 2 * math.log2(_INTERCEPT_AT_ZERO / (intercept * METRES.get(unit, math.nan)))


def grain_table(tallies: Sequence[Tally]) -> Table:
    """Return the columns of `grains.csv`, with a row for each frame."""
    return {
        "image": np.array([one.image.as_posix() for one in tallies], object),
        "grains": np.array([one.foreground_objects for one in tallies]),
        "mean_intercept": np.array([one.mean_intercept for one in tallies]),
        "length_unit": np.array([one.unit for one in tallies], object),
        "astm_g": np.array([astm_number(one.mean_intercept, one.unit) for one in tallies]),
        "whole_grains": np.array(
            [np.delete(one.whole, list(one.background)).sum() for one in tallies], int
        ),
        "frame": np.array([one.frame for one in tallies]),
    }
