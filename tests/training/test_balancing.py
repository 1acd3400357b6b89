"""Whole masks on some images, and strokes on others."""

import numpy as np
import pytest

from hmfseg.pixels import Pixels
from hmfseg.training.balancing import anchor_sets
from hmfseg.training.label_kind import are_masks
from hmfseg.training.patches import Patch
from hmfseg.windows import Tile


def patches_of(kinds):
    mask = np.indices((64, 64))[1].astype("u1") // 8 % 2
    strokes = np.full_like(mask, 255)
    strokes[8:56, 4:13:8] = 0, 1
    pixels, tile = Pixels(np.zeros((64, 64, 1), "u1"), None), Tile.whole((64, 64))
    return [Patch(pixels, mask if k == "m" else strokes, tile, n) for n, k in enumerate(kinds)]


@pytest.mark.parametrize(("kinds", "expected"), [("m", 1), ("mms", 1), ("ms", 0), ("mss", 0)])
def test_the_kind_of_most_images_decides(kinds, expected):
    assert are_masks(patches_of(kinds)) == expected


def test_a_mask_among_strokes_weighs_no_more_than_they_do():
    drawn = {p.file: w * np.sum(p.labels != 255) for p, _, w in anchor_sets(patches_of("mss"))}
    assert 0 < drawn[0] <= drawn[1] == drawn[2] == 96


def test_masks_alone_keep_their_weight():
    assert [weight for *_, weight in anchor_sets(patches_of("mms"))] == [1, 1, 1]
