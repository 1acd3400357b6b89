import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal

import hmfseg
from tests.batch.test_outputs import GRID, save_scene
from tests.cli.scenes import contents, error_of, read, run, run_json, save, scene, summary

pytestmark = pytest.mark.usefixtures("in_tmp_path")
CLOUD = np.tri(64, 96, -10, bool)
WATER = np.tri(64, 96, 50, bool) ^ np.tri(64, 96, 30, bool)
FMASK = (CLOUD * 4 + WATER).astype("u1")


@pytest.fixture
def segment(model_file):
    save_scene("a.tif", scene(0)[0], **GRID)
    return "segment", model_file, "a.tif", "-o", "out"


def left_out(name="out/a.tif"):
    return read(name) == 255


def save_shapes(path, *boxes):
    """Each box is a top, a left, a bottom and a right in the pixels of `GRID`."""
    rings = [[(w, n), (e, n), (e, s), (w, s), (w, n)] for n, w, s, e in boxes]
    polygons = [[[GRID["transform"] * corner for corner in ring]] for ring in rings]
    features = [
        {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": one}}
        for one in polygons
    ]
    crs = {"type": "name", "properties": {"name": GRID["crs"]}}
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})
    )


def test_it_is_the_opposite_of_a_region_and_goes_with_one(segment, model_file):
    save("cloud.png", CLOUD)
    save("clear.png", ~CLOUD)
    save("land.png", ~WATER)
    run(*segment, "--confidence", "--exclude", "cloud.png")
    run(*segment[:-1], "same", "--confidence", "--region", "clear.png")
    assert contents("out") == contents("same")
    run(*segment, "--overwrite", "--exclude", "cloud.png", "--region", "land.png")
    assert_array_equal(left_out(), CLOUD | WATER)
    assert sum(int(row["pixels"]) for row in summary()) == (~CLOUD & ~WATER).sum()
    result = hmfseg.load(model_file).segment("a.tif", exclude=CLOUD, region="land.png")
    assert_array_equal(result.labels, read("out/a.tif"))
    assert_array_equal(np.isnan(result.confidence), CLOUD | WATER)


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("float.tif", np.where(WATER, np.nan, CLOUD).astype("f4"), ()),
        ("x_QA_PIXEL.tif", np.select([CLOUD, WATER], [22280, 21952], 21824).astype("u2"), ()),
        ("x_SCL_20m.tif", np.select([CLOUD, WATER], [9, 6], 4).astype("u1"), ()),
        ("from_SCL.tif", CLOUD.astype("u1"), ()),
        ("x_SCL.tif", np.select([CLOUD, WATER], [11, 9], 4).astype("u1"), ("--exclude-values", 11)),
        ("fmask.tif", FMASK, ("--exclude-values", "2, 4")),
        ("valid.tif", (~CLOUD).astype("u1"), ("--exclude-values", 0)),
        ("percent.tif", (CLOUD * 70 + WATER * 39).astype("u1"), ("--exclude-values", "40-100")),
        ("chance.tif", (CLOUD * 0.4 + WATER * 0.39).astype("f4"), ("--exclude-values", "0.4-")),
        (
            "QA60.tif",
            CLOUD * (1024 << np.arange(96) % 2).astype("u2"),
            ("--exclude-values", "nonzero"),
        ),
    ],
)
def test_cloud_masks_of_each_kind(segment, name, values, options):
    save(name, values)
    run(*segment, "--exclude", name, *options)
    assert_array_equal(left_out(), CLOUD)


@pytest.mark.parametrize("values", [FMASK, CLOUD * np.float32(0.5), CLOUD + np.uint8(1)])
def test_a_mask_with_two_readings_stops_the_run(segment, model_file, values):
    save("masks/a.tif", values)
    assert "--exclude-values" in error_of(*segment, "--exclude", "masks")
    assert not Path("out").exists()
    with pytest.raises(hmfseg.HmfsegError, match="exclude_values"):
        hmfseg.load(model_file).segment("a.tif", exclude=values)


def test_the_library_takes_a_list_of_values(segment, model_file):
    result = hmfseg.load(model_file).segment("a.tif", exclude=FMASK, exclude_values=[2, 4])
    assert_array_equal(result.labels == 255, CLOUD)


@pytest.mark.parametrize("values", ["cloud", "5-2", "1,,2", ""])
def test_wrong_values(segment, values):
    assert "rising" in error_of(*segment, "--exclude", "a", "--exclude-values", values, exit_code=2)
    assert "needs --exclude" in error_of(*segment, "--exclude-values", 1, exit_code=2)


@pytest.mark.parametrize(
    ("name", "cloud", "clear", "options"),
    [("c.tif", 1, 0, ()), ("SCL.tif", 9, 4, ()), ("c.tif", 0, 1, ("--exclude-values", 0))],
)
def test_ground_that_a_mask_on_another_grid_misses_is_kept(segment, name, cloud, clear, options):
    coarse = GRID | {"transform": rasterio.Affine(20, 0, 5e5 + 100, 0, -20, 4e6 - 200)}
    save_scene(name, np.array([[[cloud], [cloud], [clear]]] * 4, "u1"), **coarse)
    run(*segment, "--exclude", name, *options)
    expected = np.zeros((64, 96), bool)
    expected[20:28, 10:14] = True
    assert_array_equal(left_out(), expected)


def test_a_folder_of_images_with_their_clouds_and_regions(model_file):
    for name, suffix in {"a": "_clouds", "b": "_cloud_mask", "c": "_mask", "d": None}.items():
        save(f"in/{name}.png", scene(0)[0])
        save(f"regions/{name}.png", ~WATER)
        if suffix:
            save(f"clouds/{name}{suffix}.png", CLOUD)
    command = "segment", model_file, "in", "--region", "regions", "--exclude"
    (failed,) = run_json(*command, "clouds", "-o", "out", exit_code=1)["failed"]
    assert "d.png: has no mask" in failed["error"]
    Path("in/d.png").unlink()
    for mask in Path("clouds").iterdir():
        mask.rename(f"in/{mask.name}")
    run(*command, "in", "-o", "among")
    assert contents("among") == contents("out")
    for name in "abc":
        assert_array_equal(left_out(f"out/{name}.png"), CLOUD | WATER)


def test_dates_of_one_place_have_their_own_shapes_or_none(model_file):
    boxes = {"may": [(0, 0, 10, 20)], "june": [(30, 40, 50, 60)], "july": []}
    for name, own in boxes.items():
        save_scene(f"{name}.tif", scene(0)[0], **GRID)
        save_shapes(f"clouds/{name}_clouds.geojson", *own)
    command = "segment", model_file, *(f"{name}.tif" for name in boxes), "--exclude"
    run(*command, "clouds", "-o", "out")
    assert [left_out(f"out/{name}.tif").sum() for name in boxes] == [200, 400, 0]
    run(*command, "clouds/june_clouds.geojson", "-o", "one")
    assert left_out("one/may.tif")[30:50, 40:60].all()
    run(*command, "clouds/july_clouds.geojson", "-o", "none")
    assert not left_out("none/may.tif").any()


def test_resuming_notices_the_mask_its_values_and_its_role(segment):
    def skipped(*options):
        return run_json(*segment, "--resume", *options)["images"][0]["skipped"]

    save("mask.png", CLOUD)
    assert not skipped("--region", "mask.png")
    assert [skipped("--exclude", "mask.png") for _ in range(2)] == [False, True]
    save("mask.png", FMASK)
    for values in 4, 1:
        assert not skipped("--exclude", "mask.png", "--exclude-values", values)
    assert_array_equal(left_out(), WATER)
    assert not skipped()


def test_a_scene_under_cloud_gets_a_warning_and_its_mask_is_never_replaced(segment):
    save("out/a.tif", np.ones((64, 96), "u1"))
    assert "is an input" in error_of(*segment, "--overwrite", "--exclude", "out")
    assert "100% of it is gaps" in run(*segment[:-1], "other", "--exclude", "out").stderr
