"""Scores of found objects against true ones, as StarDist's `matching` defines them.

Objects are compared through a sparse table of their overlaps, which windows of any size add up to.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from hmfseg.arrays import Array, Bools, Floats, Indices

THRESHOLDS = np.arange(50, 100, 5) / 100  # of IoU, over which the average precision is averaged


class Outcome(IntEnum):
    """What became of an object, at an IoU of 0.5."""

    MATCHED = 0
    UNMATCHED = 1  # a true object is missed, and a found one is false
    MERGED = 2  # one found object holds most of several true ones
    SPLIT = 3  # one true object holds most of several found ones


def count_pairs(first: Array, second: Array) -> Indices:
    """Return three rows: the pairs of numbers that two arrays have at one pixel, and how often."""
    first, second = first.ravel(), second.ravel()
    is_start = np.ones(len(first), bool)
    is_start[1:] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=len(first))
    return add_pairs([np.array([first[starts], second[starts], lengths], np.int64)])


def add_pairs(tables: Iterable[Indices]) -> Indices:
    """Add tables whose last row is a count, so that each column of the other rows occurs once."""
    table = np.concatenate(list(tables), axis=1)
    order = np.lexsort(table[-2::-1])
    for row in table:  # in place, since the table may have millions of columns
        row[:] = row[order]
    is_start = np.ones(table.shape[1], bool)
    is_start[1:] = (table[:-1, 1:] != table[:-1, :-1]).any(axis=0)
    starts = np.flatnonzero(is_start)
    return np.vstack([table[:-1, starts], np.add.reduceat(table[-1], starts)])


@dataclass(frozen=True, slots=True, eq=False)
class ObjectScores:
    """The counts from which all scores follow. Those of several images are added."""

    true: int
    found: int
    matched: Indices  # (THRESHOLDS,): the pairs with at least that IoU

    def __add__(self, other: "ObjectScores") -> "ObjectScores":
        return ObjectScores(
            self.true + other.true, self.found + other.found, self.matched + other.matched
        )

    @property
    def f1(self) -> float:
        """The F1 score at an IoU of 0.5, or NaN if neither side has an object."""
        return 2 * int(self.matched[0]) / (self.true + self.found or np.nan)

    @property
    def average_precisions(self) -> Floats:
        """TP / (TP + FP + FN) at each threshold, which StarDist's code calls accuracy."""
        return self.matched / ((self.true + self.found or np.nan) - self.matched)


NO_OBJECTS = ObjectScores(0, 0, np.zeros(len(THRESHOLDS), np.int64))


@dataclass(frozen=True, slots=True, eq=False)
class ObjectOverlaps:
    """The objects of both sides, and the pairs of them that share pixels."""

    true: Indices  # the numbers of the true objects, in rising order
    found: Indices
    true_areas: Indices
    found_areas: Indices
    pairs: Indices  # (2, pairs): an index into `true`, and one into `found`
    shared: Indices  # (pairs,): pixels

    @classmethod
    def of(cls, table: Indices) -> "ObjectOverlaps":
        """Read the `count_pairs` of true and found numbers.

        0 is the background, and a negative true number is unlabelled. As in panoptic quality,
        unlabelled pixels are left out of each IoU, and a found object that lies mostly on them is
        not counted unless it matches.
        """
        true, found, pixels = table
        true_numbers, true_areas = _areas(true, pixels)
        numbers, whole = _areas(found, pixels)
        areas = _areas(found, pixels * (true >= 0))[1]
        both = (true > 0) & (found > 0)
        own, other = (
            np.searchsorted(true_numbers, true[both]),
            np.searchsorted(numbers, found[both]),
        )
        shared = pixels[both]
        is_kept = 2 * areas >= whole
        is_kept[other[3 * shared >= true_areas[own] + areas[other]]] = True  # an IoU of a half
        pairs = np.array([own, (np.cumsum(is_kept) - 1)[other]])[:, is_kept[other]]
        kept = areas[is_kept], pairs, shared[is_kept[other]]
        return cls(true_numbers, numbers[is_kept], true_areas, *kept)

    @property
    def iou(self) -> Floats:
        """The intersection over union of each pair."""
        both = self.true_areas[self.pairs[0]] + self.found_areas[self.pairs[1]]
        return self.shared / (both - self.shared)

    def matches(self) -> Bools:
        """Tell which pairs match one to one, at an IoU of at least 0.5.

        An object can reach that with two others only if they are its exact halves, and neither half
        then reaches it with any other. So either will do, and no assignment problem arises.
        """
        chosen = np.flatnonzero(self.iou >= THRESHOLDS[0])
        for side in self.pairs:
            chosen = chosen[np.unique(side[chosen], return_index=True)[1]]
        return np.bincount(chosen, minlength=len(self.shared)) > 0

    def outcomes(self) -> tuple[Indices, Indices]:
        """Return the `Outcome` of each true object, and of each found one."""
        areas = self.true_areas, self.found_areas
        true, found = sides = [np.full(len(own), Outcome.UNMATCHED, np.int64) for own in areas]
        for outcome, part, whole in (Outcome.SPLIT, 1, 0), (Outcome.MERGED, 0, 1):
            inside = self.pairs[:, 2 * self.shared > areas[part][self.pairs[part]]]
            inside = inside[:, np.bincount(inside[whole])[inside[whole]] > 1]
            true[inside[0]] = found[inside[1]] = outcome
        for side, matched in zip(sides, self.pairs[:, self.matches()], strict=True):
            side[matched] = Outcome.MATCHED
        return true, found

    def scores(self) -> ObjectScores:
        """Count the objects, and the matches at each threshold."""
        matched = (self.iou[self.matches(), None] >= THRESHOLDS).sum(axis=0)
        return ObjectScores(len(self.true), len(self.found), matched)


def _areas(numbers: Indices, pixels: Indices) -> Indices:
    return add_pairs([np.array([numbers, pixels])[:, numbers > 0]])


def score_objects(true: Array, found: Array) -> ObjectScores:
    """Match two arrays of object numbers, of any one shape. Negative true ones are unlabelled."""
    return ObjectOverlaps.of(count_pairs(true, found)).scores()
