"""What training draws from its patches: crops, blocks, variations and held-out labels."""

from itertools import chain

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg.nn.trainer import Trainer, Variants
from hmfseg.pixels import Pixels
from hmfseg.stages.features.interpolation import pick_features
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.stages.features.relative import RelativeFeatures
from hmfseg.training import warps
from hmfseg.training.crops import GAP, Augmentation, CropSampler
from hmfseg.training.held_out import hold_out
from hmfseg.training.patches import Patch, class_counts
from hmfseg.training.picking import pick_anywhere, pick_labelled
from hmfseg.training.variations import exposure_variants, for_learner
from hmfseg.windows import Tile
from tests.stages.features.test_pyramid import random_planes

COLOURS = ColourSpace(np.zeros(1, "f"), np.ones((1, 1), "f"))


def patch(labels, file=0, plane=0):
    """Its pixels are its labels."""
    labels = labels.astype(np.uint8)
    return Patch(Pixels(labels[..., None].copy()), labels, Tile.whole(labels.shape), file, plane)


def squares(classes, seed=0):
    return np.random.default_rng(seed).choice(classes, (5, 8)).repeat(24, 0).repeat(24, 1)


@pytest.mark.parametrize(
    "shares",
    [{}, {"mirrored": 1}, {"mirrored": 1, "turned": 1, "tilted": 1, "pasted": 1}, {"alone": 1}],
)
def test_labels_follow_the_pixels_however_a_crop_is_drawn(shares):
    source = patch(squares([0, 1, 2]))
    sampler = CropSampler([source], 3, COLOURS)
    for seed in range(20):
        planes, labels, origin = sampler.draw(
            Augmentation(100, **shares), np.random.default_rng(seed)
        )
        assert planes.shape == labels.shape
        values = planes.values[0, : labels.shape[0], : labels.shape[1]]
        assert np.mean(np.round(values) == labels) > 0.96
        assert_array_equal(origin.labels(source), labels)
        assert "alone" not in shares or np.bincount(labels.ravel()).max() > 0.85 * labels.size
        if not origin.transposed:
            down, across = origin.places(source, *np.indices(labels.shape))
            assert_array_equal(
                source.labels[(down * 120).astype(int), (across * 192).astype(int)], labels
            )


def test_a_tilt_is_a_rotation_about_the_centre():
    angle = np.random.default_rng(3).uniform(-0.4, 0.4)
    move = warps.tilt((40, 60), np.random.default_rng(3))
    rows, columns = np.mgrid[10:30, 15:45]
    turned = (rows + 0.5 - 20 + 1j * (columns + 0.5 - 30)) * np.exp(1j * angle) + 20 + 30j
    assert (
        np.mean(move[10:30, 15:45] == turned.real.astype(int) * 60 + turned.imag.astype(int)) > 0.99
    )
    assert move.max() < 40 * 60


def test_pixels_with_no_data_teach_nothing():
    labels = np.full((30, 40), 255, np.uint8)
    labels[20, 5], valid = 0, np.indices((30, 40))[0] >= 15
    source = Patch(Pixels(labels[..., None], valid), labels, Tile.whole((30, 40)), 0)
    ((_, found, _),) = CropSampler([source], 1, COLOURS).survey(1000, np.random.default_rng(0))
    assert_array_equal(found == GAP, ~valid)
    assert pick_anywhere(found, 200, np.random.default_rng(0))[0].min() == 15


def test_blocks_are_picked_by_weight_with_their_weighted_shares():
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 255]), (10, 13), p=[0.6, 0.1, 0.3])
    labels[:4, :4] = 255
    weights = np.zeros(256, "f")
    weights[:2] = 1, 5
    whole = np.pad(labels, [(0, 2), (0, 3)], constant_values=255).reshape(3, 4, 4, 4)
    mass = np.stack([(whole == k).sum(axis=(1, 3)).ravel() * weights[k] for k in (0, 1)], axis=1)
    picked = np.zeros(12)
    for offset in np.arange(0.005, 1, 0.01):
        picks, shares = pick_labelled(labels, weights, 2, 4, 6, offset)
        assert_allclose(shares, mass[picks] / mass[picks].sum(axis=1, keepdims=True), rtol=1e-5)
        picked += np.bincount(picks, minlength=12) / 100
    assert_allclose(picked, 6 * mass.sum(axis=1) / mass.sum(), atol=0.011)


@pytest.mark.parametrize(
    "shown", [[[0, 1, 2]], [[0, 1, 2]] * 4, [[0, 1], [0, 1], [0, 1, 2]], [[0], [1], [2]]]
)
def test_every_class_is_trained_on_and_no_label_is_on_both_sides(shown):
    patches = [patch(squares(classes, source), source) for source, classes in enumerate(shown)]
    training, testing = hold_out(patches, 3, np.random.default_rng(0))
    counts = [class_counts(part, 3).sum(axis=0) for part in (training, testing, patches)]
    assert counts[0].all()
    assert counts[1].all()
    assert_array_equal(counts[0] + counts[1], counts[2])


@pytest.mark.parametrize(
    ("files", "expected"),
    [([0] * 6, [[0, 1, 2], [3, 4, 5]]), ([0, 0, 1, 1, 2, 2], [[0, 1], [2, 3], [4, 5]])],
)
def test_whole_stacks_are_held_out_or_a_slab_of_a_lone_one(files, expected):
    patches = [patch(squares([0, 1, 2], plane), file, plane) for plane, file in enumerate(files)]
    training, testing = hold_out(patches, 3, np.random.default_rng(0))
    assert [each.plane for each in testing] in expected
    assert sorted(each.plane for each in training + testing) == list(range(6))


def test_varying_features_equals_varying_the_image():
    _, colours, planes = random_planes((32, 32), 3)
    features, one = RelativeFeatures.of(colours, 4), np.array([3])
    roles = list(chain(*features.roles()[:2]))
    factors, terms = exposure_variants(roles, colours, np.random.default_rng(0))
    gains, shifts = factors[2, :3], terms[2, :3]  # the first features are the planes' means
    assert np.abs(gains - 1).max() > 0.05
    found = pick_features(features.levels(planes)[:2], one, one)[0] * factors[2] + terms[2]
    planes.values[:] = planes.values * gains[:, None, None] + shifts[:, None, None]
    change = found - pick_features(features.levels(planes)[:2], one, one)[0]
    focus = np.array([(role.kind == "log energy") * 0.5**role.level for role in roles])
    own_gain = np.array([role.kind != "ratio" or role.plane == 0 for role in roles])
    assert_allclose(change[own_gain], (focus * change[focus.argmax()])[own_gain], atol=0.05)


def test_coarse_inputs_are_hidden_from_half_of_the_samples():
    random = np.random.default_rng(0)
    trainer = Trainer(np.float32([[0.5] * 6, [1.5] * 6]), (16, 2), random)
    plain = Variants(np.ones((1024, 6), "f"), np.zeros((1024, 6), "f"))
    inputs = for_learner(plain, trainer, 0, [4], random).apply(np.full((400, 6), 4, "f"), random)
    assert np.unique(inputs, axis=0).tolist() == [[6, 6, 6, 6, 0, 0], [6] * 6]
    assert 0.4 < np.mean(inputs[:, -1] == 0) < 0.6
