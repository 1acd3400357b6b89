import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates
from scipy.special import softmax

from hmfseg.nn.trainer import Trainer
from hmfseg.pixels import Pixels
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.moments import MomentFeatures
from hmfseg.stages.features.pyramid_features import PyramidFeatures
from hmfseg.stages.protocols import Evidence
from hmfseg.stages.refiners.bilinear import interpolate, interpolate_at
from hmfseg.stages.refiners.network import (
    PixelNetwork,
    Surroundings,
    input_count,
)
from hmfseg.windows import Tile, Window
from tests.stages.features.test_pyramid import random_planes, unpadded


def slow_interpolate(layers, block, rows, columns):
    places = [(rows + 0.5) / block - 0.5, (columns + 0.5) / block - 0.5]
    return np.array([map_coordinates(layer, places, order=1, mode="nearest") for layer in layers])


def random_posterior(classes, shape, seed=0):
    return softmax(2 * np.random.default_rng(seed).normal(size=(classes, *shape)), axis=0).astype(
        "f"
    )


@pytest.mark.parametrize("block", [2, 4, 16])
@pytest.mark.parametrize(
    "window", [Window(0, 0, 1, 1), Window(0, 0, 37, 50), Window(9, 17, 30, 41)]
)
def test_interpolation_is_bilinear_between_block_centres(block, window):
    posterior = random_posterior(4, (-(-37 // block), -(-50 // block)))
    rows, columns = np.mgrid[window.slices]
    expected = slow_interpolate(posterior, block, rows, columns)
    indices, confidence, everything = interpolate(posterior, block, window, keep=True)
    assert_allclose(everything, expected.transpose(1, 2, 0), atol=1e-5)
    assert_allclose(confidence, expected.max(axis=0), atol=1e-5)
    assert_array_equal(indices, expected.argmax(axis=0))
    found = interpolate_at(posterior, block, rows.ravel(), columns.ravel())
    assert_allclose(found, expected.reshape(4, -1), atol=1e-5)


def scene(shape, channels, classes):
    values, colours, _ = random_planes(shape, channels)
    maps = PyramidFeatures(colours, 4, 8).extract(Pixels(values), Tile.whole(shape))
    planes, finest = maps.planes, maps.levels[0]
    before, after = (random_posterior(classes, finest.shape, seed) for seed in (1, 2))
    return planes, finest, before, after, Evidence(maps, [np.log(before)])


@pytest.mark.parametrize(
    ("shape", "channels", "classes"), [((1, 1), 1, 2), ((14, 64), 3, 3), ((9, 70), 5, 9)]
)
def test_inputs_are_the_neighbourhood_and_the_interpolated_blocks(shape, channels, classes):
    planes, finest, before, after, evidence = scene(shape, channels, classes)
    rows, columns = np.indices(shape).reshape(2, -1)
    layers = [finest.means[0], finest.log_variance, *np.log(before + 1e-3), *np.log(after + 1e-3)]
    cells = slow_interpolate(layers, 4, rows, columns).T
    parts = []
    for plane, radius in zip(unpadded(planes), [3, 1, 1, 0, 0], strict=False):
        squares = np.lib.stride_tricks.sliding_window_view(
            np.pad(plane, radius, "edge"), (2 * radius + 1,) * 2
        )
        parts.append(squares.reshape(len(rows), -1))
    expected = np.hstack([parts[0] - cells[:, :1], *parts[1:], cells])
    assert_allclose(Surroundings.of(evidence, after).at(rows, columns), expected, atol=1e-4)


def test_features_without_planes_give_the_network_the_same_inputs():
    *_, posterior, evidence = scene((14, 64), 3, 3)
    maps, places = evidence.maps, np.indices((14, 64)).reshape(2, -1)
    other = evidence._replace(maps=MomentFeatures(3, 4).extract(maps.pixels, maps.tile))
    found = Surroundings.of(other, posterior, maps.features.colours).at(*places)
    assert_allclose(found, Surroundings.of(evidence, posterior).at(*places), atol=1e-3)


def test_only_unsure_pixels_are_decided_again():
    *_, posterior, evidence = scene((60, 70), 3, 3)
    surroundings = Surroundings.of(evidence, posterior)
    random = np.random.default_rng(0)
    sample = random.normal(size=(99, input_count(3, 3))).astype("f")
    stage = PixelNetwork(Trainer(sample, (8, 3), random).result(), 0.7)
    window = Window(2, 3, 60, 66)
    indices, confidence, probabilities = interpolate(posterior, 4, window, keep=True)
    fine = stage.probabilities(surroundings.at(*np.mgrid[window.slices].reshape(2, -1)))
    unsure = confidence < 0.7
    expected = np.where(unsure[..., None], fine.T.reshape(probabilities.shape), probabilities)
    indices, confidence, probabilities = stage.refine(
        evidence, posterior, window, SegmentSettings(probabilities=True)
    )
    assert 2048 < unsure.sum() < unsure.size
    assert_allclose(probabilities, expected, atol=1e-5)
    assert_allclose(confidence, expected.max(axis=2), atol=1e-5)
    assert_array_equal(indices, expected.argmax(axis=2))
