"""Each scene of a mosaic, and each date of a series, with gaps of its own."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from shapely import box

import hmfseg
from hmfseg.errors import InputError
from hmfseg.io.formats.gdal import kept_strips
from hmfseg.windows import Window
from tests.cli.scenes import error_of, read, run, run_json, scene
from tests.io.shapes.drawings import save_layer
from tests.scenes.ground import opened, pixels_of, save_at, save_warped
from tests.scenes.test_missing_bands import BANDS, COLUMNS, ROWS, save_series, seasons
from tests.scenes.test_mosaic import MOSAIC, QUICK

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DATES = "--combine", "dates"


def save_cloudy_mosaic():
    """Save two scenes that share columns 30 to 59, and return the ground that neither shows."""
    image, clouds = scene(0)[0], np.zeros((64, 96), np.uint8)
    clouds[10:30, 20:50] = 1
    save_at("site/a.tif", np.where(clouds[..., None], 250, image)[:, :60])
    save_at("site/b.tif", image[:, 30:], left=30)
    save_at("clouds/a_clouds.tif", clouds[:, :60])
    save_at("clouds/b.tif", 0 * clouds[:, 30:], left=30)
    return (clouds == 1) & (np.arange(96) < 30)


@pytest.mark.parametrize("form", ["masks", "shapes"])
def test_what_is_excluded_from_one_scene_is_filled_from_another(model_file, form):
    unseen = save_cloudy_mosaic()
    save_at("whole.tif", np.where(unseen[..., None], 7, scene(0)[0]), nodata=7)
    folder = "clouds" if form == "masks" else "drawn"
    Path("drawn").mkdir(), save_layer("drawn/a.gpkg", [box(20, 10, 50, 30)], "EPSG:32633", n=[1])
    Path("drawn/b.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    run("segment", model_file, "site", "-o", "out", "--exclude", folder, "--report", *MOSAIC)
    model = hmfseg.load(model_file)
    assert_array_equal(read("out/site.tif") == 255, unseen)
    assert_array_equal(read("out/site.tif"), model.segment("whole.tif").labels)
    assert_array_equal(
        model.segment("site", combine="mosaic", exclude=folder).labels, read("out/site.tif")
    )


def test_resume_notices_the_mask_of_a_scene_and_a_scene_with_none_is_named(model_file):
    save_cloudy_mosaic()
    command = "segment", model_file, "site", "-o", "out", "--exclude", "clouds", "--resume", *MOSAIC
    assert [run_json(*command)["images"][0]["skipped"] for _ in range(2)] == [False, True]
    save_at("clouds/b.tif", np.ones((64, 66), np.uint8), left=30)
    assert not run_json(*command)["images"][0]["skipped"]
    assert (read("out/site.tif")[:, 60:] == 255).all()
    Path("clouds/b.tif").unlink()
    assert "site: b.tif has no mask" in error_of(*command)
    save_at("clouds/site.tif", np.eye(64, 96, dtype=np.uint8))  # which comes first
    run(*command)
    assert_array_equal(read("out/site.tif") == 255, np.eye(64, 96))


def test_a_date_is_left_out_where_its_own_mask_says():
    mask, _ = save_series("farm", names=("2021.05.04", "2021.09.09"))
    save_at("truth.tif", mask)
    run("train", "farm", "truth.tif", "-o", "m.hmf", *QUICK, *DATES)
    save_at("clouds/farm/2021.05.04_Fmask.tif", np.where(ROWS > 50, 4, 1).astype(np.uint8))
    save_at("clouds/farm/2021.09.09.tif", np.where(COLUMNS > 40, 2, 1).astype(np.uint8))
    command = "segment", "m.hmf", "farm", "-o", "out", "--exclude", "clouds", *BANDS
    assert "--exclude-values" in error_of(*command)
    run(*command, "--exclude-values", "2,4")
    unseen = ((ROWS < 20) | (ROWS > 50)) & ((COLUMNS > 40) | (COLUMNS < 8))
    assert_array_equal(read("out/farm.tif") == 255, unseen)


@pytest.mark.parametrize(
    ("band", "mask"),
    [
        ("{d}/B{b}", "{d}/cloud_mask"),
        ("{d}/scene", "{d}/clouds"),
        ("d{d}", "d{d}_CLM"),
        ("d{d}_B{b}", "d{d}_cloudmask"),
    ],
)
def test_a_plain_cloud_mask_that_comes_with_a_date_is_no_band(band, mask):
    series, clouds = seasons(0)[0].astype(np.uint16), [ROWS < 20, COLUMNS > 70]
    for date, cloud in enumerate(clouds):
        own = series[..., 4 * date : 4 * date + 4]
        for number, pixels in enumerate(np.moveaxis(own, 2, 0) if "{b}" in band else [own], 1):
            save_at(f"farm/{band.format(d=date, b=number)}.tif", pixels)
        save_at(f"farm/{mask.format(d=date)}.tif", cloud * np.uint8(255 if date else 1))
    found = pixels_of("farm", "dates")
    assert_array_equal(found.values, series)
    assert_array_equal(found.valid, ~(clouds[0] | clouds[1]))
    if band != "{d}/scene":  # such a subfolder is a mosaic of its own
        assert_array_equal(pixels_of("farm", "mosaic").valid, ~(clouds[0] & clouds[1]))
    save_at(f"farm/{mask.format(d=1)}.tif", ROWS.astype(np.uint8))
    with pytest.raises(InputError, match="is named like a cloud mask"):
        pixels_of("farm", "dates")


def test_with_shapes_train_names_the_way_to_a_series_and_a_dem_settles_it():
    save_series("farm")
    shapes = [box(10, 22, 40, 60), box(42, 22, 68, 60)]
    save_layer("fields.gpkg", shapes, "EPSG:32633", crop=["rye", "oats"])
    command = "train", "farm", "fields.gpkg", "-o", "m.hmf", "--overwrite", *QUICK
    assert "one series of dates, pass --combine dates" in run(*command, *BANDS).stderr
    assert hmfseg.load("m.hmf").describe()["channels"] == 4
    assert "is for one date" in error_of("segment", "m.hmf", "farm", "-o", "out", *DATES)
    one_date = ",".join(f"date2:B{band}" for band in range(1, 5))
    run("segment", "m.hmf", "farm", "-o", "chosen", "--channels", one_date, *DATES)
    assert "--combine dates" not in run(*command, *DATES).stderr
    band = "farm/may/LC08_B1.TIF"
    assert "with --combine dates" in error_of("segment", "m.hmf", band, "-o", "out")
    save_warped("farm/dem.tif", np.full((80, 120), 300, np.int16), "EPSG:4326", -8, -8)
    assert run_json(*command, *BANDS)["channel_names"][-2:] == ["date2:B4", "dem"]


def test_the_nodata_value_of_training_is_filled_from_other_scenes():
    image, mask = scene(0)
    holed = image.astype(np.uint16)
    holed[10:30, 35:50] = 999
    save_at("site/a.tif", holed[:, :60]), save_at("site/b.tif", image[:, 30:].astype("u2"), left=30)
    save_at("one.tif", holed), save_at("truth.tif", mask)
    run("train", "one.tif", "truth.tif", "--nodata", 999, "-o", "m.hmf", *QUICK)
    run("segment", "m.hmf", "site", "-o", "out", *MOSAIC)
    assert 255 not in read("out/site.tif")
    assert 255 not in hmfseg.load("m.hmf").segment("site", combine="mosaic").labels


def test_the_ground_between_scenes_is_no_gap_to_warn_of(model_file):
    image = scene(0)[0]
    save_at("site/a.tif", image), save_at("site/b.tif", image, 300, 300)
    command = "segment", model_file, "site", "-o", "out", "--overwrite", "--tile", 256, *MOSAIC
    assert "gaps" not in run(*command).stderr
    save_at("clouds.tif", (np.indices((364, 396))[0] >= 16).astype(np.uint8))
    assert "88% of it is gaps" in run(*command, "--exclude", "clouds.tif").stderr


def test_strips_that_wait_on_the_disk_give_the_same_pixels(monkeypatch):
    monkeypatch.setattr(kept_strips, "MOST_MEMORY", 0)
    monkeypatch.setattr(kept_strips, "_SPOOL_BYTES", 400_000)
    pixels = np.random.default_rng(0).integers(1, 60_000, (150, 1300, 3), np.uint16)
    save_at("wide.tif", pixels, compress="deflate")
    with opened("wide.tif", None) as image:
        for window in Window(3, 500, 140, 1100), Window(64, 1024, 150, 1300), Window(0, 0, 1, 1):
            assert_array_equal(image.planes[0].read(window).values, pixels[window.slices])
        assert kept_strips._SPOOLS
    assert not kept_strips._SPOOLS


def test_scenes_that_a_shell_has_listed_are_not_left_unjoined(model_file):
    save_cloudy_mosaic()
    done = run("segment", model_file, "site/a.tif", "site/b.tif", "-o", "out", *MOSAIC, exit_code=2)
    assert "give site itself" in done.stderr


def test_the_warning_of_overlaps_excepts_the_zones():
    save_at("maps/a.tif", scene(0)[1]), save_at("maps/b.tif", scene(0)[1], left=40)
    save_layer("zones.gpkg", [box(0, 0, 136, 64)], "EPSG:32633", name=["all"])
    assert "except by zone" in run("measure", "maps", "-o", "out", "--zones", "zones.gpkg").stderr
