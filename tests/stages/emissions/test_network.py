from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg.nn.perceptron import Perceptron, add_product
from hmfseg.nn.quantised import PackedLayers
from hmfseg.stages.emissions.position import position_features
from hmfseg.stages.emissions.pyramid_forward import PyramidForward
from hmfseg.stages.features.interpolation import pick_features
from hmfseg.stages.features.pyramid import pyramid
from hmfseg.stages.legacy.network import PyramidNetwork
from tests.stages.features.test_pyramid import random_planes


def slow_logits(network, inputs):
    values = inputs.astype(float)
    for weights, bias in zip(network.weights, network.biases, strict=True):
        logits = values @ weights + bias
        values = np.maximum(logits, 0)
    return logits


def random_network(*sizes, seed=0):
    random = np.random.default_rng(seed)
    weights = (random.normal(0, pair[0] ** -0.5, pair).astype("f") for pair in pairwise(sizes))
    return Perceptron(
        tuple(weights), tuple(random.normal(0, 0.3, n).astype("f") for n in sizes[1:])
    )


@pytest.mark.parametrize("shape", [(1, 1, 16), (13, 7, 32), (8, 40, 48), (21, 33, 112), (3, 5, 80)])
@pytest.mark.parametrize("order", "CF")
def test_the_product_of_matrices_matches_numpy(shape, order):
    (rows, depth, columns), random = shape, np.random.default_rng(0)
    left, right, out = (
        random.normal(size=size).astype("f")
        for size in ((rows, depth), (depth, columns), (rows + 1, columns))
    )
    expected = np.vstack([np.maximum(out[:-1] + left.astype(float) @ right, -1), out[-1]])
    add_product(out[:-1], np.array(left, order=order), right, -1.0)
    assert_allclose(out, expected, atol=1e-4)


@pytest.mark.parametrize("samples", [1, 64, 150])
def test_logits_match_the_slow_sums(samples):
    network, inputs = (
        random_network(5, 48, 16, 19),
        np.random.default_rng(1).normal(size=(samples, 5)),
    )
    assert_allclose(network.logits(inputs.astype("f")).T, slow_logits(network, inputs), atol=1e-4)


@pytest.mark.parametrize("position", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (9, 300), (150, 133)])
def test_whole_levels_give_the_logits_of_single_blocks(shape, position):
    levels = pyramid(random_planes(shape, 3)[2], 4)
    down, across = (np.linspace(0, 1, size) for size in levels[0].shape)
    rows, columns = np.indices(levels[0].shape).reshape(2, -1)
    inputs = pick_features(levels, rows, columns)
    if position:
        inputs = np.hstack([position_features(down[rows], across[columns]), inputs])
    perceptron = random_network(inputs.shape[1], 32, 16, 3)
    found = PyramidNetwork(perceptron, position).logits(levels, (down, across))
    assert_allclose(found[:, rows, columns].T, slow_logits(perceptron, inputs), atol=1e-4)


@pytest.mark.parametrize(("exact", "error"), [(True, 1e-5), (False, 2e-3)])
@pytest.mark.parametrize("sizes", [(1, 16, 1), (5, 48, 16, 19), (97, 32, 2)])
def test_strips_match_the_slow_sums_at_any_scale_and_in_any_company(sizes, exact, error):
    network, random = random_network(*sizes), np.random.default_rng(1)
    scales = np.append(0, 10.0 ** random.integers(-3, 6, 74))
    inputs = (random.normal(size=(sizes[0], 75)) * scales).astype("f")
    layers = PackedLayers.of(network.weights, network.biases, exact)
    found, expected = layers.outputs(inputs, sizes[-1]), slow_logits(network, inputs.T).T
    assert_allclose(found / (1 + scales), expected / (1 + scales), atol=error)
    assert_array_equal(layers.outputs(inputs[:, 7:20], sizes[-1]), found[:, 7:20])


def test_the_largest_possible_sum_does_not_overflow():
    weights, biases = np.ones((3000, 1), "f"), np.zeros(1, "f")
    found = PackedLayers.of([weights], [biases], False).outputs(np.array([[5, -5]] * 3000, "f"), 1)
    assert_allclose(found, [[15000, -15000]], rtol=0.01)


@pytest.mark.parametrize("depth", [2, 5])
@pytest.mark.parametrize("shape", [(3, 70), (64, 128), (133, 150)])
def test_a_forward_pass_in_integers_adds_the_logits_of_the_levels_that_it_reads(shape, depth):
    levels = pyramid(random_planes(shape, 3)[2], 5)
    inputs = pick_features(levels[:depth], *np.indices(levels[0].shape).reshape(2, -1))
    perceptron, found = (
        random_network(inputs.shape[1], 32, 16, 5),
        np.ones((5, *levels[0].shape), "f"),
    )
    widths = [len(level.features) for level in levels]
    PyramidForward.of(perceptron, widths, exact=False).add_logits(levels, found)
    assert_allclose(found.reshape(5, -1).T, 1 + slow_logits(perceptron, inputs), atol=5e-3)
