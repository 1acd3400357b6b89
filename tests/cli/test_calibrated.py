"""What headers say, from the command to the map and the summary."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio.transform import from_origin

from hmfseg.model.pipeline import load
from hmfseg.training.train import train
from tests.cli.scenes import error_of, read, run, run_json, save, scene, summary
from tests.io.scenes import UTM, blobs, save_calibrated, save_fei, save_geo, save_ome, smooth

pytestmark = pytest.mark.usefixtures("in_tmp_path")
QUICK = {"states": 4, "block": 8, "jobs": 1}


def grain(seed, zoom, side=192):
    """Fine and coarse grain of one brightness, which only the right scale tells apart."""
    random, shape = np.random.default_rng(seed), (int(side * zoom),) * 2
    mask = blobs(seed, shape, 16 * zoom)
    picture = np.where(mask, smooth(random, 2.4 * zoom, shape), smooth(random, 1.2 * zoom, shape))
    return (128 + 30 * picture).clip(0, 255).astype(np.uint8), mask


@pytest.fixture(scope="module")
def grain_model():
    images, masks = zip(*(grain(seed, 1) for seed in range(3)), strict=True)
    return train(list(images), list(masks), pixel_size="1um", **QUICK)


@pytest.mark.parametrize("zoom", [0.7, 2, 3.3])
def test_an_image_is_segmented_at_the_models_scale(tmp_path, grain_model, zoom):
    grain_model.save("m.hmf")
    picture, mask = grain(7, zoom)
    run("segment", "m.hmf", save_calibrated(tmp_path / "a.tif", picture, 1 / zoom), "-o", "out")
    assert np.mean(read("out/a.tif") == mask) > 0.85
    assert sum(float(row["area"]) for row in summary()) == pytest.approx(mask.size / zoom**2)
    found = grain_model.segment(picture, pixel_size=f"{1000 / zoom}nm")
    assert_array_equal(found.labels, read("out/a.tif"))
    assert_allclose(found.probabilities.sum(axis=2), 1, atol=1e-5)
    assert np.mean(grain_model.segment(picture).labels == mask) < 0.8


@pytest.mark.parametrize("size", ["0.5um", "1.3,0.8um"])
def test_tiles_and_gaps_survive_a_change_of_scale(grain_model, size):
    picture = np.tile(grain(7, 1)[0], (3, 4)) / np.float32(255)
    picture[100:300, 250:261] = picture[400, 401] = np.nan
    options = {"pixel_size": size, "rule": "closest", "state_map": True}
    whole, tiled = (grain_model.segment(picture, tile=tile, **options) for tile in (2048, 256))
    assert_array_equal(tiled.labels == 255, np.isnan(picture))
    assert_allclose(tiled.probabilities, whole.probabilities, atol=0.01)
    assert np.mean(tiled.states == whole.states) > 0.999
    viterbi = grain_model.segment(picture, pixel_size=size, rule="viterbi")
    assert_array_equal(viterbi.labels == 255, np.isnan(picture))


def test_an_image_is_scored_at_the_models_scale(tmp_path, grain_model):
    grain_model.save("m.hmf")
    fine = save_calibrated(tmp_path / "a.tif", grain(7, 2)[0], 0.5)
    (found,) = run_json("score", "m.hmf", fine)["images"]
    assert found["log_likelihood"] == pytest.approx(grain_model.score(fine))
    assert found["log_likelihood"] == pytest.approx(grain_model.score(grain(7, 1)[0]), rel=0.1)


def test_a_model_that_does_not_describe_its_images_takes_them_as_stored(tmp_path, grain_model):
    old, picture = replace(grain_model, input_spec=None), grain(7, 2)[0]
    calibrated = save_calibrated(tmp_path / "a.tif", picture, 0.5)
    save(
        "b.tif", 255 - picture, photometric="miniswhite", description="ImageJ=1.5\n", metadata=None
    )
    for path in (calibrated, "b.tif"):
        assert_array_equal(old.segment(path).confidence, old.segment(picture).confidence)


def test_each_model_of_versus_reads_channels_in_its_own_order(tmp_path):
    picture, mask = scene(0)
    first = save_ome(tmp_path / "a.tif", picture, "xyz")
    second = save_ome(tmp_path / "b.tif", picture[..., ::-1], "zyx")
    for name, path in (("a.hmf", first), ("b.hmf", second)):
        train([path], [mask], **QUICK).save(name)
    assert run_json("info", "b.hmf")["channel_names"] == ["z", "y", "x"]
    (found,) = run_json("score", "a.hmf", first, "--versus", "b.hmf")["images"]
    assert found["log_likelihoods"]["b.hmf"] == pytest.approx(load("b.hmf").score(second))


def pixel_area(rows):
    return sum(float(row["area"]) for row in rows) / sum(int(row["pixels"]) for row in rows)


def test_the_summary_has_areas_on_the_ground(tmp_path, model_file):
    north = 6378137 * np.log(np.tan(np.radians(75)))
    save_geo(tmp_path / "a.tif", scene(0)[0], "EPSG:3857", from_origin(0, north, 10, 10))
    run("segment", model_file, "a.tif", "-o", "out")
    assert pixel_area(summary()) == pytest.approx(25.08, rel=0.001)
    run("segment", model_file, "a.tif", "-o", "given", "--pixel-size", "3m")
    assert (pixel_area(summary("given")), summary("given")[0]["area_unit"]) == (9, "m2")


def test_a_map_passes_on_the_vendors_pixel_size(tmp_path, grain_model):
    grain_model.save("m.hmf")
    save_fei(tmp_path / "a.tif", grain(0, 1)[0], 2e-6, scanned_rows=180, bar=12)
    run("segment", "m.hmf", "a.tif", "-o", "out")
    assert sum(int(row["pixels"]) for row in summary()) == 180 * 192
    with tifffile.TiffFile("out/a.tif") as tiff:
        assert (tiff.imagej_metadata["unit"], tiff.pages[0].resolution) == ("um", (0.5, 0.5))


def test_nodata_is_an_option_of_segment_and_is_remembered_from_train(model_file):
    picture, mask = scene(0)
    picture[:10] = 0
    save("a.png", picture)
    run("segment", model_file, "a.png", "-o", "out", "--nodata", 0)
    assert_array_equal((read("out/a.png") == 255).all(axis=1), np.arange(64) < 10)
    train(picture, mask, nodata=0, **QUICK).save("m.hmf")
    assert (load("m.hmf").segment(picture).labels[:10] == 255).all()
    assert (load("m.hmf").segment(picture, nodata="none").labels != 255).all()
    assert "--nodata" in error_of("score", model_file, "a.png", "--nodata", "x", exit_code=2)


def test_truth_is_aligned_by_its_coordinates(tmp_path, model_file):
    picture, mask = scene(0)
    save_geo(tmp_path / "a.tif", picture[:, :80])
    save_geo(tmp_path / "truth.tif", mask[:, 16:], transform=UTM * UTM.translation(16, 0))
    run("segment", model_file, "a.tif", "-o", "out")
    found = run_json("evaluate", "out/a.tif", "truth.tif")
    assert (found["pixels"], found["accuracy"]) == (64 * 64, pytest.approx(1, abs=0.02))


@pytest.mark.parametrize("orientation", [3, 6])
def test_truth_painted_on_the_stored_picture_is_turned(model_file, orientation):
    picture, mask = scene(0)
    exif = Image.Exif()
    exif[274] = orientation
    save("a.png", picture, exif=exif)
    run("segment", model_file, "a.png", "-o", "out")
    for truth in (mask, np.rot90(mask, 2 if orientation == 3 else -1)):
        save("truth.png", truth)
        assert run_json("evaluate", "out/a.png", "truth.png")["accuracy"] > 0.98


def test_an_array_beside_its_picture_is_named_and_stops_nothing(model_file):
    save("in/a.png", scene(0)[0])
    np.save("in/a.npy", scene(0)[0])
    found = run_json("segment", model_file, "in", "-o", "out", exit_code=1)
    assert [len(found["images"]), found["failed"][0]["path"]] == [1, "in/a.npy"]


def test_resume_notices_a_new_world_file(tmp_path, model_file):
    save("a.tif", scene(0)[0])
    run("segment", model_file, "a.tif", "-o", "out")
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n1\n1\n")
    run("segment", model_file, "a.tif", "-o", "out", "--resume")
    assert pixel_area(summary()) == 4
