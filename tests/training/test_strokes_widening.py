"""Widening strokes, against SciPy's dilation."""

import numpy as np
import pytest
from scipy import ndimage

from hmfseg.stages.features.planes import ColourSpace
from hmfseg.training.crops import CropSampler
from hmfseg.training.patches import Patch
from hmfseg.training.strokes.widening import ALIKE, flood, widened
from tests.model.scenes import whole


@pytest.mark.parametrize("seed", range(4))
def test_a_dab_spreads_over_what_is_connected_near_and_alike(seed):
    random = np.random.default_rng(seed)
    planes = ndimage.gaussian_filter(random.normal(0, 4, (2, 50, 70)), (0, 4, 4)).astype("f")
    labels, dab = np.full((50, 70), 255, np.uint8), tuple(random.integers(1, 49, 2))
    labels[dab], counts = 3, np.zeros((2, 256))
    smooth = ndimage.uniform_filter(planes.astype(float), (1, 3, 3), mode="nearest")
    alike = np.abs(smooth - smooth[:, dab[0], dab[1], None, None]).mean(axis=0) <= ALIKE
    expected = ndimage.binary_dilation(labels == 3, iterations=20, mask=alike)
    flood(planes, labels, 20, counts)
    np.testing.assert_array_equal(labels, np.where(expected, 3, 255))
    assert counts[:, 3].tolist() == [4, expected.sum() - 1]


def test_open_regions_are_widened_up_to_their_borders_and_gaps_and_thin_lines_are_not():
    truth = np.zeros((120, 160), np.uint8)
    truth[:, 80:], truth[:, 140:143] = 1, 2
    image = np.array([60, 200, 130], "f")[truth][..., None]
    image[:45, :80] = np.nan
    strokes = np.full_like(truth, 255)
    strokes[60:100, 55], strokes[40:80, 105], strokes[40:80, 141] = 0, 1, 2
    pixels, tile = whole(image)
    sampler = CropSampler(
        [Patch(pixels, strokes, tile, 0)], 3, ColourSpace.fit(pixels.sample(5000))
    )
    labels = widened(sampler, 28).patches[0].labels
    assert np.all(labels[60:80, 30:79] == 0)
    assert np.all(labels[60:80, 81:130] == 1)
    assert np.all((labels == truth) | (labels == 255))
    assert np.all(labels[:45, :80] == 255)
    np.testing.assert_array_equal(labels == 2, strokes == 2)
