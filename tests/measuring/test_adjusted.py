"""Intervals from points that show no spread."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import binomtest

from hmfseg.measuring.adjusted import stratified_estimates


def test_points_that_all_agree_leave_the_error_that_they_could_have_missed():
    counts, mapped = np.array([[20, 0, 0], [0, 45, 5], [0, 3, 27]]), np.array([100.0, 900, 300])
    found = stratified_estimates(counts, mapped)
    unseen = [binomtest(0, n, alternative="less").proportion_ci().high for n in (20, 50)]
    assert_allclose(found.users_accuracy[:, 0], [1, unseen[0]])
    assert_allclose(found.area[:, 0], [100, 900 * unseen[1]])
    assert_allclose(found.producers_accuracy[:, 0], [1, 1 - 100 / (100 + 900 * unseen[1])])
    assert_allclose(found.users_accuracy[1, 1], 1.96 * (0.9 * 0.1 / 49) ** 0.5)  # as ever
    perfect = stratified_estimates(np.diag([20, 50, 30]), mapped)
    assert_allclose(perfect.accuracy, [1, 900 * unseen[1] / 1300])
