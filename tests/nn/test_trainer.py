import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

from hmfseg.nn.trainer import Samples, Schedule, Trainer, Variants
from tests.stages.emissions.test_network import slow_logits


def slow_loss(values, sizes, pool, corrects):
    units, classes = pool.inputs.astype(float), pool.shares.shape[1]
    for outputs in sizes[1:]:
        count = (units.shape[1] + 1) * outputs
        layer, values = values[:count].reshape(-1, outputs), values[count:]
        logits = units @ layer[:-1] + layer[-1]
        units = np.maximum(logits, 0)
    logits = logits[:, :classes] + corrects * pool.inputs[:, -classes:]
    return -(pool.shares * log_softmax(logits, axis=1)).sum()


@pytest.mark.parametrize("corrects", [False, True])
def test_steps_follow_adam_on_the_gradient_from_finite_differences(corrects):
    # A batch of 16 from a pool of 16 holds each sample once.
    random, schedule = (
        np.random.default_rng(1),
        Schedule(16 * 100, learning_rate=0.2, weight_decay=0.5, batch=16),
    )
    pool = Samples(
        random.normal(size=(16, 5)).astype("f"), random.dirichlet([1] * 3, 16).astype("f")
    )
    trainer = Trainer(pool.inputs, (16, 16, 3), random, corrects)
    values, momentum, power = trainer.state[0].astype(float), 0, 0
    for step in range(1, 4):
        trainer.train(pool, Variants.none(5), schedule, random, range(step - 1, step))
        losses = [
            [slow_loss(values + sign * nudge, trainer.sizes, pool, corrects) for sign in (1, -1)]
            for nudge in np.eye(len(values)) * 1e-6
        ]
        slope = np.subtract(*np.transpose(losses)) / 2e-6
        momentum, power = 0.9 * momentum + 0.1 * slope, 0.99 * power + 0.01 * slope**2
        assert_allclose(trainer.state[2], momentum, atol=1e-4)
        rate = 0.2 * step / 20
        move = momentum / (np.sqrt(power) + 1e-6) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        assert_allclose(trainer.state[0], values * (1 - rate * 0.5) - rate * move, atol=1e-3)
        values = trainer.state[0].astype(float)


def test_a_narrowed_network_sees_its_last_inputs_at_their_mean():
    pool = np.random.default_rng(3).normal(3, 2, (30, 8)).astype("f")
    trainer = Trainer(pool, (16, 2), np.random.default_rng(0))
    expected = slow_logits(trainer.result(), np.where(np.arange(8) < 5, pool, pool.mean(axis=0)))
    assert_allclose(trainer.result(5).logits(pool).T, expected, atol=1e-5)


def test_it_learns_from_raw_inputs_in_any_units():
    random = np.random.default_rng(0)
    inputs = random.normal(1000, 50, (2000, 2)).astype("f")
    truth = ((inputs[:, 0] > 1000) ^ (inputs[:, 1] > 1000)).astype(int)
    trainer, pool = Trainer(inputs, (16, 2), random), Samples(inputs, np.eye(2, dtype="f")[truth])
    trainer.train(pool, trainer.standardising(), Schedule(100_000, 0.02, 0), random)
    assert np.mean(trainer.result().logits(inputs).argmax(axis=0) == truth) > 0.97
