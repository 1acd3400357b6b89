import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.fft import dct, dctn

from hmfseg.pixels import Pixels
from hmfseg.stages.features.moments import block_features, feature_count, halved, resampled


def picture(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def slow_features(block):
    """Of one 4 x 4 block."""
    mean = block.mean(axis=(0, 1))
    planes = dct(block - mean, axis=2, norm="ortho")[..., :4]
    power = dctn(planes[..., 0], norm="ortho") ** 2 / 16
    across, down = power[0, 2:].sum() + power[1, 3], power[2:, 0].sum() + power[3, 1]
    diagonal = power[2:, 2:].sum() + power[1, 2] + power[2, 1]
    bands = np.sqrt([across, down, diagonal, power[0, 1], power[1, 0], power[1, 1]])
    spread = planes.std(axis=(0, 1))
    return np.concatenate([mean, spread, (planes**3).mean(axis=(0, 1)) / spread**2, bands])


@pytest.mark.parametrize("channels", [1, 2, 3, 700])
def test_features_match_a_slow_twin_and_last_blocks_move_inwards(channels):
    image = picture(10, 31, channels)
    tops, lefts = [0, 4, 6], [*range(0, 28, 4), 27]
    expected = [[slow_features(image[r : r + 4, c : c + 4] / 255) for c in lefts] for r in tops]
    assert_allclose(block_features(Pixels(image), 4).features, expected, atol=1e-6)


@pytest.mark.parametrize("block", [1, 2, 3, 5, 16, 100])
@pytest.mark.parametrize("shape", [(1, 1), (1, 37), (19, 2), (33, 48)])
def test_any_size_works_and_the_bands_hold_all_the_variance(shape, block):
    features = block_features(Pixels(picture(*shape, 1)), block).features
    assert features.shape == (-(-shape[0] // block), -(-shape[1] // block), feature_count(1, block))
    assert_allclose((features[..., 3:] ** 2).sum(axis=2), (features[..., 1:2] ** 2).sum(axis=2))


def test_bit_depth_changes_nothing():
    image = picture(20, 20, 3)
    expected = block_features(Pixels(image), 8).features
    for same in (image.astype(np.uint16) * 257, image.astype(np.float32) / 255):
        assert_array_equal(block_features(Pixels(same), 8).features, expected)


@pytest.mark.parametrize("scale", [1e-30, 1e-4, 1e35])
def test_features_are_in_the_units_of_the_pixels(scale):
    image = picture(16, 16, 3).astype(np.float32)
    scaled = block_features(Pixels(image * np.float32(scale)), 8).features
    assert_allclose(scaled / scale, block_features(Pixels(image), 8).features, atol=1e-3)


def test_only_valid_pixels_count():
    image, valid = picture(8, 16, 1).astype(np.float32), np.zeros((8, 16), bool)
    valid[:, :2] = True
    pixels = Pixels(np.where(valid[..., None], image, np.nan), valid)
    blocks = block_features(pixels, 8)
    assert_array_equal(blocks.share, [[0.25, 0]])
    assert_allclose(blocks.features[0, 0, :2], [image[:, :2].mean(), image[:, :2].std()], rtol=1e-6)
    assert not blocks.features[0, 1].any()


@pytest.mark.parametrize("shrink", [halved, lambda pixels: resampled(pixels, (4, 5))])
def test_shrinking_does_not_blend_in_nodata(shrink):
    valid = np.tile(np.arange(9) < 3, (7, 1))
    small = shrink(Pixels(np.where(valid, 7, -9999).astype(np.float32)[..., None], valid))
    assert small.shape == (4, 5)
    assert_allclose(small.values[small.valid], 7, rtol=1e-6)
    assert_array_equal(small.valid[0], [True, True, False, False, False])
