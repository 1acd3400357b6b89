"""The model from strokes: each of its rules, its score, and its threads."""

import threading
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg import train
from hmfseg.pixels import Pixels
from hmfseg.reports.model import model_report
from hmfseg.settings import SegmentSettings, TrainSettings
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.threads import one_blas_thread
from hmfseg.training.crops import CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.patches import Patch, sample_values
from hmfseg.training.strokes import rules
from hmfseg.training.strokes.config import FOLDS, PREVIEW
from hmfseg.training.strokes.fitting import fit
from hmfseg.training.strokes.plan import Plan
from hmfseg.training.strokes.shares import estimate_counts, local_shares
from hmfseg.training.strokes.train import fit_strokes
from hmfseg.training.strokes.validation import deal_strokes, scores_of
from hmfseg.windows import Tile
from tests.training.test_hard_labels import iou, paint, regions, strokes

SETTINGS = TrainSettings()


def sampler(images, labels, classes):
    pairs = enumerate(zip(images, labels, strict=True))
    patches = [Patch(Pixels(np.atleast_3d(i)), m, Tile.whole(m.shape), n) for n, (i, m) in pairs]
    return CropSampler(patches, classes, ColourSpace.fit(sample_values(patches)))


def blank(shape=(112, 112)):
    return np.full(shape, 255, np.uint8)


def preview(crops, start=None, seed=0, **changes):
    with one_blas_thread():
        return fit(
            replace(Plan.of(PREVIEW, crops, SETTINGS), **changes), crops, FitJob(seed), start
        )


def labels_of(fitted, image):
    pixels = Pixels(np.atleast_3d(image))
    return (
        fitted.segmenter().segment(pixels, Tile.whole(pixels.shape), SegmentSettings())[0].indices
    )


@pytest.mark.parametrize(("spacing", "reach"), [(512, 16), (128, 128)])
def test_the_networks_see_only_as_far_as_the_labels_teach(spacing, reach):
    labels = blank((512, 512))
    labels[5::spacing, 5::spacing], labels[9::spacing, 9::spacing] = 0, 1
    plan = Plan.of(PREVIEW, sampler([labels], [labels], 2), SETTINGS)
    assert plan.reach == reach
    assert (plan.certainty < 0.5) == (plan.jitter < 1) == (reach == 16)
    assert rules.reach(np.full(4, 100), side=40) == 32


@pytest.mark.parametrize(
    ("files", "turns", "position"), [(2, "any", 0), (4, "mirror", 0), (8, "mirror", 1)]
)
def test_images_that_share_a_framing_stay_upright_and_many_give_position(files, turns, position):
    labels = blank()
    labels[10, 20:90], labels[100, 20:90] = 0, 1
    plan = Plan.of(PREVIEW, sampler([labels] * files, [labels] * files, 2), SETTINGS)
    assert (plan.notes()["turns"], plan.framing is not None) == (turns, position)


def test_em_finds_the_shares_of_classes_that_overlap():
    random = np.random.default_rng(0)
    values = random.normal(2.0 * (random.random(3600) < 0.15))
    counts = estimate_counts((-((values - [[0], [2]]) ** 2) / 2).astype("f"))
    assert_allclose(counts / counts.sum(), [0.85, 0.15], atol=0.025)
    # Two classes of one total: the first fills a single crop, and the second is thin in all.
    thick, thin, _ = local_shares(np.array([[80.0, 10, 10]] + [[0, 10, 90]] * 7))
    assert thick > 5 * thin


def test_images_are_similar_as_far_as_their_shares_are():
    assert rules.similarity(np.array([[90.0, 10], [9, 1]])) == pytest.approx(1)
    assert rules.similarity(np.array([[1e6, 1], [1, 1e6]])) == pytest.approx(0, abs=1e-3)


def test_roads_one_pixel_wide_survive_where_the_bands_tell_them_apart():
    random = np.random.default_rng(0)
    truth = regions(random, sigma=12)
    truth[20::35], truth[:, 50] = 2, 2
    image = paint(random, truth, random.integers(60, 200, (3, 8)), 5)
    labels = np.where(random.random(truth.shape) < 0.002 + 0.02 * (truth == 2), truth, blank())
    found = labels_of(preview(sampler([image], [labels], 3)), image)
    assert iou(found == 2, truth == 2) > 0.9


def test_the_pixels_read_the_fewest_filters_that_do_and_count_for_more_if_those_are_fine():
    assert rules.pixel_stage([0.4, 0.3, 0.205, 0.2], 0.3, 1) == (2, rules.PIXEL_WEIGHTS[0])
    assert rules.pixel_stage([0.01, 0.01, 0.005], 0.01, 1) == (0, rules.PIXEL_WEIGHTS[1])


@pytest.mark.parametrize("seed", range(3))
def test_a_single_stroke_of_each_class_is_labelled_as_it_was_painted(seed):
    """The third class is a dab on a small spot, in the grey of the second."""
    random, (rows, columns) = np.random.default_rng(seed), np.indices((128, 128))
    truth = (columns > 64).astype(np.uint8)
    truth[np.hypot(rows % 32 - 16, columns - 30) < 2] = 2
    labels = blank(truth.shape)
    labels[60:63, 5:50], labels[30:33, 75:120], labels[48, 29:32] = 0, 1, 2
    image = paint(random, truth, (110, 140, 140), 14)
    crops = sampler([image], [labels], 3)
    assert rules.few_strokes(crops).all()
    found = labels_of(preview(crops, seed=seed), image)
    assert min(np.mean(found[labels == k] == k) for k in range(3)) >= 0.8
    assert np.mean(found == truth) > 0.8


def test_only_classes_with_few_strokes_must_be_right():
    labels = blank((200, 200))
    labels[10::40, 10:30], labels[100, 100:180:3] = 0, 1
    assert rules.few_strokes(sampler([labels], [labels], 2)).tolist() == [False, True]


def test_a_brief_fit_goes_on_from_the_earlier_weights():
    random = np.random.default_rng(0)
    truth = regions(random)
    crops = sampler([paint(random, truth)], [strokes(truth)], 2)
    first = preview(crops)
    before = first.members[0].trainer.state[0].copy()
    warm, cold = (preview(crops, start, 1, samples=512).members[0] for start in (first, None))
    assert np.corrcoef(before, warm.trainer.state[0])[0, 1] > 0.95
    assert np.corrcoef(before, cold.trainer.state[0])[0, 1] < 0.2
    assert_array_equal(before, first.members[0].trainer.state[0])


def test_whole_strokes_are_dealt_evenly_and_a_lone_one_is_never_held_out():
    first, second = blank(), blank()
    first[: 4 * FOLDS : 4, 10:30] = second[: 4 * FOLDS : 4, 10:30] = 0
    first[np.arange(60, 90), np.arange(60, 90)] = 1
    folds = deal_strokes(sampler([first, second], [first, second], 2).patches, 2)
    rows = np.vstack([each[: 4 * FOLDS : 4, 10:30] for each in folds])
    assert np.all(rows == rows[:, :1])
    assert np.bincount(rows[:, 0]).tolist() == [2] * FOLDS
    assert np.all(folds[0][first != 0] == FOLDS)


def test_long_strokes_of_one_class_do_not_make_another_look_poorly_learned():
    scores = scores_of([np.array([[9500.0, 500, 0], [0, 20, 0]])])
    assert scores.accuracy == pytest.approx(9520 / 10020)
    assert_allclose(scores.iou, [0.95, 1 / 1.05])
    assert scores_of([np.zeros((2, 3))]) is None


def test_the_score_is_of_unseen_strokes_and_is_named_so():
    """Classes 1 and 2 look the same, so only a model that saw their strokes tells them apart."""
    random, labels = np.random.default_rng(0), blank((128, 128))
    labels[4::10, 10:30], labels[60, 40:50] = 0, 3
    labels[4::10, 80:100] = random.permutation(13)[:, None] % 2 + 1
    truth = (np.indices(labels.shape)[1] > 64).astype(int)
    truth[55:66, 35:55] = 2
    description = train(paint(random, truth, (60, 140, 220)), labels, unlabelled=255).describe()
    clear, *alike, lone = description["training"]["held_out"]["iou"].values()
    assert (clear > 0.9, max(alike) < 0.6, lone) == (True, True, None)
    report = model_report(description | {"model": "m.hmf"})
    assert "Cross-validated agreement with the strokes" in report
    assert "Too few labels to test: class 3" in report


def test_the_model_is_the_same_for_any_jobs_and_progress_stays_in_the_calling_thread():
    random, threads = np.random.default_rng(0), set()
    truth = regions(random)
    crops = sampler([image := paint(random, truth, noise=60)], [strokes(truth)], 2)
    job = FitJob(0, 3, lambda *_: threads.add(threading.get_ident()))
    with one_blas_thread():
        one, many = (fit_strokes(crops, SETTINGS, each) for each in (FitJob(), job))
    assert_array_equal(labels_of(one, image), labels_of(many, image))
    assert_array_equal(one.refiner.perceptron.weights[0], many.refiner.perceptron.weights[0])
    assert one.scores.mean_iou == many.scores.mean_iou
    assert threads == {threading.get_ident()}


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_progress_callback_that_raises_ends_all_tasks(jobs):
    def endless(job):
        while True:
            job.report(0)

    def cancel(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        FitJob(0, jobs, cancel).run_all([endless] * 3)
