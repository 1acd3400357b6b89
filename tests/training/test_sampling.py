"""What training draws from its patches: views, blocks and folds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg.features.interpolation import pick_features
from hmfseg.features.planes import ColourSpace
from hmfseg.pixels import Pixels
from hmfseg.training.network.fitting import _pick_blocks
from hmfseg.training.network.folds import make_folds
from hmfseg.training.network.recipe import Recipe
from hmfseg.training.network.variations import Variations, exposures
from hmfseg.training.network.views import Views
from hmfseg.training.patches import Patch
from hmfseg.windows import Tile
from tests.features.test_pyramid import random_planes

COLOURS = ColourSpace(np.zeros(1, "f"), np.ones((1, 1), "f"))


def patch(labels, file=0, plane=0):
    """Its pixels are its labels."""
    labels = labels.astype(np.uint8)
    return Patch(Pixels(labels[..., None].copy()), labels, Tile.whole(labels.shape), file, plane)


def squares(classes, seed=0):
    return np.random.default_rng(seed).choice(classes, (5, 8)).repeat(24, 0).repeat(24, 1)


@pytest.mark.parametrize("turns", ["any", "mirror", "none"])
def test_labels_follow_the_pixels_through_turns_and_zooms(turns):
    views = Views([patch(squares([0, 1, 2]))], 3, COLOURS)
    for seed in range(20):
        view, labels, _ = views.draw(
            Recipe(4, 16, False, turns, 0.0), 100, np.random.default_rng(seed)
        )
        assert view.planes.shape == labels.shape == (len(view.rows), len(view.columns))
        values = view.planes.values[0, : labels.shape[0], : labels.shape[1]]
        assert np.mean(np.round(values) == labels) > 0.96


def test_blocks_are_picked_by_weight_with_their_weighted_shares():
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 255]), (10, 13), p=[0.6, 0.1, 0.3])
    labels[:4, :4] = 255
    weights = np.zeros(256, "f")
    weights[:2] = 1, 5
    whole = np.pad(labels, [(0, 2), (0, 3)], constant_values=255).reshape(3, 4, 4, 4)
    mass = np.stack([(whole == k).sum(axis=(1, 3)).ravel() * weights[k] for k in (0, 1)], axis=1)
    picked = np.zeros(12)
    for offset in np.arange(0.005, 1, 0.01):
        picks, shares = _pick_blocks(labels, weights, 2, 4, 6, offset)
        assert_allclose(shares, mass[picks] / mass[picks].sum(axis=1, keepdims=True), rtol=1e-5)
        picked += np.bincount(picks, minlength=12) / 100
    assert_allclose(picked, 6 * mass.sum(axis=1) / mass.sum(), atol=0.011)


@pytest.mark.parametrize(
    "shown", [[[0, 1, 2]], [[0, 1, 2]] * 4, [[0, 1], [0, 1], [0, 1, 2]], [[0], [1], [2]]]
)
def test_folds_hold_out_every_class_and_never_train_on_it(shown):
    patches = [patch(squares(classes, source), source) for source, classes in enumerate(shown)]
    folds = make_folds(patches, 3, COLOURS, 10**7, np.random.default_rng(0))
    assert len(folds) > 1
    for fold in folds:
        assert fold.training.shares.all()
        assert set(np.concatenate([piece.truth for piece in fold.held_out])) == {0, 1, 2}
        for piece in fold.held_out:
            assert_array_equal(piece.patch.pixels.values[piece.rows, piece.columns, 0], piece.truth)
            for seen in fold.training.patches:
                if seen.file == piece.patch.file:
                    assert (seen.labels[piece.rows, piece.columns] == 255).all()


@pytest.mark.parametrize(
    ("files", "expected"),
    [([0] * 6, [[0, 1, 2], [3, 4, 5]]), ([0, 0, 1, 1, 2, 2], [[0, 1], [2, 3], [4, 5]])],
)
def test_folds_hold_out_whole_stacks_or_a_slab_of_a_lone_one(files, expected):
    patches = [patch(squares([0, 1, 2], plane), file, plane) for plane, file in enumerate(files)]
    folds = make_folds(patches, 3, COLOURS, 10**7, np.random.default_rng(0))
    held = [sorted({window.patch.plane for window in fold.held_out}) for fold in folds]
    assert sorted(held) == expected
    for fold, planes in zip(folds, held, strict=True):
        assert {seen.plane for seen in fold.training.patches} == set(range(6)) - set(planes)


def test_varying_features_equals_varying_the_image():
    _, colours, planes = random_planes((32, 32), 3)
    recipe, one = Recipe(4, 16, False, "any", 1.0), np.array([3])
    variations = Variations.of(recipe, colours, np.random.default_rng(0))
    gains, shifts = exposures(colours, 1.0, len(variations.factors), np.random.default_rng(0))
    plain = pick_features(recipe.features(colours).levels(planes), one, one)
    found = variations.apply(plain, np.array([0]), np.random.default_rng(1))[0]
    variant = np.random.default_rng(1).integers(len(gains))
    planes.values[:] = (
        planes.values * gains[variant, :, None, None] + shifts[variant, :, None, None]
    )
    change = found - pick_features(recipe.features(colours).levels(planes), one, one)[0]
    focus = np.array(
        [(role.kind == "log energy") * 0.5**role.level for role in recipe.roles(colours)]
    )
    assert_allclose(change, focus * change[focus.argmax()], atol=0.03)


def test_coarse_levels_are_hidden_from_half_of_the_samples():
    recipe = Recipe(4, 16, False, "any", 0.0)
    fine, width = len(recipe.roles(COLOURS, 2)), len(recipe.roles(COLOURS))
    variations = Variations.of(recipe, COLOURS, np.random.default_rng(0))
    variations = variations.standardised(np.ones(width, "f"), np.full(width, 2, "f"))
    inputs = variations.apply(
        np.full((1, width), 4, "f"), np.zeros(400, int), np.random.default_rng(0)
    )
    assert (inputs[:, :fine] == 6).all()
    assert np.unique(inputs[:, fine:], axis=0).tolist() == [
        [0] * (width - fine),
        [6] * (width - fine),
    ]
    assert 0.4 < np.mean(inputs[:, -1] == 0) < 0.6
