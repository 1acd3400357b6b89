import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.filters import Filters, filter_roles
from hmfseg.stages.protocols import Evidence
from hmfseg.stages.refiners.pixel_classifier import PixelClassifier
from hmfseg.windows import Window
from tests.stages.emissions.test_network import random_network, slow_logits
from tests.stages.features.test_relative import maps_of, slow_stretch

MAPS, SETTINGS = maps_of((70, 90)), SegmentSettings(probabilities=True)
POSTERIOR = softmax(np.random.default_rng(0).normal(0, 4, (3, 18, 23)), axis=0).astype("f")
NETWORK = random_network(len(filter_roles(3)) + 3, 16, 3)


@pytest.mark.parametrize(
    "core", [Window(0, 0, 70, 90), Window(9, 21, 60, 83), Window(66, 80, 70, 81)]
)
@pytest.mark.parametrize("threshold", [0.0, 0.7, 1.0])
def test_unsure_pixels_get_the_product_and_sure_ones_keep_the_blocks(core, threshold):
    inputs = Filters.of(MAPS, POSTERIOR).at(*np.indices((70, 90)).reshape(2, -1))
    blocks = slow_stretch(POSTERIOR, 4, (70, 90)).transpose(1, 2, 0)
    product = softmax(slow_logits(NETWORK, inputs).reshape(70, 90, 3) + np.log(blocks), axis=2)
    expected = np.where(blocks.max(axis=2, keepdims=True) <= threshold, product, blocks)[
        core.slices
    ]
    found = PixelClassifier(NETWORK, threshold).refine(
        Evidence(MAPS, []), POSTERIOR, core, SETTINGS
    )
    assert_allclose(found.probabilities, expected, atol=5e-4)
    assert_allclose(found.confidence, expected.max(axis=2), atol=5e-4)
    chosen = np.take_along_axis(expected, found.indices[..., None], axis=2)[..., 0]
    assert_allclose(chosen, expected.max(axis=2), atol=5e-4)


def test_renumbering_moves_the_classes_in_the_inputs_and_the_outputs():
    refiner, order, core = PixelClassifier(NETWORK), np.array([2, 0, 1]), Window(0, 0, 70, 90)
    before = refiner.refine(Evidence(MAPS, []), POSTERIOR, core, SETTINGS)
    after = refiner.renumbered(order).refine(Evidence(MAPS, []), POSTERIOR[order], core, SETTINGS)
    assert_allclose(after.probabilities, before.probabilities[..., order], atol=1e-5)
