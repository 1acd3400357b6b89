import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from hmfseg.stages.emissions.gaussian import MAX_AXES, VARIANCE_FLOOR, Gaussians, Scaling, moments


def test_likelihoods_and_shares_match_scipy():
    rng = np.random.default_rng(0)
    roots, points = rng.normal(size=(2, 3, 4, 6)), rng.normal(size=(700, 4))
    mixture = Gaussians(rng.dirichlet([1, 1], 3).T, rng.normal(size=(2, 3, 4)), roots @ roots.mT)
    logs = np.empty((700, 2, 3))
    for at in np.ndindex(2, 3):
        density = multivariate_normal(mixture.means[at], mixture.covariances[at])
        logs[:, *at] = density.logpdf(points) + np.log(mixture.weights[at])
    shares = np.empty_like(logs)
    assert_allclose(mixture.log_likelihood(points, shares), logsumexp(logs, axis=1), atol=1e-6)
    assert_allclose(shares, softmax(logs, axis=1), atol=1e-6)


def test_fitting_gives_weighted_moments_with_a_floor():
    rng = np.random.default_rng(0)
    points, weights = rng.normal(3, 2, (700, 3)), rng.random((700, 2, 1))
    points[:, 2] = 5
    fitted = Gaussians.fit(moments(points, weights))
    expected = np.cov(points.T, aweights=weights[:, 1, 0], ddof=0) + np.diag([0, 0, VARIANCE_FLOOR])
    assert_allclose(fitted.weights, weights.sum(axis=0) / weights.sum())
    assert_allclose(fitted.means[1, 0], np.average(points, axis=0, weights=weights[:, 1, 0]))
    assert_allclose(fitted.covariances[1, 0], expected, atol=1e-10)


@pytest.mark.parametrize("count", [3, MAX_AXES + 6])
def test_the_scaling_gives_a_true_density_of_the_raw_features(count):
    rng = np.random.default_rng(0)
    features = rng.lognormal(size=(500, count)) * 1e-4
    scaling = Scaling.fit(features, 2, np.full(500, -1))
    points, rest = scaling.apply(features)

    def standard(raw):
        return (np.arcsinh((raw - scaling.origin) / scaling.knee) - scaling.centre) / scaling.spread

    slopes = (standard(features + 1e-11) - standard(features - 1e-11)) / 2e-11
    kept = scaling.axes @ scaling.axes.T
    whole = multivariate_normal(cov=kept + scaling.leftover * (np.eye(count) - kept))
    found = multivariate_normal(cov=np.eye(points.shape[1])).logpdf(points) + rest
    assert_allclose(found, whole.logpdf(standard(features)) + np.log(slopes).sum(axis=1), atol=1e-5)
