"""Images of another type than the training images."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hmfseg.errors import InputError
from hmfseg.io.opening import open_image
from hmfseg.training import train as training
from hmfseg.windows import Window
from tests.io.files import save
from tests.io.scenes import blobs, painted, save_geo

MASK = blobs(0)
COUNTS, PICTURE = painted(MASK, (900, 3000), 100, np.uint16), painted(MASK)


def train(images, masks=MASK):
    return training.train(images, masks, states=2, block=4)


def labels(model, image):
    return model.segment(image).labels


@pytest.mark.parametrize("trained", ["u2", "i2", "i4", "f4"])
def test_the_same_numbers_get_the_same_labels(trained):
    model = train(COUNTS.astype(trained))
    expected = labels(model, COUNTS.astype(trained))
    assert np.mean(expected == MASK) > 0.85
    for dtype in "u2", "i2", "u4", "i4", "i8", "f4", "f8":
        assert_array_equal(labels(model, COUNTS.astype(dtype)), expected)
    with pytest.raises(InputError, match="range of values"):
        labels(model, (COUNTS // 16).astype(np.uint8))


@pytest.mark.parametrize("trained", range(3))
def test_one_picture_at_any_depth_gets_the_same_labels(trained):
    forms = PICTURE, PICTURE * np.uint16(257), PICTURE / np.float32(255)
    model = train(forms[trained])
    for form in forms:
        assert_array_equal(labels(model, form), labels(model, forms[trained]))


def test_a_dark_frame_is_not_taken_for_floats_around_1():
    with pytest.raises(InputError, match="range of values"):
        labels(train(PICTURE / np.float32(255)), PICTURE // 100)


def test_an_8_bit_model_takes_its_numbers_only_where_nothing_else_is_meant():
    model = train(PICTURE)
    for dtype in "i2", "f4":
        assert_array_equal(labels(model, PICTURE.astype(dtype)), labels(model, PICTURE))
    for other in PICTURE.astype("u2"), COUNTS.astype("i2"), COUNTS.astype("f4"):
        with pytest.raises(InputError, match="range of values"):
            labels(model, other)


@pytest.mark.parametrize("types", [("u2", "i2"), ("f4", "u2"), ("u2", "i4", "f4")])
def test_one_training_set_may_mix_them(types):
    model = train([COUNTS.astype(dtype) for dtype in types], [MASK] * len(types))
    assert np.mean(labels(model, COUNTS) == MASK) > 0.85


def test_a_dim_plane_is_read_like_the_rest_of_its_stack(tmp_path):
    model, stack = train(COUNTS), np.stack([COUNTS // 1000, COUNTS])
    dim = open_image(save(tmp_path / "a.tif", stack.astype("f4"))).planes[0]
    assert_array_equal(
        model.preprocess(dim).read(Window.whole(MASK.shape)).values[..., 0], stack[0]
    )


def test_reflectance_against_counts_is_not_guessed(tmp_path):
    counts = save_geo(tmp_path / "counts.tif", COUNTS)
    reflectance = save_geo(tmp_path / "reflectance.tif", COUNTS / np.float32(10_000))
    for trained, other in (counts, reflectance), (reflectance, counts):
        with pytest.raises(InputError, match="10,000 or for 65,535"):
            labels(train(trained), other)
    model, unit = train(counts), save_geo(tmp_path / "unit.tif", COUNTS / np.float32(65535))
    assert_array_equal(labels(model, unit), labels(model, counts))
