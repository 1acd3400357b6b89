"""Quality files beside the bands of a scene, and the warning for images that are mostly gaps."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hmfseg.errors import InputError
from hmfseg.io.opening import open_image
from hmfseg.units import Overrides
from hmfseg.windows import Window
from tests.cli.scenes import read, run, run_json, save, scene
from tests.cli.test_combine import BANDS, save_band, save_scene

pytestmark = pytest.mark.usefixtures("in_tmp_path")
CLEAR, CLOUD = 21824, 22280
# Codes as the products hold them: land, water and snow; cloud, cirrus and shadow; fill.
COLLECTION_2 = [CLEAR, 21952, 30048, 5440], [CLOUD, 21762, 54596, 23888, 5896, 7440], [1]
CODES = [
    ("LC09_QA_PIXEL", *COLLECTION_2),
    ("qa_pixel_clip", *COLLECTION_2),
    ("Landsat_8_BQA_raw", *COLLECTION_2),
    ("LC08_01_T1_BQA", [2720, 2724, 3744, 2752, 672], [2800, 2976, 6816, 7840, 752, 928], [1]),
    ("LC81100752015319LGN00_BQA", [20480, 20512, 23552, 36864], [53248, 28672, 61440], [1]),
    ("LC08_pixel_qa", [322, 324, 336, 66, 68], [328, 352, 480, 834, 224], [1]),
    ("HLS.L30.T33UUP.2020.v2.0.Fmask", [0, 64, 96, 80], [66, 68, 72], [255]),
    ("T33_SCL_20m", [2, 4, 5, 6, 7, 11], [3, 8, 9, 10], [0, 1]),
]


def valid_of(folder, nodata=None):
    image = open_image(folder, overrides=Overrides(nodata=nodata, combine="bands"))
    return image.planes[0].read(Window.whole(image.header.shape)).valid


@pytest.mark.parametrize("dtype", ["u2", "i2", "f4"])
@pytest.mark.parametrize(("name", "clear", "cloud", "fill"), CODES)
def test_cloud_shadow_and_fill_are_gaps(name, clear, cloud, fill, dtype):
    codes = np.array([clear + cloud + fill])
    save_band("s/x_B1.tif", np.full(codes.shape, 900, np.uint16))
    save_band(f"s/{name}.tif", codes.astype(dtype))
    assert_array_equal(valid_of("s"), np.isin(codes, clear))
    assert_array_equal(valid_of("s", nodata=0), np.isin(codes, clear))
    assert_array_equal(valid_of("s", nodata="none"), ~np.isin(codes, fill))


def test_a_sentinel_product_uses_its_finest_classes_and_resume_follows_them(model_file):
    root, classes = "a.SAFE/GRANULE/L2A/IMG_DATA", np.full((30, 48), 4, np.uint8)
    for number, band in enumerate(np.moveaxis(scene(0)[0][:60], 2, 0)):
        save_band(f"{root}/R10m/T33_B0{number}_10m.tif", band)
    save_band(f"{root}/R60m/T33_SCL_60m.tif", np.full((10, 16), 9, np.uint8), 60)
    command = "segment", model_file, "a.SAFE", "-o", "out", "--resume", *BANDS
    for rows in (3, 7):
        classes[1:rows, 5:20] = 9
        save_band(f"{root}/R20m/T33_SCL_20m.tif", classes, 20)
        (done,) = run_json(*command)["images"]
        assert not done["skipped"]
        assert_array_equal(valid_of("a.SAFE"), (classes == 4).repeat(2, 0).repeat(2, 1))
    assert run_json(*command)["images"][0]["skipped"]


def test_a_file_that_only_has_the_name_is_refused():
    save_band("s/x_B1.tif", np.ones((4, 4), np.uint8))
    save_band("s/x_SCL.tif", np.full((4, 4), 200, np.uint8))
    with pytest.raises(InputError, match=r"x_SCL\.tif: is named like"):
        valid_of("s")


def test_segment_warns_of_gaps_unless_the_model_takes_clouds_for_data():
    save_scene("s", 0)
    is_cloud = np.indices((64, 96))[1] < 72
    save_band("s/LC08_0_QA_PIXEL.TIF", np.where(is_cloud, CLOUD, CLEAR).astype(np.uint16))
    save("m.png", scene(0)[1])
    train = "train", "s", "m.png", "--states", 3, "--block", 8, *BANDS
    run(*train, "-o", "land.hmf")
    run(*train, "-o", "sky.hmf", "--nodata", "none")
    for _ in range(2):
        said = run("segment", "land.hmf", "s", "-o", "land", "--resume", *BANDS).stderr
        assert "s: 75% of it is gaps" in said
    assert_array_equal(read("land/s.tif") == read("land/s.tif")[0, 0], is_cloud)
    assert "gaps" not in run("segment", "sky.hmf", "s", "-o", "sky", *BANDS).stderr
    assert np.mean(read("sky/s.tif") == scene(0)[1]) > 0.9
    save_band(Path("region.tif"), (np.indices((64, 96))[1] >= 64).astype(np.uint8))
    inside = run("segment", "land.hmf", "s", "-o", "part", "--region", "region.tif", *BANDS)
    assert "gaps" not in inside.stderr
