"""A block's own pixels as features, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg.pixels import Pixels
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.windows import Tile

SHAPES = [(1, 1), (37, 70), (64, 128)]


def finest(image, block, pixel_planes):
    pixels = Pixels(image)
    colours = ColourSpace(np.zeros(5, "f"), np.eye(5, dtype="f") / 255)
    features = RelativeFeatures.of(colours, block, pixel_planes)
    level = features.extract(pixels, Tile.whole(image.shape[:2])).levels[0]
    assert len(level.features) == features.widths[0]
    return level, level.features[..., : level.shape[1]]


@pytest.mark.parametrize("planes", [1, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_pixel_is_given_less_its_blocks_mean_and_over_the_spread_around(shape, planes):
    image = np.random.default_rng(0).normal(1, 2, (*shape, 5)).astype("f")
    (level, plain), (_, found) = finest(image, 4, 0), finest(image, 4, planes)
    whole = np.pad(image, [(0, -shape[0] % 4), (0, -shape[1] % 4), (0, 0)], "edge")
    expected = np.array(
        [[whole[r::4, c::4, p] for r in range(4) for c in range(4)] for p in range(planes)]
    )
    expected -= expected.mean(axis=1, keepdims=True)
    expected *= plain[-5] / np.exp(level.log_variance / 2)
    own = slice(len(plain) - 5, -5)  # before the relative spread and four relative means
    assert_allclose(found[own], expected.reshape(-1, *level.shape), atol=1e-3)
    assert_array_equal(np.delete(found, own, axis=0), plain)


@pytest.mark.parametrize("block", [2, 8, 16])
def test_other_blocks_are_sampled_at_the_middles_of_their_16_parts(block):
    rows, columns = np.indices((96, 96))
    image = np.repeat((0.05 * rows - 0.02 * columns)[..., None], 5, axis=2).astype("f")
    level, found = finest(image, block, 1)
    middles = (np.arange(4) - 1.5) * block / 4
    expected = (0.05 * middles[:, None] - 0.02 * middles).ravel()
    gain = found[-5, 3, 2] / np.exp(level.log_variance[3, 2] / 2)
    assert_allclose(found[-21:-5, 3, 2] / gain, expected, atol=1e-4)
