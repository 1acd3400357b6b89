import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg.field import structures
from hmfseg.field.tied import Transitions
from tests.field import oracles


def lists(layout):
    return [layout.graph.predecessors(node) for node in range(len(layout.graph))]


def test_edge_draws_do_not_depend_on_the_window():
    whole = structures.edge_draws(7, 3, 0, 0, 40, 50)
    assert_array_equal(structures.edge_draws(7, 3, 11, 23, 5, 6), whole[11:16, 23:29])


def test_edge_draws_are_uniform_and_unrelated():
    draws = structures.edge_draws(0, 0, 0, 0, 300, 300)
    assert draws.dtype == np.float32
    assert_array_equal(draws < 0.5, ~(1 - draws < 0.5))
    assert_allclose(np.histogram(draws, 10, (0, 1))[0], 9000, rtol=0.05)
    places = [(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]
    for other in [draws.T] + [structures.edge_draws(*place, 300, 300) for place in places]:
        assert abs(np.corrcoef(draws.ravel(), other.ravel())[0, 1]) < 0.02
    up = draws < 0.5
    assert (up[1:, 1:] ^ up[:-1, 1:] ^ up[1:, :-1] ^ up[:-1, :-1]).mean() == pytest.approx(
        0.5, 0.02
    )


def test_a_tree_and_its_dual_hold_every_edge_of_the_mesh():
    vertical = structures.edge_draws(0, 0, 0, 0, 4, 5) < 0.5
    tree, dual = (lists(structures.dependency_tree(each)) for each in (vertical, ~vertical))
    assert [len(sources) for sources in tree] == [0] + [1] * 19
    assert [sorted({*a, *b}) for a, b in zip(tree, dual, strict=True)] == oracles.mesh_graph(4, 5)
    assert tree[6] == [1 if vertical[1, 1] else 5]


@pytest.mark.parametrize("corner", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1), (3, 4)])
def test_meshes(shape, corner):
    assert lists(structures.mesh(*shape, corner)) == oracles.mesh_graph(*shape, corner)


def test_quadtrees_have_fewer_children_at_the_border():
    assert lists(structures.quadtree(2, 3, 3, True)) == [[]] * 6 + [[0, 1, 3, 4], [2, 5], [6, 7]]
    assert lists(structures.quadtree(2, 3, 3, False)) == [[], [0], [0]] + [[1], [1], [2]] * 2


@pytest.mark.parametrize("tables", [False, True])
@pytest.mark.parametrize(
    "layout",
    [
        structures.dependency_tree(np.eye(3, dtype=bool)),
        structures.quadtree(3, 3, 3, upward=True),
        structures.quadtree(3, 3, 3, upward=False),
        structures.Layout.join([structures.mesh(3, 3), structures.mesh(2, 2)]),
        structures.mesh(3, 3, corner=True),
    ],
)
def test_expected_counts_are_the_gradient_of_the_log_evidence(layout, tables):
    rng = np.random.default_rng(0)
    shape = (layout.group.max() + 1, layout.slots.shape[1])
    shapes = [(3,), (*shape, 3, 3), shape] + tables * [shape[:1] + (3,) * (shape[1] + 1)]
    transitions = Transitions(*(oracles.distributions(rng, each) for each in shapes))
    evidence = rng.normal(size=(len(layout.graph), 3))
    counts = transitions.counts(layout, transitions.field(layout).beliefs(evidence))

    tilts = [np.exp(rng.normal(0, 1e-5, each)) for each in shapes]
    pairs = list(zip(transitions.arrays, tilts, strict=True))
    up = Transitions(*(each * tilt for each, tilt in pairs)).normalised()
    down = Transitions(*(each / tilt for each, tilt in pairs)).normalised()
    rise = up.field(layout).log_evidence(evidence) - down.field(layout).log_evidence(evidence)
    assert rise == pytest.approx(up.log_probability(counts) - down.log_probability(counts), 1e-5)
