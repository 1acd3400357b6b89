import itertools
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import xarray as xr

import hmfseg
from tests.api.pictures import assert_same_table, blobs
from tests.api.test_whole_job import PLACE, write_geotiff, write_imagej
from tests.cli.scenes import scene

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def spaced(values, dims, unit="um", **steps):
    coords = {
        d: (d, np.arange(values.shape[dims.index(d)]) * s, {"units": unit})
        for d, s in steps.items()
    }
    return xr.DataArray(values, coords, list(dims))


@pytest.mark.parametrize("order", list(itertools.permutations(["y", "x", "band"])))
def test_dimensions_may_come_in_any_order_and_come_back(model, order):
    image = scene(0)[0]
    coords = {"y": np.arange(64) ** 2, "x": -np.arange(96), "band": [1, 2, 3], "site": "A"}
    array = xr.DataArray(image, coords, ("y", "x", "band")).transpose(*order)
    result, plain = model.segment(array), model.segment(image)
    assert np.array_equal(result.probabilities, plain.probabilities)
    assert model.score(array) == model.score(image)
    dataset, expected = result.to_xarray(), array.isel(band=0, drop=True)
    assert dataset.labels.dims == expected.dims
    xr.testing.assert_identical(dataset.labels.coords.to_dataset(), expected.coords.to_dataset())
    assert np.array_equal(dataset.labels.transpose("y", "x"), plain.labels)
    second = dataset.probabilities.sel({"class": model.classes.names[1]}).transpose("y", "x")
    assert np.array_equal(second, plain.probabilities[..., 1])


def test_a_time_series_is_labelled_frame_by_frame_and_keeps_its_spare_axes(grey_model):
    frames = blobs(1, (3, 48, 64))[0]
    days = np.array(["2020-01-01", "2020-01-05", "2020-02-01"], "datetime64[ns]")
    array = xr.DataArray(frames[:, None, None], {"T": days, "Z": [7]}, list("TCZYX"))
    result = grey_model.segment(array.transpose("X", "Z", "T", "C", "Y"))
    labels = result.to_xarray().labels
    assert labels.dims == ("X", "Z", "T", "Y")
    found = labels.sel(T="2020-01-05", Z=7).transpose("Y", "X")
    assert np.array_equal(found, grey_model.segment(frames[1]).labels)
    assert set(hmfseg.measure(result).fractions["frame"]) == {1, 2, 3}
    assert hmfseg.evaluate(result, labels).accuracy == 1


def test_coordinates_with_a_unit_give_the_pixel_size(grey_model):
    image, mask = blobs(1, (9, 24, 32))
    write_imagej("mask.tif", mask), write_imagej("image.tif", image)
    array = spaced(mask, "zyx", y=-0.5, x=0.5)
    array["z"] = "z", np.arange(9) * 2000, {"units": "nanometers"}
    expected = hmfseg.measure("mask.tif").objects
    assert_same_table(hmfseg.measure(array.transpose("x", "z", "y")).objects, expected)
    labels = grey_model.segment("image.tif").to_xarray().labels
    assert (labels.dims, float(labels.z[1]), labels.x.units) == (("z", "y", "x"), 2, "um")
    grey_model.segment(spaced(image, "zyx", z=2, y=0.5, x=0.5)).save("labels.tif")
    sizes = hmfseg.measure("labels.tif").objects
    assert np.array_equal(sizes["volume"], hmfseg.measure(labels).objects["volume"])
    assert sizes["volume"].sum() == mask.size * 0.5


def test_coordinates_that_prove_no_size_give_none():
    mask = blobs(1)[1]
    uneven = spaced(mask, "yx", y=2, x=2)
    uneven["x"] = "x", np.arange(64) ** 1.1, {"units": "um"}
    for array in uneven, spaced(mask, "yx", "s", y=2, x=2), spaced(mask, "yx", None, y=2, x=2):
        assert np.isnan(hmfseg.measure(array).objects["area"]).all()


def test_georeferencing_goes_into_coordinates_and_back_into_a_file(grey_model):
    image = blobs(1)[0]
    write_geotiff("scene.tif", image)
    dataset = grey_model.segment("scene.tif").to_xarray()
    assert (float(dataset.x[0]), float(dataset.y[1])) == (500_005, 3_999_985)
    array = dataset.labels.copy(data=image).assign_attrs(nodata=int(image[0, 0]))
    grey_model.segment(array.T).save("labels.tif")
    with rasterio.open("labels.tif") as file:
        assert (file.crs, file.transform) == (PLACE["crs"], PLACE["transform"])
        assert np.array_equal(file.read_masks(1) == 0, image == image[0, 0])


def test_latitudes_and_longitudes_give_areas_on_the_ground():
    coords = {"lat": 60 + np.arange(4) / 1000, "lon": np.arange(5) / 1000}
    found = hmfseg.measure(xr.DataArray(np.ones((4, 5), int), coords, ("lat", "lon")))
    assert found.objects["area"].sum() == pytest.approx(20 * 111.4 * 55.8, rel=0.01)


def test_training_follows_the_names_of_axes_and_channels_and_the_coordinates():
    image, mask = scene(0)
    named = spaced(image, "yxc", y=1, x=1).assign_coords(c=["DAPI", "GFP", "RFP"])
    upside_down = spaced(mask, "yx", y=1, x=1)[::-1].T
    model = hmfseg.train(named.transpose("c", "x", "y"), upside_down, states=3, block=8, jobs=1)
    plain = hmfseg.train(image, mask, states=3, block=8, jobs=1).segment(image)
    result = model.segment(named.sel(c=["RFP", "DAPI", "GFP"]))
    assert np.array_equal(result.probabilities, plain.probabilities)
    assert hmfseg.evaluate(result, upside_down).accuracy == np.mean(plain.labels == mask)


def test_a_stack_trains_with_a_mask_that_names_its_axes_or_not():
    image, mask = blobs(1, (9, 24, 32))
    for pair in (spaced(image, "zyx").T, mask), (image, spaced(mask, "zyx").T):
        model = hmfseg.train(*pair, unlabelled="none", states=2, block=2, jobs=1)
        assert hmfseg.evaluate(model.segment(spaced(image, "zyx")), mask).accuracy > 0.99


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        (("u", "y", "x"), "what 'u' stands for is not known; rename"),
        (("p", "q", "r"), "what 'p' stands for is not known"),
        (("lat", "y", "x"), "'lat' and 'y' both stand for y"),
        (("time", "z", "x"), "needs y and x"),
    ],
)
def test_ambiguous_names_are_refused(model, dims, message):
    with pytest.raises(hmfseg.HmfsegError, match=message):
        model.segment(xr.DataArray(np.zeros((3, 8, 8)), dims=dims))


def test_unnamed_dimensions_are_read_by_position(model):
    image = scene(0)[0]
    assert np.array_equal(model.segment(xr.DataArray(image)).labels, model.segment(image).labels)


def test_xarray_is_imported_only_on_request(model_file):
    script = f"""if True:
        import sys, hmfseg
        assert "numpy" not in sys.modules and "train" in dir(hmfseg)
        import numpy as np
        hmfseg.train
        result = hmfseg.load({str(model_file)!r}).segment(np.zeros((16, 16, 3), np.uint8))
        result.save("labels.png"), hmfseg.measure(result), hmfseg.evaluate(result, result)
        assert "xarray" not in sys.modules
        sys.modules["xarray"] = None
        try:
            result.to_xarray()
        except hmfseg.HmfsegError as error:
            print(error)
    """
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[xarray]"' in ran.stdout, ran.stderr
