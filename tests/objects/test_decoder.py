import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from hmfseg.objects import decoder
from hmfseg.objects.bands import DepthBands
from hmfseg.objects.decoder import Decoder
from hmfseg.objects.smoothing import TOP, smoothed
from hmfseg.stages.protocols import PixelLabels
from hmfseg.windows import Window
from tests.objects import oracle


def landscape(seed, shape, levels=255):
    """Make hills that mostly touch. With few levels they have wide plateaus."""
    random = np.random.default_rng(seed)
    hills = ndimage.gaussian_filter(random.normal(size=shape), (0.7, 1.5, 1.5))
    hills = np.clip(0.3 + hills / hills.std() / 4 + random.normal(0, 0.04, shape), 0, 1)
    return (np.rint(hills * levels) * (255 // levels)).astype(np.uint8)


def readers(heights):
    return [lambda window, plane=plane: plane[window.slices] for plane in heights]


def blurred(heights, sigmas):
    shape = heights.shape[1:]
    planes = [
        smoothed(readers(heights), shape, place, range(shape[0]), sigmas)[1:-1, 1:-1]
        for place in range(len(heights))
    ]
    return np.array(planes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [(1, 43, 37), (5, 21, 19), (1, 1, 60), (3, 40, 1)])
@pytest.mark.parametrize(("levels", "blur"), [(255, 0), (5, 0), (255, 0.8)])
def test_objects_match_a_slow_watershed_whatever_the_bands(monkeypatch, seed, shape, levels, blur):
    heights, settings = landscape(seed, shape, levels), Decoder(blur, 0.1 + 0.08 * seed, 0.4, 4)
    smooth = blurred(heights, [blur * (shape[0] > 1), blur, blur])
    expected = oracle.watershed(smooth, round(settings.prominence * TOP), round(0.4 * TOP), 4)
    assert expected.any()
    monkeypatch.setattr(decoder, "BAND_PIXELS", 1)
    for rows in 1, 2, 7, 100:
        monkeypatch.setattr(decoder, "_FEWEST_ROWS", rows)
        assert_array_equal(settings.decode_array(heights), expected)


def test_the_blur_is_gaussian_inside_objects():
    heights, sigmas = landscape(0, (6, 30, 25)), (0.8, 2, 1.2)
    expected = ndimage.gaussian_filter(heights / 255, sigmas, mode="nearest") * (heights > 0)
    assert_allclose(blurred(heights, sigmas) / TOP, expected, atol=0.005)


def test_any_window_can_be_read(monkeypatch):
    monkeypatch.setattr(decoder, "BAND_PIXELS", 1)
    heights, settings = landscape(1, (2, 70, 50)), Decoder(1, 0.1, 0.3, 3)
    whole, found = settings.decode_array(heights), settings.decode(readers(heights), (70, 50))
    assert found.count == len(np.unique(whole)) - 1 > 10
    for window in Window(16, 3, 32, 9), Window(15, 0, 49, 50), Window(69, 49, 70, 50):
        assert_array_equal(found.read(1, window), whole[1][window.slices])


def test_an_empty_image_has_no_objects():
    assert not Decoder(1, 0.1, 0.3, 3).decode_array(np.zeros((2, 5, 4), np.uint8)).any()


def test_the_least_size_is_in_pixels_of_training():
    heights, settings = np.pad(np.full((1, 4, 4), 255, np.uint8), 2), Decoder(0, 0.1, 0.3, 10)
    assert settings.decode_array(heights).max() == 1
    assert settings.on_grid(1, 0.5, 0.5).decode_array(heights).max() == 0


def test_bands_fold_into_classes_and_a_height():
    bands = DepthBands(np.array([0, 0, 1, 2, 2]), np.array([0.5, 1, 0, 0.5, 1], np.float32))
    by_state = np.random.default_rng(0).dirichlet([1, 1, 2, 1, 1], (9, 21)).astype(np.float32)
    labels = PixelLabels(by_state.argmax(axis=2), by_state.max(axis=2), by_state)
    found, height = bands.fold(labels, True)
    by_class = np.add.reduceat(by_state, [0, 2, 3], axis=2)
    assert_allclose(found.probabilities, by_class, atol=1e-6)
    assert_allclose(found.confidence, by_class.max(axis=2), atol=1e-6)
    assert_array_equal(found.indices, by_class.argmax(axis=2))
    assert_allclose(height, 255 * (by_state @ bands.heights) * (found.indices != 1), atol=0.51)
