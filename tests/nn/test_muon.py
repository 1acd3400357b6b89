"""Muon's step, against the singular value decomposition."""

import numpy as np
import pytest

from hmfseg.nn.optimiser import muon
from hmfseg.nn.trainer import Samples, Schedule, Trainer


def orthogonalised(gradient):
    """The first step, downhill and in units of its nominal length."""
    values = np.zeros_like(gradient)
    muon(values, gradient, np.zeros_like(gradient), 1.0, 1.0)
    assert not gradient.any()
    return -values / (0.2 * max(values.shape) ** 0.5)


@pytest.mark.parametrize("shape", [(300, 96), (65, 64), (20, 32)])
def test_it_keeps_the_directions_and_evens_out_their_lengths(shape):
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    matrix = left * np.geomspace(500, 10, len(right)) @ right
    found = left.T @ orthogonalised(matrix.astype("f")) @ right.T
    assert 0.6 < found.diagonal().min() < found.diagonal().max() < 1.25
    np.testing.assert_allclose(found, np.diag(found.diagonal()), atol=0.01)


def test_no_gradient_gives_no_step():
    assert np.abs(orthogonalised(np.zeros((30, 16), "f"))).max() < 2e-3


def test_it_teaches_the_hidden_layers_to_pick_two_inputs_out_of_many():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(20_000, 40)).astype("f")
    truth = (inputs[:, 0] * inputs[:, 1] > 0).astype(int)
    trainer = Trainer(inputs, (32, 16, 2), random)
    schedule = Schedule(500_000, 0.003, 0.1, muon=True)
    trainer.train(
        Samples(inputs, np.eye(2, dtype="f")[truth]), trainer.standardising(), schedule, random
    )
    assert np.mean(trainer.result().logits(inputs).argmax(axis=0) == truth) > 0.9


def test_a_layer_with_no_gradient_stays_as_it_is():
    values, gradient, momentum = np.zeros((3, 576, 64), np.float32)
    for _ in range(50):
        muon(values, gradient, momentum, 0.01, 1.0)
    assert not values.any()
