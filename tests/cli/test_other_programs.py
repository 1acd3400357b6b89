"""The maps of Cellpose and its like, beside images that know more than they do."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import hmfseg
from tests.batch.discs import picture, save_model, states
from tests.cli.scenes import error_of, run, save
from tests.cli.test_measure_objects import cells, rows, write_segmented

pytestmark = pytest.mark.usefixtures("in_tmp_path")

DISCS = picture(states((48, 64), [(24, 16, 1), (24, 46, 1)]))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("discs") / "discs.hmf")


def save_calibrated(path, pixels, axes, side=0.5, **more):
    sizes = {"PhysicalSizeX": side, "PhysicalSizeY": side, "axes": axes, **more}
    save(path, pixels, ome=True, metadata=sizes)


def save_series(path, *images):
    Path(path).parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path, ome=True) as file:
        for image in images:
            file.write(image)


def test_a_map_takes_the_pixel_size_of_its_image():
    save("a_cp_masks.png", cells())
    save_calibrated("a.ome.tif", cells(), "YX")
    run("measure", "a_cp_masks.png", "-o", "out", "--images", "a.ome.tif", "--overlay")
    assert (rows()[0]["area"], rows()[0]["area_unit"]) == ("64", "um2")
    found = hmfseg.measure(cells(), objects=True, images="a.ome.tif", pixel_size="1nm").objects
    assert set(found["area_unit"]) == {"nm2"}


@pytest.mark.parametrize(("axes", "volume"), [("ZYX", "640"), ("TYX", None)])
def test_a_plain_stack_takes_the_axes_and_the_step_of_its_image(axes, volume):
    stack = np.stack([cells()] * 5)
    save("a_cp_masks.tif", stack, metadata=None)
    save_calibrated("a.ome.tif", stack, axes, PhysicalSizeZ=2.0)
    run("measure", "a_cp_masks.tif", "-o", "out", "--images", "a.ome.tif", "--overlay")
    assert (len(rows()), rows()[0].get("volume")) == (3 if volume else 15, volume)
    assert tifffile.imread("out/overlay/a_cp_masks.tif").shape == (5, 48, 64, 3)
    found = hmfseg.measure(stack, objects=True, images="a.ome.tif").objects
    assert np.count_nonzero(found["value"]) == len(rows())


def test_two_pixel_sizes_need_a_choice():
    save_calibrated("map.ome.tif", cells(), "YX", side=1.0)
    save_calibrated("a.ome.tif", cells(), "YX")
    command = "measure", "map.ome.tif", "-o", "out", "--objects", "--images", "a.ome.tif"
    assert "map.ome.tif: has pixels of 1 um, but a.ome.tif of 0.5 um" in error_of(*command)
    run(*command, "--pixel-size", "2um")
    assert rows()[0]["area"] == "1024"


def test_negative_means_are_numbers_and_not_quoted_text():
    save("map.png", cells())
    save("image.tif", np.full((48, 64), -2.5, np.float32))
    run("measure", "map.png", "-o", "out", "--objects", "--images", "image.tif")
    assert rows("fractions")[0]["mean_1"] == rows()[0]["mean_1"] == "-2.5"


def test_a_binary_mask_with_objects_gets_a_remark():
    save("binary.png", (cells() > 0).astype("u1") * 255)
    save("ids.png", cells())
    assert "omit --objects" in run("measure", "binary.png", "-o", "a", "--objects").stdout
    assert "omit --objects" not in run("measure", "ids.png", "-o", "b", "--objects").stdout


def test_a_model_of_planes_is_not_blamed_on_a_missing_axis():
    write_segmented("a.tif", np.stack([cells()] * 2), volumes=False)
    text = run("measure", "maps", "-o", "out").stdout
    assert "as the model found its objects" in text
    assert "want of a Z axis" not in text


def test_a_map_of_a_field_or_of_a_file_of_series_is_told_what_to_do():
    for name in "A01_w1", "A01_w2", "A02_w1", "A02_w2":
        save(f"plate/{name}.tif", cells())
    save_series("scenes/A01.ome.tif", cells(), cells()[1:])
    save("maps/A01.png", cells())
    command = "measure", "maps", "-o", "out", "--images"
    assert "A01_w2.tif are its channels, pass --combine bands" in error_of(*command, "plate")
    assert "with a name like A01_s1" in error_of(*command, "scenes")


def test_the_segmentation_of_a_series_finds_its_image_in_a_folder(model):
    save_series("scenes/x.ome.tif", DISCS[1:] // 2, DISCS)
    found = hmfseg.load(model).segment("scenes/x.ome.tif#2")
    table = hmfseg.measure(found, images="scenes").objects
    assert table["sum_1"].sum() == DISCS[found.objects > 0, 0].sum()
