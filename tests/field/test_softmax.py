import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from hmfseg.errors import ProbabilityError
from hmfseg.field.softmax import softmax


@pytest.mark.parametrize("shape", [(1, 1), (3, 16), (7, 5, 9)])
def test_it_matches_scipy(shape):
    logs = np.random.default_rng(0).normal(-100, 12, shape).astype("f")
    logs[1:2].flat[:1] = -np.inf
    expected = np.maximum(special.softmax(0.7 * logs.astype(float), axis=0), 1e-9)
    assert_allclose(softmax(logs, 0.7, 1e-9), expected, rtol=1e-5)


@pytest.mark.parametrize("node", [(np.nan, 0), (0, np.nan), (np.inf, 0), (-np.inf, -np.inf)])
def test_a_node_with_no_probabilities_is_refused(node):
    logs = np.zeros((2, 21), "f")
    logs[:, 19] = node
    with pytest.raises(ProbabilityError):
        softmax(logs)
