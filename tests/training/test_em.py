import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg.errors import UsageError
from hmfseg.field import structures
from hmfseg.field.tied import Transitions
from hmfseg.metrics import confusion
from hmfseg.settings import TrainSettings
from hmfseg.stages.emissions.gaussian import moments
from hmfseg.threads import no_progress
from hmfseg.training.gaussian import em, fitting
from tests.model.scenes import accuracy, fit, fit_with_objective, scene, score, segment

ON_TREES = [
    {},
    {"trees": 3, "mixtures": 3},
    {"training": "viterbi"},
    {"structure": "quadtree-down"},
    {"structure": "quadtree-up"},
    {"structure": "quadtree-up", "transitions": "table"},
    {"structure": "quadtree-up", "training": "viterbi"},
]
ON_MESHES = [
    {"structure": structure, "transitions": transitions}
    for structure in ("mesh", "mesh8")
    for transitions in ("mixture", "table")
]


def scribbled(mask):
    strokes = np.full_like(mask, 255)
    strokes[12::32] = mask[12::32]
    return strokes


@pytest.mark.parametrize("labels", [np.copy, scribbled, lambda mask: None])
@pytest.mark.parametrize("options", ON_TREES, ids=str)
def test_no_step_lowers_the_objective(options, labels, monkeypatch):
    monkeypatch.setattr(em, "TOLERANCE", -np.inf)
    pairs = [scene(seed, (70, 90), noise=120) for seed in range(3)]
    pairs[0][0][5:30, 20:45] = np.nan
    pairs = [(image, labels(mask)) for image, mask in pairs]
    _, objective = fit_with_objective(pairs, states=3 if pairs[0][1] is None else 5, **options)
    assert len(objective) == fitting.STEPS
    assert np.diff(objective).min() > -1e-6
    assert objective[-1] > objective[0]


def test_baum_welch_recovers_a_sampled_model(monkeypatch):
    monkeypatch.setattr(em, "TOLERANCE", 1e-6)
    rng = np.random.default_rng(0)
    vertical = [[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]]
    horizontal = [[0.5, 0.1, 0.4], [0.3, 0.6, 0.1], [0.05, 0.15, 0.8]]
    truth = Transitions(np.full(3, 1 / 3), np.array([[vertical, horizontal]]), np.full((1, 2), 0.5))
    means, spreads = np.array([[0, 0], [2.5, 0], [0, 2.5]]), np.array([1, 0.7, 1.2])
    layout = structures.dependency_tree(rng.random((200, 200)) < 0.5)
    states = truth.field(layout).sample(seed=rng)
    points = means[states] + spreads[states, None] * rng.normal(size=(len(states), 2))

    level = em.LevelPoints(np.arange(len(points)), points, np.ones(len(points), np.float32))
    batch = em.JoinedSamples([layout], [level], np.zeros((len(points), 3), bool))
    guess = np.where(points[:, 0] > 0.5, 1, np.where(points[:, 1] > 0, 2, 0))
    flat = Transitions(*map(np.ones_like, truth.arrays))
    start = em.Run.start(flat, moments(points, np.eye(3)[guess][:, None])[None], np.arange(3))
    found = em.best_of([start], [batch], False, 100, 1, no_progress).parameters
    assert_allclose(found.transitions.matrices, truth.matrices, atol=0.025)
    assert_allclose(found.emissions[0].means[0], means, atol=0.04)
    covariances = spreads[:, None, None] ** 2 * np.eye(2)
    assert_allclose(found.emissions[0].covariances[0], covariances, atol=0.06)


@pytest.mark.parametrize("options", ON_TREES + ON_MESHES, ids=str)
def test_every_structure_learns_from_masks_scribbles_and_nothing(options):
    pairs, test = [scene(seed, (128, 192)) for seed in range(2)], scene(9)
    assert accuracy(fit(pairs, states=4, **options), test) > 0.97
    assert accuracy(fit([(i, scribbled(m)) for i, m in pairs], states=4, **options), test) > 0.97
    found = segment(fit([(image, None) for image, _ in pairs], **options), test[0]).indices
    assert confusion(test[1], found, 3).max(axis=0).sum() / found.size > 0.97


@pytest.mark.parametrize("structure", ["dependency-tree", "quadtree-down", "mesh", "mesh8"])
def test_context_helps(structure):
    pairs = [scene(seed, (192, 192), noise=200, cell=64) for seed in range(5)]
    model = fit(pairs[1:], states=3, mixtures=1, structure=structure)
    assert accuracy(model, pairs[0]) > accuracy(model, pairs[0], rule="closest") + 0.1


def test_threads_change_nothing():
    pairs = [scene(seed, (100, 100)) for seed in range(4)]
    one, two = (fit_with_objective(pairs, block=2, states=3, jobs=jobs) for jobs in (1, 2))
    assert one[1] == two[1]
    assert_array_equal(one[0].prior.transitions.matrices, two[0].prior.transitions.matrices)


def saturated(image, mask):
    return np.where(mask[..., None] == 2, 255, np.where(mask[..., None] == 0, 0, image))


def with_outliers(image, mask):
    image[3, 3], image[50, 70] = 3e38, -3e38
    return image


def one_telling_band(image, mask):
    noise = np.random.default_rng(mask[0, ::32]).normal(0, 500, (*mask.shape, 60))
    return np.dstack([noise, image[..., 0]])


@pytest.mark.parametrize(
    "change",
    [
        saturated,
        with_outliers,
        one_telling_band,
        lambda image, mask: np.dstack([mask * 50] * 3),  # no noise at all
        lambda image, mask: image[..., [0, 0, 1, 1]],
        lambda image, mask: np.dstack([image, np.full(mask.shape, 7)]),
        lambda image, mask: image * 1e-6,
        lambda image, mask: image * [1e-7, 0, 0] + [0, 1e6, 0],
        lambda image, mask: image + 1000,
        lambda image, mask: image + 3000 * (mask[..., None] > 0),
    ],
)
def test_awkward_data_is_learned_as_well_as_any(change):
    pairs = [scene(seed, (128, 192)) for seed in range(4)]
    pairs = [(change(image, mask).astype(np.float32), mask) for image, mask in pairs]
    model, objective = fit_with_objective(pairs[1:])
    assert accuracy(model, pairs[0]) > 0.96
    assert np.isfinite([*objective, score(model, pairs[0][0])]).all()


@pytest.mark.parametrize("options", ON_TREES + ON_MESHES, ids=str)
def test_more_states_than_blocks(options):
    dark, bright = (np.full((1, 1, 1), value, np.float32) for value in (0, 1))
    pairs = [(dark, np.zeros((1, 1), np.uint8)), (bright, np.ones((1, 1), np.uint8))]
    model = fit(pairs, 2, **options)
    assert [accuracy(model, pair) for pair in pairs] == [1, 1]
    assert np.isfinite(score(fit([(dark, None)], 4, **options), bright))


def test_classes_that_never_touched_may_touch_later():
    pairs = [scene(seed, levels=[level]) for seed, level in enumerate([100, 130, 160])]
    model = fit([(image, mask + index) for index, (image, mask) in enumerate(pairs)])
    assert accuracy(model, scene(9)) > 0.97


@pytest.mark.parametrize("options", [{}, {"training": "viterbi"}, {"structure": "quadtree-up"}])
def test_a_1000_sigma_outlier_on_a_long_chain(options):
    image, mask = scene(0, (1, 20_000), levels=(0, 8), noise=1, channels=1, cell=500)
    image[0, 7777] = 1000
    model = fit([(image, mask)], 2, block=1, states=2, **options)
    assert accuracy(model, (image, mask)) > 0.99
    assert np.isfinite(segment(model, image, probabilities=True).probabilities).all()


def test_a_thin_class_is_learned_and_an_absent_one_never_found():
    image, mask = scene(0, levels=[100])
    image[11::24], mask[11::24] = 400, 2
    found = segment(fit([(image, mask)]), image, probabilities=True)
    assert (found.indices[11::24] == 2).all()
    assert not found.probabilities[..., 1].any()


def test_a_rare_class_survives_the_budget(monkeypatch):
    monkeypatch.setattr(fitting.GaussianPlan, "budget", lambda plan: 2000)
    pairs = [scene(seed, (64, 64), levels=(100, 130)) for seed in range(60)]
    pairs[41][0][:16, :16], pairs[41][1][:16, :16] = 300, 2
    assert set(fit(pairs, block=2, states=3).emission.owners) == {0, 1, 2}


def test_states_rise_to_the_classes_unless_given():
    assert fitting.GaussianPlan.of(TrainSettings(preset="paper"), 3, 50, True).states == 50
    with pytest.raises(UsageError, match="fewer than the 3 classes"):
        fit([scene(0)], states=2)


@pytest.mark.parametrize(
    ("options", "way_out"),
    [
        ({"structure": "quadtree-up", "transitions": "table"}, "mixture, or at most 16"),
        ({"structure": "mesh8", "transitions": "table"}, "mixture, or at most 32"),
        ({"structure": "quadtree-up", "training": "viterbi"}, "baum-welch, or at most 16"),
    ],
)
def test_a_table_too_large_is_refused_with_the_way_out(options, way_out):
    with pytest.raises(UsageError, match=way_out):
        TrainSettings(states=36, **options)
    with pytest.raises(UsageError, match=way_out):
        fit([scene(0)], 36, **options)
