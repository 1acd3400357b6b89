import numpy as np
import pytest

import hmfseg
from hmfseg.errors import UsageError
from tests.cli.scenes import scene


@pytest.mark.parametrize("options", [{}, {"structure": "quadtree-down", "states": 3}])
def test_numpy_integers_and_none_mean_what_plain_options_do(options, tmp_path):
    image, mask = scene(0, (32, 48))
    plain = hmfseg.train(image, mask, block=8, jobs=1, **options)
    other = hmfseg.train(image, mask, block=np.int64(8), seed=None, jobs=np.uint8(1), **options)
    plain.save(tmp_path / "plain.hmf"), other.save(tmp_path / "other.hmf")
    assert (tmp_path / "plain.hmf").read_bytes() == (tmp_path / "other.hmf").read_bytes()
    found = plain.segment(image, rule=None, seed=None, tile=np.uint8(200))
    assert np.array_equal(found.probabilities, plain.segment(image).probabilities)
    assert plain.score(image, method=None, seed=None) == plain.score(image)


def test_small_numpy_integers_do_not_overflow_past_a_limit():
    with pytest.raises(UsageError, match="states= times mixtures="):
        hmfseg.train(*scene(0), states=np.uint8(128), mixtures=np.uint8(64))
