"""`train --objects`, and every command on its model."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from skimage.measure import find_contours

import hmfseg
from hmfseg.errors import ModelFileError, UsageError
from hmfseg.model.familiarity import Familiarity
from hmfseg.model.pipeline import load
from hmfseg.object_metrics import score_objects
from hmfseg.training.objects import fitting
from hmfseg.training.unet import config
from tests.cli.scenes import read, run, run_json, save
from tests.model.test_archive import rewritten
from tests.objects.drawn import touching
from tests.pretrained.stand_in import WEIGHTS, use_mean_colours

QUICK = {"objects": True, "effort": "quick", "jobs": 1}


@pytest.fixture(autouse=True, scope="module")
def brief():
    """Drawn discs are learned in a few hundred steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "_CONFIG", replace(fitting._CONFIG, work=0))
        patch.setattr(config, "_LEAST_WORK", 40e6)
        yield


@pytest.fixture(scope="module")
def trained(brief, tmp_path_factory):
    """Return the file of a model, and what `train` printed."""
    folder = tmp_path_factory.mktemp("objects")
    for seed in range(4):
        for kind, pixels in zip(("images", "masks"), touching(seed), strict=True):
            save(folder / kind / f"{seed}.tif", pixels)
    options = "--objects", "--effort", "quick", "--jobs", 1, "--pixel-size", "1um"
    done = run("train", folder / "images", folder / "masks", "-o", folder / "m.hmf", *options)
    return folder / "m.hmf", done.stdout


@pytest.mark.parametrize("rule", ["global", "closest"])
def test_objects_that_touch_are_told_apart(trained, rule):
    image, truth = touching(9)
    assert score_objects(truth, ndimage.label(truth)[0]).f1 < 0.6
    found = hmfseg.load(trained[0]).segment(image, rule=rule)
    assert score_objects(truth, found.objects).f1 > 0.9
    assert np.mean(found.labels == (truth > 0)) > 0.85


def test_viterbi_is_refused(trained):
    with pytest.raises(UsageError, match="cannot tell objects apart"):
        load(trained[0]).segment(touching(9)[0], rule="viterbi")


def test_results_speak_of_classes_and_only_the_state_map_of_bands(trained):
    image, truth = touching(9)
    found = load(trained[0]).segment(image, state_map=True)
    assert found.probabilities.shape == (*image.shape, 2)
    assert_allclose(found.probabilities.sum(axis=2), 1, atol=1e-4)
    assert_allclose(found.confidence, found.probabilities.max(axis=2))
    assert abs(found.confidence.mean() - np.mean(found.labels == (truth > 0))) < 0.03
    assert found.states.max() == 5
    assert_array_equal(found.height > 0, found.labels == 1)


def test_train_and_info_report_the_held_out_objects(trained):
    described = run_json("info", trained[0])
    objects, held_out = described["objects"], described["training"]["held_out"]
    assert objects["count"] == sum(len(np.unique(touching(seed)[1])) - 1 for seed in range(4))
    assert 12 < objects["diameter"] < 17
    assert objects["held_out_f1"] > 0.8
    assert f"object F1 {objects['held_out_f1']:.3f}" in trained[1]
    assert list(held_out["iou"]) == ["background", "object"]
    assert held_out["mean_iou"] > 0.85


@pytest.mark.usefixtures("in_tmp_path")
def test_the_commands_take_such_a_model(trained):
    image, truth = touching(9)
    save("new/a.png", image)
    run("segment", trained[0], "new", "-o", "out", "--state-map", "--probabilities", "--jobs", 1)
    assert score_objects(truth, read("out/objects/a.tif")).f1 > 0.9
    assert "a.png" in run("score", trained[0], "new").stdout


def test_unfamiliar_pixels_keep_their_objects(trained, monkeypatch):
    model, image = load(trained[0]), touching(9)[0]
    usual = model.segment(image)
    monkeypatch.setattr(
        Familiarity, "unfamiliar", lambda _, pixels, __: np.ones(pixels.shape, bool)
    )
    found = model.segment(image)
    assert found.confidence.max() < 0.6
    assert_array_equal(found.height, usual.height)


@pytest.mark.filterwarnings("ignore::hmfseg.UnfamiliarWarning")  # since its noise is blocky
def test_an_image_at_another_scale_has_the_same_objects(trained):
    image, truth = (each.repeat(3, 0).repeat(3, 1) for each in touching(9))
    found = hmfseg.load(trained[0]).segment(image, pixel_size="0.3333um")
    assert score_objects(truth, found.objects).f1 > 0.9


@pytest.mark.filterwarnings("ignore::hmfseg.UnfamiliarWarning")
def test_an_empty_field_has_no_objects(trained):
    noise = np.random.default_rng(0).normal(40, 6, (100, 100)).astype(np.uint8)
    assert not hmfseg.load(trained[0]).segment(noise).objects.any()


def test_objects_in_a_volume_span_its_planes():
    volumes = [touching(seed, (14, 48, 48), spacing=(2, 1, 1), count=22) for seed in range(4)]
    (*images, image), (*masks, truth) = zip(*volumes, strict=True)
    model = hmfseg.train(images, masks, pixel_size="1,1,2um", **QUICK)
    assert score_objects(truth, model.segment(image).objects).f1 > 0.8
    assert score_objects(truth[7], model.segment(image[7]).objects).f1 > 0.7


def test_shapes_of_two_classes_keep_their_classes(tmp_path):
    def scene(seed):
        image, numbers = touching(seed)
        is_red = (numbers % 2 == 1)[..., None]
        return np.where(is_red, image[..., None] // [1, 2, 2], image[..., None]).astype(
            "u1"
        ), numbers

    for seed in range(3):
        image, numbers = scene(seed)
        save(tmp_path / f"images/{seed}.png", image)
        save_outlines(tmp_path / f"shapes/{seed}.json", numbers, ["white", "red"])
    model = hmfseg.train(tmp_path / "images", tmp_path / "shapes", **QUICK)
    image, truth = scene(9)
    found = model.segment(image)
    assert score_objects(truth, found.objects).f1 > 0.85
    values = {each["name"]: each["value"] for each in model.describe()["classes"]}
    expected = np.where(truth % 2, values["red"], values["white"])
    assert np.mean((found.labels == expected)[truth > 0]) > 0.85


def save_outlines(path, numbers, names):
    """Save each object as a polygon of LabelMe."""
    shapes = [
        {
            "label": names[number % len(names)],
            "shape_type": "polygon",
            "points": (find_contours(np.pad(numbers == number, 1))[0][:, ::-1] - 0.5).tolist(),
        }
        for number in np.unique(numbers)[1:]
    ]
    sizes = dict(zip(("imageHeight", "imageWidth"), numbers.shape, strict=True))
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"shapes": shapes, "imagePath": f"{path.stem}.png"} | sizes))


def test_grains_that_fill_one_image_need_no_background():
    def grains(seed):
        numbers = touching(seed, (128, 160), count=60)[1]
        numbers = numbers[*ndimage.distance_transform_edt(numbers == 0, return_indices=True)[1]]
        wall = ndimage.maximum_filter(numbers, 2) > ndimage.minimum_filter(numbers, 2)
        return np.random.default_rng(seed).normal(170 - 90 * wall, 8).astype(np.uint8), numbers

    model, (image, truth) = hmfseg.train(*grains(0), **QUICK), grains(1)
    assert model.describe()["objects"]["held_out_f1"] > 0.6
    assert not model.describe()["training"]["weak_classes"]
    assert score_objects(truth, model.segment(image).objects).f1 > 0.85


def test_one_small_object_gives_a_model_and_no_score():
    mask = np.pad(np.full((5, 5), 7, np.uint8), 6)
    model = hmfseg.train(50 + 20 * mask, mask, **QUICK)
    assert model.describe()["objects"]["held_out_f1"] is None
    assert model.segment(50 + 20 * mask).objects.max() == 1


@pytest.mark.parametrize("distil", [False, True])
def test_pretrained_features_serve_objects(monkeypatch, distil):
    use_mean_colours(monkeypatch)
    (*images, image), (*masks, truth) = zip(*map(touching, range(4)), strict=True)
    model = hmfseg.train(images, masks, features=WEIGHTS.name, distil=distil, **QUICK)
    assert score_objects(truth, model.segment(image).objects).f1 > 0.85


@pytest.mark.parametrize("option", [{"emission": "gaussian"}, {"states": 4}, {"preset": "paper"}])
def test_gaussian_options_are_refused(option):
    with pytest.raises(UsageError, match="no Gaussian option"):
        hmfseg.train(*touching(0), objects=True, **option)


@pytest.mark.parametrize("value", [np.nan, -1, 10**40])
def test_any_number_out_of_range_is_damage(trained, tmp_path, value):
    def change(key, index, _):
        objects = index["model"]["objects"]
        (objects if key in objects else objects["decoder"])[key] = value

    for key in "count", "diameter", "held_out_f1", *load(trained[0]).objects.decoder.record():
        with pytest.raises(ModelFileError, match="damaged"):
            load(rewritten(trained[0], tmp_path / "bad.hmf", partial(change, key)))


def test_bands_without_their_meaning_are_damage(trained, tmp_path):
    def change(index, _):
        index["model"]["objects"] = None

    with pytest.raises(ModelFileError, match="does not fit the classes"):
        load(rewritten(trained[0], tmp_path / "bad.hmf", change))
