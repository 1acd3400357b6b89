from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.stats import multivariate_normal

from hmfseg.model.familiarity import Familiarity, Whitener
from hmfseg.model.pipeline import load
from hmfseg.pixels import Pixels
from hmfseg.stages.features.block_sample import BlockSample
from hmfseg.training.train import train
from hmfseg.windows import Tile, Window
from tests.cli.scenes import messages, run, run_json, save, summary
from tests.model.test_archive import assert_numbers_are_checked

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def ground(seed, shape=(192, 192), grain=(0.8, 0.8)):
    """Two grainy colours in smooth regions, and their mask."""
    random = np.random.default_rng(seed)
    mask = (gaussian_filter(random.normal(size=shape), 20) > 0).astype(np.uint8)
    texture = gaussian_filter(random.normal(size=(*shape, 3)), (*grain, 0))
    image = np.array([(60, 120, 60), (140, 100, 70)])[mask] + 10 * texture / texture.std()
    return image.astype(np.uint8), mask


def noise(shape=(192, 192)):
    return np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)


def trained(with_masks=True, **options):
    images, masks = zip(*map(ground, range(3)), strict=True)
    return train(list(images), list(masks) if with_masks else None, jobs=1, **options)


@pytest.fixture(scope="module")
def model():
    return trained(states=2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preset": "paper", "states": 2},
        {"structure": "quadtree-down", "block": 3, "states": 2},
        {"with_masks": False, "classes": 2},
    ],
    ids=str,
)
def test_every_kind_of_model_knows_its_own_images_after_saving(options):
    trained(**options).save("model.hmf")
    model = load("model.hmf")
    assert model.segment(ground(9)[0]).unfamiliar.mean() < 0.02
    found = model.segment(noise())
    assert found.unfamiliar.all()
    assert found.confidence.max() < 0.56
    assert_numbers_are_checked("model.hmf", Path("bad.hmf"))


def test_a_training_image_that_is_mostly_nodata_is_familiar():
    image, mask = np.full((700, 700, 3), np.nan, "f"), np.full((700, 700), 255, np.uint8)
    image[:96, :96], mask[:96, :96] = ground(1, (96, 96))
    model = train(image, mask, unlabelled=255, states=2, jobs=1)
    for known in image, image[:96, :96]:
        assert not model.segment(known).unfamiliar.any()


def test_the_same_colours_in_another_texture_are_unfamiliar(model):
    image = ground(9, grain=(0.6, 2))[0]
    assert model.segment(image).unfamiliar.mean() > 0.9
    far_blocks_only = replace(model.familiarity, limit=np.inf)
    assert far_blocks_only.unfamiliar(Pixels(image), (192, 192)).mean() < 0.1


@pytest.mark.parametrize("gain", [0.5, 0.6, 0.85, 1.2, 1.7, 2])
def test_another_exposure_is_familiar(model, gain):
    image = (ground(9)[0] * float(gain)).round().clip(0, 255).astype(np.uint8)
    assert model.segment(image).unfamiliar.mean() < 0.1


@pytest.mark.parametrize("colour", [(255, 0, 255), (0, 0, 0), (20, 40, 240)])
def test_a_flat_foreign_colour_is_not_excused_as_exposure(model, colour):
    assert model.segment(np.full((64, 64, 3), colour, np.uint8)).unfamiliar.all()


def test_only_a_foreign_patch_loses_confidence_and_no_label_changes(model):
    image, patch = ground(9)[0], np.zeros((192, 192), bool)
    image[32:96, 64:128], patch[32:96, 64:128] = noise((64, 64)), True
    found, plain = model.segment(image), replace(model, familiarity=None).segment(image)
    assert_array_equal(found.unfamiliar, patch)
    assert_array_equal(found.labels, plain.labels)
    assert_array_equal(found.probabilities[~patch], plain.probabilities[~patch])
    assert_allclose(found.probabilities[patch], 0.45 + plain.probabilities[patch] / 10, atol=1e-6)
    assert_array_equal(found.confidence, found.probabilities.max(axis=2))


def test_tiles_and_gaps_change_no_verdict(model):
    image = ground(9, (600, 830))[0] / np.float32(255)
    image[200:, 500:] = ground(8, (400, 330), (0.6, 2))[0] / 255
    image[:300, :100] = image[450:, 700:] = np.nan
    whole = model.segment(image).unfamiliar
    assert whole[256:450, 512:].all()
    assert not whole[:, :256].any()
    assert not whole[450:, 700:].any()
    assert_array_equal(model.segment(image, tile=256).unfamiliar, whole)


def test_an_image_is_judged_at_the_scale_of_training():
    image = ground(9, (600, 400))[0]
    image[:256, :256] = noise((256, 256))
    model, finer = trained(states=2, pixel_size="1um"), image.repeat(2, 0).repeat(2, 1)
    found = model.segment(finer, pixel_size="0.5um")
    assert found.unfamiliar[:512, :512].all()
    assert found.confidence[:500, :500].max() < 0.56
    tiled = model.segment(finer, pixel_size="0.5um", tile=256)
    assert_array_equal(tiled.unfamiliar, found.unfamiliar)


def test_a_core_off_the_grid_is_judged_in_whole_regions():
    core = Window(250, 300, 270, 790)
    assert Familiarity.window(Tile(core, core, (600, 800))) == Window(0, 256, 512, 800)


def test_distances_are_those_of_mahalanobis(model):
    emission = model.familiarity.emission
    features = BlockSample.of(Pixels(ground(9)[0]), 16).features
    points, gaussians = emission.scalings[0].apply(features)[0], emission.gaussians[0]
    each = list(zip(gaussians.means[0], gaussians.covariances[0], strict=True))
    best = np.argmax([multivariate_normal(*one).logpdf(points) for one in each], axis=0)
    expected = [
        (point - each[k][0]) @ np.linalg.solve(each[k][1], point - each[k][0]) / len(point)
        for point, k in zip(points, best, strict=True)
    ]
    assert_allclose(Whitener(emission).residuals(features)[1], expected, rtol=1e-4)


def test_the_command_names_the_image_and_does_again_on_resuming(model):
    model.save("model.hmf")
    usual, options = ground(9)[0], {"imagej": True, "metadata": {"axes": "ZYXS"}}
    save("in/odd.png", noise())
    save("in/stack.tif", np.stack([usual, noise(), usual]), **options)
    save("in/usual.png", usual)
    arguments = "segment", "model.hmf", "in", "-o", "out", "--resume"
    for _ in range(2):
        (line,) = messages(run(*arguments).stderr)
        assert "odd.png: 100% of it is unfamiliar" in line
        shares = [float(row["unfamiliar_fraction"]) for row in summary()]
        assert shares == [1, 1, 0, 0, 1, 1, 0, 0, 0, 0]
    images = run_json(*arguments)["images"]
    assert [image["unfamiliar"] for image in images] == [True, False, False]
    assert Path("out/odd.png").exists()


@pytest.mark.parametrize("count", [5, 8])
def test_past_five_the_most_unfamiliar_are_named_and_the_rest_counted(model, count):
    model.save("model.hmf")
    for number in range(count):
        image = noise()
        if number < count - 5:
            image[:64] = ground(9)[0][:64]
        save(f"in/{number}.png", image)
    arguments = "segment", "model.hmf", "in", "-o", "out", "--resume"
    lines = messages(run(*arguments).stderr)
    for number, line in zip(range(count - 5, count), lines[:5], strict=True):
        assert f"{number}.png: 100% of it is unfamiliar" in line
    assert ["3 more images" in line for line in lines[5:]] == [True] * (count > 5)
    assert all(image["unfamiliar"] for image in run_json(*arguments)["images"])


def test_what_lies_outside_the_region_is_not_counted(model):
    model.save("model.hmf")
    image, region = ground(9)[0], np.zeros((192, 192), np.uint8)
    image[128:], region[:160] = noise((64, 192)), 255
    save("a.png", image)
    save("region.png", region)
    run("segment", "model.hmf", "a.png", "-o", "out", "--region", "region.png")
    assert float(summary()[0]["unfamiliar_fraction"]) == pytest.approx(32 / 160)


def test_a_model_of_format_1_doubts_nothing():
    old = Path(__file__).parent.parent / "formats/version1/gaussian.hmf"
    save("odd.png", noise())
    assert load(old).segment("odd.png").unfamiliar is None
    assert run_json("segment", old, "odd.png", "-o", "out")["images"][0]["unfamiliar"] is False
    assert {row["unfamiliar_fraction"] for row in summary()} == {""}
