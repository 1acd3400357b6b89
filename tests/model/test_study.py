import numpy as np
import pytest
from numpy.testing import assert_allclose

from hmfseg.model.study import STRIP_ESTIMATORS, Study, TreeScores, alignments
from tests.model.scenes import fit, scene, score, whole


def test_the_statistics_follow_the_papers_definitions():
    rng = np.random.default_rng(0)
    single, dual = rng.normal([[-1e4], [3e4]], 5, (2, 2, 50))
    strips = rng.random((2, 3, len(STRIP_ESTIMATORS), 2))
    study = Study([TreeScores(single[i], dual[i], single[i], 0, strips[i]) for i in range(2)], 50)
    summary, reference = study.summary(), single.mean(axis=1, keepdims=True)

    errors = np.hstack(
        [abs(single[:, :k].mean(1, keepdims=True) - reference) for k in range(1, 51)]
    )
    assert_allclose(study.convergence(percent=True), 100 * errors / abs(reference), atol=1e-12)
    assert summary["from_10_trees_nats"]["largest"] == pytest.approx(errors[:, 9:].max())
    windows = [single.take(range(t, t + 15), axis=1, mode="wrap").mean(axis=1) for t in range(50)]
    estimates = {"unique": single, "dual": (single + dual) / 2, "average15": np.transpose(windows)}
    for name, each in estimates.items():
        interval = np.quantile(abs(each - reference), 0.9)
        assert summary["interval90_nats"][name] == pytest.approx(interval)
        share = np.mean(abs(each / reference - 1) <= 0.00015)
        assert summary["share_within_0.015_percent"][name] == pytest.approx(share)
    assert summary["error_nats"]["dual"] == pytest.approx(
        abs(strips[..., 1, 0] - strips[..., -1, 0]).mean()
    )


def test_the_papers_order_holds_and_bethe_is_closest():
    images = [scene(seed, (128, 72), noise=50, cell=12)[0] for seed in range(10)]
    model = fit([(image, None) for image in images[:4]], 5)
    trials = [TreeScores.of(model.observe(*whole(image)), 3, 50) for image in images[4:]]
    summary = Study(trials, 50).summary()
    interval, error = summary["interval90_nats"], summary["error_nats"]
    assert interval["unique"] > interval["dual"] > 0
    assert interval["unique"] > interval["average15"] > 0
    assert error["unique"] > error["average50"] > 3 * error["bethe"] > 0
    assert trials[0].forward[0] == score(model, images[4], estimator="unique", seed=3)
    assert trials[0].bethe == score(model, images[4], estimator="bethe")


def test_alignments_are_the_viterbi_states_of_two_trees():
    image = scene(0, (64, 96), noise=50, cell=12)[0]
    observed = fit([(scene(1, (256, 256), noise=50, cell=12)[0], None)], 8).observe(*whole(image))
    first, second = alignments(observed, seed=0)
    assert first.shape == (8, 12)
    assert (first != second).any()
    alone = np.where(second.reshape(-1, 1) == np.arange(8), observed.log_likelihood, -np.inf)
    best = observed.fields(0, [2]).scores(alone)[0] + observed.peaks.sum()
    assert best == pytest.approx(TreeScores.of(observed, 0, 2).viterbi[1], abs=1e-3)
