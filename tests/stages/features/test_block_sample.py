import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg.pixels import Pixels
from hmfseg.stages.features.block_sample import BlockSample


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u1", 3), ("u2", 3)])
def test_the_kernel_for_pictures_matches_the_general_moments(dtype, channels):
    white = np.iinfo(dtype).max
    values = np.random.default_rng(0).gamma(2, white / 8, (70, 105, channels))
    values[:16, :16], values[32:40, :16], values[32:36, 32:], values[36:41, 32:] = (
        9,
        white,
        0,
        white,
    )
    values = values.clip(0, white).astype(dtype)[:, 1:]
    found, expected = (
        BlockSample.of(Pixels(values, valid), 32) for valid in (None, values[..., 0] >= 0)
    )
    assert_allclose(found.features, expected.features, rtol=1e-4, atol=1e-6)
    assert_array_equal(found.usable, expected.usable)
    assert 0 < found.usable.mean() < 1
