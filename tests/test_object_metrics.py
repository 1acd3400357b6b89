import numpy as np
import pytest

from hmfseg.object_metrics import ObjectOverlaps, Outcome, count_pairs, score_objects
from tests import object_oracle as oracle


def row(text):
    return np.array([-1 if letter == "?" else int(letter) for letter in text])


def test_matches_agree_with_an_optimal_assignment_where_ious_tie():
    random = np.random.default_rng(0)
    for _ in range(150):
        true, found = random.integers(0, 4, (2, 6))
        scores = score_objects(true, found)
        expected = [oracle.matched(true, found, t / 100) for t in range(50, 100, 5)]
        assert [(hits, scores.true, scores.found) for hits in scores.matched] == expected


def test_an_iou_that_equals_a_threshold_reaches_it():
    for steps, shared in enumerate(range(10, 20), 1):
        assert score_objects(np.ones(20, int), 1 * (np.arange(20) < shared)).matched.sum() == steps


def test_no_objects_have_no_score():
    assert np.isnan(score_objects(row("00"), row("00")).f1)
    assert score_objects(row("00"), row("10")).f1 == score_objects(row("10"), row("00")).f1 == 0


@pytest.mark.parametrize(
    ("true", "found", "counts"),
    [
        ("0???", "1110", (0, 0)),  # mostly unlabelled
        ("00??", "1110", (1, 0)),
        ("1???", "1111", (1, 1)),  # it matches where there are labels
        ("????", "1122", (0, 0)),
    ],
)
def test_unlabelled_pixels_neither_help_nor_harm(true, found, counts):
    scores = score_objects(row(true), row(found))
    assert (scores.found, scores.matched[0]) == counts


def test_each_object_has_one_outcome():
    true, found = row("1122330444444055066000"), row("1111110223344000055066")
    ours, theirs = ObjectOverlaps.of(count_pairs(true, found)).outcomes()
    matched, unmatched, merged, split = Outcome
    assert ours.tolist() == [merged, merged, merged, split, unmatched, matched]
    assert theirs.tolist() == [merged, split, split, split, matched, unmatched]
