"""Intensities and rings, against scikit-image."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage.measure import label, regionprops
from skimage.segmentation import expand_labels

import hmfseg
from hmfseg.measuring import components, instances
from tests.measuring.test_shapes import blobs


@pytest.fixture(params=["whole", "in bands"])
def _bands(request, monkeypatch):
    if request.param == "in bands":
        monkeypatch.setattr(components, "BAND_PIXELS", 150)
        monkeypatch.setattr(instances, "MOST_BYTES_HELD", 500)


def by_id(labels, image, **options):
    found = hmfseg.measure(labels, objects=True, images=image, **options).objects
    order = np.argsort(found["id"])[: np.count_nonzero(found["value"])]
    return {name: column[order] for name, column in found.items()}


def touching_objects(shape):
    labels = label(blobs(0, shape, level=1))
    labels[..., ::2, :] += 1000 * (labels[..., ::2, :] == 3)  # two objects in many pieces
    return labels


@pytest.mark.usefixtures("_bands")
@pytest.mark.parametrize("shape", [(40, 50), (8, 20, 30)])
@pytest.mark.parametrize(
    ("dtype", "level"), [("u1", 100), ("u2", 60_000), ("i2", -900), ("f8", 1e9)]
)
def test_intensities_equal_those_of_scikit_image(shape, dtype, level):
    labels = touching_objects(shape)
    image = (level + np.random.default_rng(0).uniform(0, 99, (*shape, 2))).astype(dtype)
    found, regions = by_id(labels, image), regionprops(labels, image.astype(float))
    assert found["id"].tolist() == [region.label for region in regions]
    for channel in range(2):
        for name in "mean", "min", "max", "std":
            expected = [getattr(region, f"intensity_{name}")[channel] for region in regions]
            assert_allclose(found[f"{name}_{channel + 1}"], expected, rtol=1e-7)
        sums = [image[labels == region.label, channel].sum(dtype=float) for region in regions]
        assert_allclose(found[f"sum_{channel + 1}"], sums, rtol=1e-14)


@pytest.mark.usefixtures("_bands")
@pytest.mark.parametrize("width", [1, 4, 9])
@pytest.mark.parametrize("spacing", [(1, 1), (2, 1), (1, 1, 1), (3, 1, 1)])
def test_a_ring_is_what_expand_labels_adds(width, spacing):
    labels = touching_objects((12, 40, 50)[-len(spacing) :])
    image = np.random.default_rng(0).uniform(size=labels.shape).astype("f4")
    size = ",".join(f"{side / 2}" for side in spacing[::-1]) + "um"
    found = by_id(labels, image, ring=width, pixel_size=size)
    rings = expand_labels(labels, width, spacing) * (labels == 0)
    with np.errstate(invalid="ignore"):
        expected = ndimage.mean(image, rings, found["id"].astype(int))
    assert_allclose(found["ring_mean_1"], expected, rtol=1e-6)


@pytest.mark.usefixtures("_bands")
def test_pixels_with_no_data_are_left_out():
    labels = np.zeros((30, 40), int)
    labels[5:10, 5:10], labels[20:25, 5:10], labels[5:10, 30:] = 1, 2, -1
    image = np.where(labels > 0, 7.0, 2.0)
    image[:7], image[20:25, 5:10], image[labels < 0] = np.nan, np.nan, 1000
    found = by_id(labels, image, ring=25)
    for name, expected in {"mean": 7, "sum": 105, "min": 7, "max": 7, "std": 0}.items():
        assert_allclose(found[f"{name}_1"], [expected, np.nan])
    assert_allclose(found["ring_mean_1"], [2, 2])
    assert_allclose(by_id(labels, np.nan_to_num(image, nan=3), nodata=3)["sum_1"], [105, np.nan])


def test_each_time_point_has_its_own_intensities():
    labels = np.broadcast_to(np.pad(np.ones((2, 3, 3), int), 2), (3, 6, 7, 7))
    image = labels * np.array([10, 20, 30])[:, None, None, None] + 1
    result = hmfseg.measure(labels, images=image, ring=1)
    for table in result.objects, result.fractions:
        own = table["value"] == 1
        assert (table["mean_1"][own].tolist(), table["frame"][own].tolist()) == (
            [11, 21, 31],
            [1, 2, 3],
        )
        assert table["ring_mean_1"][own].tolist() == [1, 1, 1]
