from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hmfseg.errors import ProbabilityError, ShapeError
from hmfseg.field.ensemble import Ensemble
from hmfseg.field.potts import SMALLEST, PottsEnsemble
from hmfseg.field.structures import edge_draws
from tests.field import oracles
from tests.field.cases import field_of

TOWARDS_ROOT = (-1, -1), (1, 1), (-1, 1), (1, -1)  # of each group of 16 trees


def trees_of(shape, lean, count):
    """For each tree, {node: (parent, edge)} from the root outwards."""
    slots = (edge_draws(0, 0, 0, 0, *shape) * 1024).astype(int)
    table = edge_draws(0, 1, 0, 0, 1024, count)
    for tree in range(count):
        down, across = TOWARDS_ROOT[tree // 16 % 4]
        links = {}
        for r, c in product(range(shape[0])[::-down], range(shape[1])[::-across]):
            options = []
            if 0 <= r + down < shape[0]:
                options.append(((r + down, c), (0, max(r, r + down), c)))
            if 0 <= c + across < shape[1]:
                options.append(((r, c + across), (1, r, max(c, c + across))))
            if len(options) == 2:
                weights = [lean[edge] for _, edge in options] if lean.ndim == 3 else None
                chance = weights[0] / sum(weights) if weights else lean[r, c]
                draw = table[slots[r, c], tree // 2]
                options = options[int((1 - draw if tree % 2 else draw) >= chance) :]
            links[r, c] = options[0] if options else None
        yield links


def potts(change, states):
    return np.where(np.eye(states), 1 - (states - 1) * float(change), float(change))


def random_grid(states, shape, least, edge_weights=True):
    rng = np.random.default_rng(states)
    change = np.exp(rng.uniform(np.log(least), -np.log(states), (2, *shape))).astype("f")
    lean = rng.uniform(0.05, 0.95, (2, *shape) if edge_weights else shape).astype("f")
    logs = np.log(least * states) * rng.random((*shape, states))
    return change, lean, logs.astype("f")


def enumerable(links, change, logs):
    """The tree as an oracle's case, and where each node of the grid stands in it."""
    states, order = logs.shape[-1], list(links)
    parents = [[order.index(link[0])] if link else [] for link in links.values()]
    start = np.full(states, 1 / states)
    tables = [potts(change[link[1]], states) if link else start for link in links.values()]
    case = oracles.Case(parents, tables, np.array([logs[node] for node in order], float))
    return case, [order.index(node) for node in sorted(order)]


@pytest.mark.parametrize("edge_weights", [True, False])
def test_every_question_matches_enumeration_from_all_four_corners(edge_weights):
    change, lean, logs = random_grid(3, (2, 3), 0.01, edge_weights)
    ensemble, flat = PottsEnsemble(3, change, lean, trees=51), logs.reshape(6, 3)
    marginals, filtered, votes, scores = [], [], [], []
    used, differ = np.zeros((2, *change.shape))
    for links in trees_of((2, 3), lean, 51):
        case, places = enumerable(links, change, logs)
        states = case.configurations()
        joint = np.exp(case.log_joint(states))
        marginals.append(case.posterior()[places])
        filtered.append(case.posterior("sequential")[places])
        votes.append(np.eye(3)[states[joint.argmax()]][places])
        scores.append(np.log([joint.sum(), joint.max()]))
        for node, link in list(enumerate(links.values()))[1:]:
            apart = states[:, node] != states[:, case.predecessors[node][0]]
            used[link[1]] += 1 / 51
            differ[link[1]] += joint[apart].sum() / joint.sum() / 51
    counts = ensemble.edge_counts(flat)
    for found, expected in [
        (ensemble.posterior(flat).probabilities, np.mean(marginals, axis=0)),
        (counts.probabilities, np.mean(marginals, axis=0)),
        (counts.used, used),
        (counts.differ, differ),
        (ensemble.posterior(flat, "sequential").probabilities, np.mean(filtered, axis=0)),
        (ensemble.votes(flat), np.mean(votes, axis=0)),
        ([ensemble.scores(flat), ensemble.scores(flat, viterbi=True)], np.transpose(scores)),
    ]:
        assert_allclose(found, expected, atol=2e-5)


def two_passes(links, change, logs):
    """The textbook in float64, with a full matrix on each edge.

    Returns the posteriors, and for each edge whether it is used and p(its ends differ).
    """
    belief, (root, *rest) = np.exp(logs.astype(float)), links
    matrices = {node: potts(change[links[node][1]], logs.shape[-1]) for node in rest}
    used, differ = np.zeros((2, *change.shape))
    for node in rest[::-1]:
        belief[links[node][0]] *= matrices[node] @ (belief[node] / belief[node].sum())
    belief[root] /= belief[root].sum()
    for node in rest:
        (parent, edge), given = links[node], matrices[node] * belief[node]
        joint = belief[parent][:, None] * given / given.sum(axis=1, keepdims=True)
        belief[node], used[edge], differ[edge] = joint.sum(axis=0), 1, 1 - joint.trace()
    return belief.reshape(len(links), -1), used, differ


def assert_matches_two_passes(trees, change, lean, logs):
    expected = [two_passes(links, change, logs) for links in trees]
    states = logs.shape[-1]
    found = PottsEnsemble(states, change, lean, len(expected)).edge_counts(logs.reshape(-1, states))
    for ours, theirs in zip(found, zip(*expected, strict=True), strict=True):
        assert_allclose(ours, np.mean(theirs, axis=0), atol=1e-4)


@pytest.mark.parametrize(
    ("states", "shape", "trees"),
    [(2, (1, 1), 1), (3, (1, 9), 2), (4, (17, 1), 3), (5, (35, 6), 16), (9, (18, 67), 2)],
)
@pytest.mark.parametrize("least", [0.01, SMALLEST])
def test_lanes_match_one_tree_at_a_time(states, shape, trees, least):
    change, lean, logs = random_grid(states, shape, least)
    assert_matches_two_passes(trees_of(shape, lean, trees), change, lean, logs)


def test_rounding_the_chances_of_change_moves_the_slower_rules_little():
    change, lean, logs = random_grid(4, (12, 12), 0.001)
    ensemble, flat = PottsEnsemble(4, change, lean, trees=20), logs.reshape(-1, 4)
    rounded = Ensemble.posterior(ensemble, flat).probabilities
    assert 0 < np.abs(rounded - ensemble.posterior(flat).probabilities).max() < 0.02


def test_parent_weights_may_be_given_for_each_axis_or_as_one_probability():
    change, _, logs = random_grid(3, (5, 6), 0.01)

    def used(lean):
        return PottsEnsemble(3, change, lean, trees=64).edge_counts(logs.reshape(-1, 3)).used

    each_edge = used(np.array([1, 3])[:, None, None] * np.ones_like(change))
    assert_allclose(used((1, 3)), each_edge)
    assert_allclose(used(0.25), each_edge)
    assert_allclose(used(None), used(0.5))
    assert each_edge[1].sum() > 1.5 * each_edge[0].sum()


def test_any_fields_make_an_ensemble():
    rng = np.random.default_rng(0)
    graphs = [oracles.random_graph(rng, kind, 5) for kind in ("chain", "bottom-up", "top-down")]
    cases = [oracles.random_case(rng, graph, 3) for graph in graphs]
    for case in cases:
        case.log_likelihood = logs = cases[0].log_likelihood
    ensemble = Ensemble(lambda number: field_of(cases[number]), range(3))
    expected = np.mean([case.posterior("block", 2) for case in cases], axis=0)
    assert_allclose(ensemble.posterior(logs, "block", 2).probabilities, expected)
    assert_allclose(ensemble.scores(logs), [case.log_evidence() for case in cases])


def test_overlapping_windows_of_a_volume_choose_the_same_parents():
    def used(shape, corner):
        ensemble = PottsEnsemble(2, np.full((3, *shape), 0.1), corner=corner)
        return ensemble.edge_counts(np.zeros((np.prod(shape), 2))).used

    whole, part = used((5, 6, 7), (0, 0, 0)), used((3, 5, 4), (2, 1, 3))
    assert_allclose(part[:, 1:, 1:, 1:], whole[:, 3:, 2:, 4:])


def test_bad_likelihoods_never_reach_the_kernel():
    ensemble = PottsEnsemble(2, np.full((2, 3, 3), 0.1))
    with pytest.raises(ShapeError):
        ensemble.posterior(np.zeros((8, 2)))
    with pytest.raises(ProbabilityError):
        ensemble.posterior(np.full((9, 2), np.nan))
