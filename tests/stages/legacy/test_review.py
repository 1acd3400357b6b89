"""The review of the trees' posterior, against plain NumPy and SciPy."""

import numpy as np
import pytest
from scipy import ndimage, special

from hmfseg.stages.legacy.review import Review
from tests.stages.emissions.test_network import random_network, slow_logits

CLASSES = 3


def evidence(shape):
    random = np.random.default_rng(0)
    logits = ndimage.gaussian_filter(random.normal(0, 20, (CLASSES, *shape)), (0, 2, 2))
    posterior = random.dirichlet(np.ones(CLASSES), shape).transpose(2, 0, 1)
    return logits.astype("f"), posterior.astype("f")


def slow_shares(probabilities, factor, around):
    cells = probabilities
    for _ in range(factor.bit_length() - 1):
        cells = np.pad(cells, [(0, 0), *((0, n % 2) for n in cells.shape[1:])], "edge")
        cells = sum(cells[:, r::2, c::2] for r in (0, 1) for c in (0, 1)) / 4
    cells = np.sqrt(ndimage.uniform_filter(cells, (1, around, around), mode="nearest"))
    places = (np.indices(probabilities.shape[1:]) + 0.5) / factor - 0.5
    return [ndimage.map_coordinates(each, places, order=1, mode="nearest") for each in cells]


@pytest.mark.parametrize("block", [2, 4, 16])
@pytest.mark.parametrize("shape", [(1, 1), (37, 70), (64, 32), (9, 58)])
def test_the_kernel_matches_the_oracle(block, shape):
    network, (logits, posterior) = random_network(4 * CLASSES, 16, CLASSES), evidence(shape)
    own = np.maximum(special.softmax(logits, axis=0), 1e-6)
    near, far = slow_shares(own, 16 // block, 1), slow_shares(own, 64 // block, 3)
    inputs = np.reshape([near, far, np.log(own), np.log(own * posterior) / 2], (4 * CLASSES, -1))
    expected = slow_logits(network, inputs.T).T + inputs[-CLASSES:]
    found = Review(network).logits(logits, posterior, block)
    np.testing.assert_allclose(found.reshape(CLASSES, -1), expected, atol=5e-3)
