from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hmfseg.errors import FieldError
from hmfseg.field.ensemble import Ensemble
from hmfseg.field.potts_volume import PottsVolume
from hmfseg.field.structures import edge_draws, volume_mesh, volume_tree
from hmfseg.field.tied import Transitions
from tests.field import oracles
from tests.field.test_ensemble import assert_matches_two_passes, enumerable

TOWARDS_ROOT = (-1, -1, -1), (1, 1, 1), (1, -1, 1), (-1, 1, -1)  # of each group of 16 trees


def trees_of(shape, lean, count):
    """For each tree, {node: (parent, edge)} from the root outwards."""
    slots = [(edge_draws(0, 2 + p, 0, 0, *shape[1:]) * 1024).astype(int) for p in range(shape[0])]
    table = edge_draws(0, 1, 0, 0, 1024, count)
    for tree in range(count):
        steps, links = TOWARDS_ROOT[tree // 16], {}
        for node in product(*(range(n)[::-step] for n, step in zip(shape, steps, strict=True))):
            options = []
            for axis, step in enumerate(steps):
                parent = tuple(at + step * (n == axis) for n, at in enumerate(node))
                if 0 <= parent[axis] < shape[axis]:
                    options.append((parent, (axis, *max(node, parent))))
            draw = table[slots[node[0]][node[1:]], tree // 2]
            ends = np.cumsum([lean[edge] for _, edge in options])
            passed = np.sum((1 - draw if tree % 2 else draw) * ends[-1:] >= ends)
            links[node] = options[passed] if options else None
        yield links


def random_volume(states, shape, least):
    rng = np.random.default_rng(states)
    change = rng.choice(np.geomspace(least, 1 / states, 40), (3, *shape)).astype("f")
    logs = np.log(least * states) * rng.random((*shape, states))
    return change, rng.uniform(0.05, 0.95, change.shape).astype("f"), logs.astype("f")


@pytest.mark.parametrize(("states", "shape"), [(3, (2, 2, 2)), (2, (3, 2, 2)), (2, (2, 5, 1))])
def test_every_question_matches_enumeration(states, shape):
    change, lean, logs = random_volume(states, shape, 0.01)
    ensemble, flat = PottsVolume(states, change, lean, trees=51), logs.reshape(-1, states)
    marginals, votes, scores, (used, differ) = [], [], [], np.zeros((2, *change.shape))
    for links in trees_of(shape, lean, 51):
        case, places = enumerable(links, change, logs)
        every = case.configurations()
        joint = np.exp(case.log_joint(every))
        chances = joint / joint.sum()
        marginals.append([np.bincount(every[:, node], chances) for node in places])
        votes.append(np.eye(states)[every[joint.argmax()]][places])
        scores.append(np.log(joint.sum()))
        for node, link in list(enumerate(links.values()))[1:]:
            used[link[1]] += 1 / 51
            differ[link[1]] += chances[every[:, node] != every[:, case.predecessors[node][0]]].sum()
    counts = ensemble.edge_counts(flat)
    assert used[0].sum() > 1  # some parents do lie in another plane
    for found, expected in [
        (ensemble.posterior(flat).probabilities, np.mean(marginals, axis=0)),
        (ensemble.votes(flat), np.mean(votes, axis=0)),
        (ensemble.scores(flat), scores),
        (counts.used, used),
        (counts.differ, differ / 51),
    ]:
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("states", "shape", "trees"), [(3, (3, 18, 35), 2), (9, (1, 17, 3), 3), (2, (2, 2, 33), 18)]
)
def test_the_lanes_match_one_tree_at_a_time_across_patches(states, shape, trees):
    change, lean, logs = random_volume(states, shape, 1e-7)
    assert_matches_two_passes(trees_of(shape, lean, trees), change, lean, logs)


def test_the_lanes_match_the_general_engine_from_all_eight_corners():
    change, lean, logs = random_volume(4, (5, 23, 7), 1e-6)
    ensemble, flat = PottsVolume(4, change, lean, trees=130), logs.reshape(-1, 4)
    expected = Ensemble.posterior(ensemble, flat).probabilities
    assert_allclose(ensemble.posterior(flat).probabilities, expected, atol=1e-4)


def test_a_tree_with_tied_transitions_matches_enumeration():
    rng = np.random.default_rng(0)
    start, matrices = oracles.distributions(rng, 3), oracles.distributions(rng, (3, 3, 3))
    roles = np.array([[[0, 0], [2, 1]], [[1, 2], [0, 2]]])
    parents, taken = [[], [0], [0], [1], [0], [4], [2], [6]], [2, 1, 1, 0, 2, 0, 2]
    case = oracles.Case(parents, [start, *matrices[taken]], rng.normal(size=(8, 3)))
    field = Transitions(start, matrices[None], np.full((1, 3), 1 / 3)).field(volume_tree(roles))
    assert_allclose(field.posterior(case.log_likelihood).probabilities, case.posterior())
    assert volume_mesh(2, 2, 2).slots[-1].tolist() == [3, 5, 6]


def test_bad_volumes_are_refused():
    for make in (
        lambda: volume_tree(np.full((2, 2, 2), 3)),
        lambda: PottsVolume(2, np.ones((3, 2, 2))),
        lambda: PottsVolume(2, np.ones((3, 2, 2, 2)), (0, 1, 1)),
    ):
        with pytest.raises(FieldError):
            make()
