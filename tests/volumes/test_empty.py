"""Relative intensity does not magnify the noise of an empty volume into objects."""

import numpy as np
import pytest

from hmfseg.model.pipeline import load
from tests.cli.scenes import run
from tests.volumes.balls import balls, save_set


def scan(mask, gain, noise=4):
    random = np.random.default_rng(int(gain))
    return (gain * (20 + 100.0 * mask + random.normal(0, noise, mask.shape))).astype(np.float32)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, masks = tmp_path_factory.mktemp("scans"), [balls(seed)[1] for seed in range(2)]
    files = save_set(folder, [(scan(mask, 5**n), mask) for n, mask in enumerate(masks)])
    run("train", *files, "-o", folder / "m.hmf", "--states", 2, "--block", 4, "--jobs", 1)
    assert load(folder / "m.hmf").describe()["settings"]["intensity"] == "relative"
    return load(folder / "m.hmf")


def test_an_empty_volume_is_background(model):
    assert not model.segment(scan(np.zeros((8, 48, 48)), 30)).labels.any()


def test_a_noisier_volume_keeps_its_objects(model):
    mask = balls(5)[1]
    assert np.mean(model.segment(scan(mask, 30, noise=12)).labels == mask) > 0.8
