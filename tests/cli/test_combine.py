"""Folders with a file for each band."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from rasterio.transform import from_origin
from shapely import box

from hmfseg.errors import InputError
from hmfseg.io.opening import open_image
from hmfseg.units import Overrides
from hmfseg.windows import Window
from tests.cli.scenes import error_of, read, run, run_json, save, scene, summary
from tests.io.scenes import save_geo
from tests.io.shapes.drawings import save_layer

pytestmark = pytest.mark.usefixtures("in_tmp_path")
BANDS = "--combine", "bands"


def opened(folder):
    return open_image(folder, overrides=Overrides(combine="bands"))


def save_band(path, pixels, metres=10, east=500_000, **options):
    grid = from_origin(east, 5_000_000, metres, metres)
    save_geo(Path(path), pixels, transform=grid, **options)


def save_scene(folder, seed):
    for number, band in zip((2, 3, 10), np.moveaxis(scene(seed)[0], 2, 0), strict=True):
        save_band(f"{folder}/LC08_{seed}_SR_B{number}.TIF", band)
    save_band(f"{folder}/LC08_{seed}_QA_PIXEL.TIF", np.full((64, 96), 21824, np.uint16))
    save(f"{folder}/LC08_{seed}_thumb_small.jpeg", scene(seed)[0][:9])


def test_a_sentinel_product_with_its_coarser_bands_and_offset():
    random, root = np.random.default_rng(0), "S2B.SAFE/GRANULE/L2A"
    bands = {}
    for name, metres in [
        ("B02", 10),
        ("B02", 20),
        ("B11", 20),
        ("B8A", 20),
        ("B08", 10),
        ("B01", 60),
    ]:
        pixels = random.integers(1, 9000, (360 // metres, 480 // metres), np.uint16)
        pixels[0, 0] = 0
        save_band(f"{root}/IMG_DATA/R{metres}m/T33_{name}_{metres}m.tif", pixels, metres, nodata=0)
        bands.setdefault(name, pixels.repeat(metres // 10, 0).repeat(metres // 10, 1))
    save_band(f"{root}/IMG_DATA/R20m/T33_SCL_20m.tif", np.full((18, 24), 4, np.uint8), 20)
    save("S2B.SAFE/HTML/banner.png", np.ones((3, 3), np.uint8))
    Path("S2B.SAFE/MTD_MSIL2A.xml").write_text(
        '<BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE>'
        '<BOA_ADD_OFFSET_VALUES_LIST><BOA_ADD_OFFSET band_id="0">-1000</BOA_ADD_OFFSET>'
    )
    image, order = opened("S2B.SAFE"), ("B01", "B02", "B08", "B8A", "B11")
    assert (image.header.channel_names, image.header.offsets) == (order, (-0.1,) * 5)
    window = Window(3, 5, 31, 44)
    found = image.planes[0].read(window)
    assert_array_equal(found.values, np.dstack([bands[name] for name in order])[window.slices])
    assert (~found.valid).sum() == 3  # what the window holds of the coarsest band's first pixel


def test_files_that_are_not_the_bands_of_one_image_are_named():
    pixels = np.ones((8, 8), np.uint8)
    for folder, name, other, options, cause in [
        ("moved", "x_B2", pixels, {"east": 500_040}, "does not cover the same ground"),
        ("zone", "x_B2", pixels, {"crs": "EPSG:32634"}, "does not cover the same ground"),
        ("colour", "x_B2", np.dstack([pixels] * 3), {}, "is not a single band"),
        ("twice", "y_B1", pixels, {}, "are the same band"),
    ]:
        save_band(f"{folder}/x_B1.tif", pixels)
        save_band(f"{folder}/{name}.tif", other, **options)
        with pytest.raises(InputError, match=cause):
            opened(folder)


def test_plain_files_are_named_by_what_tells_them_apart():
    for name, side in (("well3_dapi_8bit", 8), ("well3_gfp_8bit", 4)):
        save(f"well/{name}.png", np.ones((side, side), np.uint8))
    assert opened("well").header.channel_names == ("dapi", "gfp")
    save("well/well3_rfp_8bit.png", np.ones((8, 7), np.uint8))
    with pytest.raises(InputError, match="does not cover the same ground"):
        opened("well")


def test_every_command_reads_bands_as_the_stacked_image(model_file):
    for seed in (0, 1):
        save_scene(f"scenes/day.{seed}", seed)
        save(f"masks/day.{seed}.png", scene(seed)[1])
    save_geo(Path("stacked.tif"), scene(1)[0])
    model = run_json("train", "scenes", "masks", "-o", "m.hmf", "--states", 3, "--block", 8, *BANDS)
    assert (model["channel_names"], model["training"]["images"]) == (["B2", "B3", "B10"], 2)

    run("segment", "m.hmf", "scenes", "stacked.tif", "-o", "out", *BANDS)
    assert_array_equal(read("out/day.1.tif"), read("out/stacked.tif"))
    assert summary()[0]["area_unit"] == "m2"
    scores = run_json("score", model_file, "scenes/day.1", "stacked.tif", *BANDS)["images"]
    assert scores[0]["log_likelihood"] == scores[1]["log_likelihood"]
    page = "--html", "page.html", "--images", "scenes"
    assert run_json("evaluate", "out", "masks", *page, *BANDS)["accuracy"] == 1
    run("compare-estimators", model_file, "scenes/day.0", "-o", "study", "--trees", 15, *BANDS)


def test_resume_notices_a_changed_band_but_not_its_own_maps(model_file):
    save_scene("scene", 0)
    command = "segment", model_file, "scene", "-o", "scene/maps", "--resume", *BANDS
    assert [run_json(*command)["images"][0]["skipped"] for _ in range(2)] == [False, True]
    save_band("scene/LC08_0_SR_B3.TIF", scene(1)[0][..., 1])
    assert not run_json(*command)["images"][0]["skipped"]


def test_a_mask_among_the_bands_is_refused():
    save_scene("scene", 0)
    save_band("scene/truth.tif", scene(0)[1])
    line = error_of("train", "scene", "scene/truth.tif", "-o", "m.hmf", *BANDS)
    assert "truth.tif: would be read as a band" in line


def test_a_forgotten_option_is_named(model_file):
    save_scene("scene", 0)
    save_layer("fields.gpkg", [box(0, 0, 9, 9), box(20, 20, 40, 40)], crop=["a", "b"])
    assert "pass --combine bands" in error_of("train", "scene", "fields.gpkg", "-o", "m.hmf")
    assert "--combine bands" in error_of("segment", model_file, "scene/LC08_0_SR_B2.TIF", "-o", "o")
