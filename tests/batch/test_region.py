from pathlib import Path

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from PIL import Image

from hmfseg.model.pipeline import Pipeline
from tests.batch.test_outputs import EXTRAS, GRID, save_scene
from tests.cli.scenes import (
    contents,
    error_of,
    read,
    run,
    run_json,
    save,
    scene,
    summary,
    write_images,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")
INSIDE = np.tri(64, 96, 10, bool)


def paletted(path, indices, palette, **options):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(palette)
    picture.save(path, "PNG", **options)


def test_outside_is_unlabelled_and_uncounted_and_inside_is_unchanged(model_file):
    write_images("a.tif", shape=(300, 600))
    inside = np.tri(300, 600, 20, bool)  # whole tiles lie outside
    save("region.png", inside)
    arguments = "segment", model_file, "a.tif", "--tile", 256, "--pixel-size", "2um", *EXTRAS
    run(*arguments, "-o", "whole")
    run(*arguments, "-o", "out", "--region", "region.png")
    for kind, fill in {
        ".": 255,
        "state-map": 255,
        "confidence": np.nan,
        "probabilities": np.nan,
    }.items():
        expected = np.where(inside, read(f"whole/{kind}/a.tif"), fill)
        assert_array_equal(read(f"out/{kind}/a.tif"), expected)
    assert_array_equal(read("out/overlay/a.tif")[..., 3], inside * 255)
    assert sum(int(row["pixels"]) for row in summary()) == inside.sum()
    assert sum(float(row["area"]) for row in summary()) == 4 * inside.sum()
    assert all(0 < float(row["mean_confidence"]) <= 1 for row in summary())


def test_tiles_without_data_are_not_segmented(model_file, monkeypatch):
    image = scene(0, (256, 768))[0]
    image[:, :300] = 0
    save("a.tif", image)
    cores, segment = [], Pipeline.segment_chunk

    def noting(self, rasters, tile, settings):
        cores.append(tile.core.left)
        return segment(self, rasters, tile, settings)

    monkeypatch.setattr(Pipeline, "segment_chunk", noting)
    run("segment", model_file, "a.tif", "-o", "out", "--tile", 256, "--nodata", 0, *EXTRAS)
    assert sorted(cores) == [256, 512]
    assert_array_equal(read("out/a.tif") == 255, ~image.any(-1))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: save(path, INSIDE * np.uint16(700)),
        lambda path: save(path, (INSIDE[..., None] * [200, 0, 0]).astype("u1")),
        lambda path: save(path, np.dstack([*np.full((3, 64, 96), 255), INSIDE * 255]).astype("u1")),
        lambda path: paletted(path, INSIDE, [0, 0, 0, 128, 0, 0]),
        lambda path: paletted(path, ~INSIDE, [255, 255, 255, 0, 0, 0]),
        lambda path: paletted(path, ~INSIDE, [255, 0, 0, 9, 9, 9], transparency=1),
    ],
    ids=["16 bits", "red", "alpha", "palette", "white first", "clear second"],
)
def test_masks_as_programs_save_them(model_file, write):
    write_images("a.png")
    write("region.png")
    run("segment", model_file, "a.png", "-o", "out", "--region", "region.png")
    assert_array_equal(read("out/a.png") != 255, INSIDE)


@pytest.mark.parametrize("region", [INSIDE, np.array([INSIDE, ~INSIDE, INSIDE & False])])
def test_a_stack_takes_one_plane_or_one_for_each(model_file, region):
    save("a.tif", np.array([scene(0)[0]] * 3), imagej=True, metadata={"axes": "ZYXS"})
    save("region.tif", region.astype("u1"), photometric="minisblack")
    run("segment", model_file, "a.tif", "-o", "out", "--region", "region.tif")
    assert_array_equal(read("out/a.tif") != 255, np.broadcast_to(region, (3, 64, 96)))


def test_a_region_on_another_grid_is_aligned(model_file):
    save_scene("a.tif", scene(0)[0], **GRID)
    coarse = GRID | {"transform": rasterio.Affine(20, 0, 5e5 + 100, 0, -20, 4e6 - 200)}
    save_scene("region.tif", np.array([[[1], [1], [9]]] * 4, "u1"), nodata=9, **coarse)
    run("segment", model_file, "a.tif", "-o", "out", "--region", "region.tif")
    expected = np.zeros((64, 96), bool)
    expected[20:28, 10:14] = True
    assert_array_equal(read("out/a.tif") != 255, expected)


def test_a_folder_pairs_by_name_and_names_each_image_that_it_fails(model_file):
    write_images(*(f"in/{name}.png" for name in "abcd"))
    for name in ("a_mask", "c", "c_mask", "spare"):
        save(f"regions/{name}.png", INSIDE)
    save("regions/d.png", INSIDE[:50])
    report = run_json("segment", model_file, "in", "-o", "out", "--region", "regions", exit_code=1)
    errors = {Path(one["path"]).stem: one["error"] for one in report["failed"]}
    assert "no mask" in errors["b"]
    assert "more than one mask" in errors["c"]
    assert "96 x 50" in errors["d"]
    assert set(contents("out")) == {"a.png", "summary.csv"}


@pytest.mark.parametrize("region", ["in", "in/a_mask.png"])
def test_a_mask_among_the_images_is_not_segmented(model_file, region):
    write_images("in/a.png")
    save("in/a_mask.png", INSIDE)
    run("segment", model_file, "in", "-o", "out", "--region", region)
    assert set(contents("out")) == {"a.png", "summary.csv"}


def test_a_region_is_never_replaced_and_must_be_a_mask(model_file):
    write_images("a.png")
    save("out/a.png", INSIDE)
    command = "segment", model_file, "a.png", "-o", "out", "--overwrite", "--region"
    assert "is an input" in error_of(*command, "out")
    assert "absent.png" in error_of(*command, "absent.png")
    assert_array_equal(read("out/a.png"), INSIDE)


def test_resuming_redoes_an_image_whose_region_has_changed(model_file):
    write_images("in/a.png", "in/b.png")
    save("regions/a.png", INSIDE)
    save("regions/b.png", INSIDE)
    command = "segment", model_file, "in", "-o", "out", "--resume"

    def skipped(*options):
        return [one["skipped"] for one in run_json(*command, *options)["images"]]

    assert skipped("--region", "regions") == [False, False]
    save("regions/b.png", ~INSIDE)
    assert skipped("--region", "regions") == [True, False]
    assert_array_equal(read("out/b.png") != 255, ~INSIDE)
    assert skipped() == [False, False]
