"""The labels that the network learns from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from hmfseg.io.training_data.reading import read_training_set
from hmfseg.settings import TrainSettings
from hmfseg.training.objects import depth
from hmfseg.training.objects.depth import BandedMasks, depth_bands, depths_of
from hmfseg.training.objects.distance import UNKNOWN, distance_to_outline
from hmfseg.windows import Window
from tests.objects.drawn import touching


@pytest.mark.parametrize("step", [0.4, 1, 3.5])
@pytest.mark.parametrize("shape", [(1, 40, 50), (9, 30, 25)])
def test_distances_are_those_of_each_object_alone(shape, step):
    numbers = touching(0, shape, spacing=(step, 1, 1), count=12)[1].astype(np.int32)
    expected = sum(
        ndimage.distance_transform_edt(numbers == number, (step, 1, 1))
        for number in np.unique(numbers)[1:]
    )
    assert_allclose(distance_to_outline(numbers, (step, 1, 1)), expected, rtol=1e-5)


def test_an_unlabelled_plane_is_no_outline():
    plane = touching(0)[1].astype(np.int32)[None]
    volume = np.pad(plane, [(1, 1), (0, 0), (0, 0)], constant_values=UNKNOWN)
    assert_array_equal(depths_of(volume, 1).bands[1], depths_of(plane, 1).bands[0])


def test_bands_run_inwards_from_the_outline_and_mark_contacts():
    line = np.repeat([0, 1, 2], [2, 20, 10])  # the second object is cut by the image's edge
    found = depths_of(np.tile(line, (1, 8, 1)), 1)
    assert "".join(map(str, found.bands[0, 4])) == "00" + "1122233444" + "4443322200" + "0022233444"
    assert_allclose(2 ** (found.sizes[0, 0, [5, -1]] / depth.SIZE_STEPS), [160, 80], rtol=0.1)


@pytest.mark.parametrize("shape", [(90, 120), (14, 50, 60)])
def test_depth_comes_from_whole_objects_in_any_window(monkeypatch, shape):
    monkeypatch.setattr(depth, "_BLOCKS", {False: (1, 16, 24), True: (5, 16, 24)})
    monkeypatch.setattr(depth, "_MARGIN", 2)
    image, numbers = touching(1, shape, (5, 14), count=15)
    settings = TrainSettings(objects=True, pixel_size="1,1,1um")
    examples = read_training_set(image, numbers, settings).examples
    masks = BandedMasks(examples, 1 if len(shape) > 2 else None, depth_bands(np.array([1])))
    numbers, window = numbers.reshape(-1, *shape[-2:]).astype(np.int32), Window(7, 0, 50, 55)
    found = [masks.banded(each).labels().read(window) for each in examples]
    assert_array_equal(found, (depths_of(numbers, 1).bands + (numbers > 0))[:, *window.slices])
    assert set(masks.sizes.values()) <= set(np.bincount(numbers.ravel()).tolist())
