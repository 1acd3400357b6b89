"""Small inputs that break other tools, through `train`, `segment` and `evaluate`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from PIL import Image

from hmfseg.cli import main
from tests.io.files import GEO_TAGS, nodata, paletted, save

QUICK = ("--states", "4", "--block", "4")
TRUTH = np.zeros((64, 64), np.uint8)
TRUTH[:40, 24:], TRUTH[40:, 24:] = 1, 2
TWO = np.minimum(TRUTH, 1)
NOISE = np.random.default_rng(0).normal(0, 6, (64, 64, 5))
GREY = (60 + 60 * TRUTH + NOISE[..., 0]).astype(np.uint8)
RGB = (np.array([(60, 90, 60), (170, 60, 60), (90, 90, 190)])[TRUTH] + NOISE[..., :3]).astype("u1")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, exit_code=0):
    result = CliRunner().invoke(main, [*map(str, arguments), "--jobs", "1"], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def train(image, mask, exit_code=0):
    return run("train", image, mask, "-o", "model.hmf", "--overwrite", *QUICK, exit_code=exit_code)


def segment(image):
    run("segment", "model.hmf", image, "-o", "labels", "--overwrite")
    if image.suffix == ".tif":
        return tifffile.imread(f"labels/{image.name}")
    with Image.open(f"labels/{image.stem}.png") as picture:
        return np.asarray(picture)


def file(name, data, **options):
    return save(Path(name), data, **options)


@pytest.mark.parametrize(
    "image",
    [
        (1000 + 40.0 * TWO + NOISE[..., 0]).astype("u2"),
        (1e-4 + 4e-6 * TWO + 1e-7 * NOISE[..., 0]).astype("f4"),
    ],
    ids=["1000 and 1040", "near 1e-4"],
)
def test_faint_classes_are_learned(image):
    train(file("x.tif", image), file("mask.png", TWO))
    assert (segment(Path("x.tif")) == TWO).mean() > 0.98


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ((0, 1), "u1"),
        ((0, 255), "u1"),
        ((0, 1, 255), "u1"),
        ((3, 7, 200), "u1"),
        ((1, 2), "f4"),
        ((9, 900), "u2"),
    ],
)
def test_the_values_that_go_in_come_out_and_go_in_again(values, dtype):
    mask = np.array(values, dtype)[np.minimum(TRUTH, len(values) - 1)]
    image = file("x.png", GREY)
    train(image, file("mask.tif", mask))
    labels = segment(image)
    assert set(np.unique(labels)) == set(values[:2] if values == (0, 1, 255) else values)
    assert (
        json.loads(run("evaluate", "labels/x.png", "mask.tif", "--json").stdout)["accuracy"] > 0.98
    )
    train(image, "labels")
    assert (segment(image) == labels).mean() > 0.98


def test_a_fraction_is_refused():
    assert "1.5" in train(file("x.png", GREY), file("mask.tif", 1 + TRUTH / 2), exit_code=1).stderr


def test_palette_indices_of_equal_brightness_are_two_classes():
    train(file("x.png", GREY), file("mask.png", paletted(TWO, [(255, 0, 0), (0, 130, 0)])))
    assert (segment(Path("x.png")) == TWO).mean() > 0.98


def test_an_upside_down_photo_lines_up():
    exif = Image.Exif()
    exif[274] = 3
    photo = file("x.jpg", np.rot90(RGB, 2), exif=exif, quality=95)
    train(photo, file("mask.png", TRUTH))
    for image in (photo, file("upright.png", RGB)):
        assert (segment(image) == TRUTH).mean() > 0.95


def test_five_channels_and_five_planes():
    bands = np.moveaxis(GREY[..., None] + NOISE, 2, 0).astype(np.uint8)
    train(file("c.tif", bands, imagej=True, metadata={"axes": "CYX"}), file("mask.png", TRUTH))
    assert segment(Path("c.tif")).shape == (64, 64)

    planes, masks = (np.stack([np.rot90(x, turns) for turns in range(5)]) for x in (GREY, TRUTH))
    stack = file("z.tif", planes, imagej=True, metadata={"axes": "ZYX"})
    assert "5 channels" in run("segment", "model.hmf", stack, "-o", "labels", exit_code=1).stderr
    train(stack, file("masks.tif", masks))
    assert (segment(stack) == masks).mean() > 0.98


def test_gaps_are_unlabelled_and_what_lies_in_them_has_no_effect():
    gap = np.ones((64, 64), bool)
    gap[3:-3, 3:-3] = False
    gap[20:30, 20:30] = True
    results = []
    for fill, mask in ((np.nan, TRUTH), (-9999, np.where(gap, 2 - TRUTH, TRUTH))):
        values = np.where(gap, fill, GREY.astype(np.float32))
        scene = file("x.tif", values, extratags=[*GEO_TAGS, nodata(fill)])
        train(scene, file("mask.png", mask))
        results.append(segment(scene))
    assert_array_equal(*results)
    assert_array_equal(results[0] == 255, gap)
    assert (results[0] == TRUTH)[~gap].mean() > 0.95
    with rasterio.open("x.tif") as source, rasterio.open("labels/x.tif") as result:
        assert (result.crs, result.transform) == (source.crs, source.transform)
        assert_array_equal(result.read_masks(), source.read_masks())
    assert (segment(file("void.tif", np.full((64, 64), np.nan, np.float32))) == 255).all()


def test_files_of_one_name_are_kept_apart_or_refused():
    train(file("in/a/x.png", GREY), file("mask.png", TRUTH))
    file("in/b/x.png", GREY.T)
    run("segment", "model.hmf", "in", "-o", "labels", "--overlay", "--confidence")
    file("masks/a/x.png", TRUTH), file("masks/b/x.png", TRUTH.T)
    assert json.loads(run("evaluate", "labels", "masks", "--json").stdout)["accuracy"] > 0.98
    file("in/b/x.jpg", GREY)
    assert "x.jpg" in run("segment", "model.hmf", "in", "-o", "other", exit_code=1).stderr
    assert not list(Path().glob("other/**/*.png"))


def test_an_rgb_model_takes_every_form_of_colour_but_not_grey():
    train(file("x.png", RGB), file("mask.png", TRUTH))
    expected = segment(Path("x.png"))
    for image in (
        file("rgba.png", Image.fromarray(RGB).convert("RGBA")),
        file("cmyk.tif", Image.fromarray(RGB).convert("CMYK")),
        file("deep.tif", RGB * np.uint16(257)),
        file("float.tif", RGB / 255, photometric="rgb"),
    ):
        assert_array_equal(segment(image), expected)
    refusal = run("segment", "model.hmf", file("grey.png", GREY), "-o", "other", exit_code=1)
    assert "grey.png: has 1 channel, but the model has 3" in refusal.stderr


def test_names_stay_text_from_the_legend_to_every_report():
    names = ["=1+1", "<b>[red]", "$x$"]
    rows = "".join(f"{index},{name}\n" for index, name in enumerate(names))
    file("masks/classes.csv", f"index,name\n{rows}".encode())
    image = file("é t é.png", RGB)
    reports = [train(image, file("masks/é t é.png", TRUTH)).stdout]
    reports.append(run("segment", "model.hmf", image, "-o", "labels").stdout)
    reports.append(run("evaluate", "labels", "labels").stdout)
    assert all(name in report for name in names for report in reports)
    with Path("labels/summary.csv").open(encoding="utf-8-sig", newline="") as summary:
        cells = {cell for row in csv.reader(summary) for cell in row}
    assert {"'=1+1", *names[1:], "é t é.png"} <= cells


def test_a_stack_may_fade_out_but_not_be_dim_throughout():
    bright, empty = GREY * np.uint16(100), (100 + NOISE[..., 1]).astype("u2")
    z = {"imagej": True, "metadata": {"axes": "ZYX"}}
    train(file("x.tif", bright), file("mask.png", TRUTH))
    labels = segment(file("fading.tif", np.stack([empty, 0 * empty, bright, empty]), **z))
    assert (labels[2] == TRUTH).mean() > 0.95
    dim = file("dim.tif", np.stack([empty, 0 * empty, GREY.astype("u2")]), **z)
    assert "range of values" in run("segment", "model.hmf", dim, "-o", "out", exit_code=1).stderr


@pytest.mark.parametrize(
    ("other", "exit_code"),
    [
        (GREY * np.uint16(257), 0),
        (GREY / np.float32(255), 0),
        (GREY // 20, 0),
        (GREY.astype("f4"), 0),
        (GREY * np.uint16(16), 1),
    ],
    ids=["16 bits", "floats to 1", "dark", "floats to 255", "12 bits"],
)
def test_training_images_must_share_their_units(other, exit_code):
    for name, image in (("a", GREY), ("b", other)):
        file(f"images/{name}.tif", image), file(f"masks/{name}.png", TRUTH)
    error = train("images", "masks", exit_code).stderr
    assert all(word in error for word in ("a.tif", "b.tif", "units")) == bool(exit_code)
