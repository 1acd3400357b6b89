"""The ensemble of dependency trees on one grid, with Potts transitions.

A Potts transition costs one step a state, not one a pair of states, so under the global rule 16
trees run at once, one in each vector lane. Nothing is near zero, so float32 needs no fallback.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.errors import ShapeError
from hmfseg.field.ensemble import Ensemble, Member
from hmfseg.field.field import Field, Posterior
from hmfseg.field.lanes import Lattice, add_posteriors
from hmfseg.field.softmax import tempered
from hmfseg.field.structures import dependency_tree, edge_draws
from hmfseg.field.transitions import Bank
from hmfseg.simd import LANES

SMALLEST = 1e-7  # of a likelihood or a transition; products of three stay clear of subnormals
GROUP = LANES  # trees that share a root. Each group grows from the next corner of the grid.
_CORNERS = (), (-2, -1), (-1,), (-2,)  # the axes to flip, to bring each to the top left
_SLOTS = 1024  # a node's draws for all trees are one row of a table, picked by a hash of its place
_MATRICES = 64  # outside the lanes, chances of change are rounded to this many, to save memory


class EdgeCounts(NamedTuple):
    """Means over the trees. EM's new chance that an edge's ends differ is `differ / used`."""

    probabilities: Floats  # (nodes, states), as from `posterior`
    used: Floats  # (2, rows, columns): p(the edge is in the tree)
    differ: Floats  # (2, rows, columns): p(it is in the tree, and its ends differ | observations)


class PottsEnsemble(Ensemble):
    """Random dependency trees, in dual pairs, on a grid whose nodes are numbered row by row.

    An array over edges is (2, rows, columns): each node's edge to the node above, then to the
    node on its left. `change` is such an array: the chance that a node takes one given state other
    than its parent's, from `SMALLEST` to 1 / states. `lean` is each node's chance of taking its
    parent along the vertical edge. Or it is a positive weight for each edge, and a node chooses in
    proportion. `corner` places the grid in its image, so that overlapping windows draw alike.

    Likelihoods count as at least `SMALLEST` of their node's sum. The transpose of a (states, nodes)
    float32 array is the fastest input, and results come back in that form.
    """

    def __init__(
        self,
        states: int,
        change: Floats,
        lean: Floats | float = 0.5,
        trees: int = GROUP,
        seed: int = 0,
        corner: tuple[int, int] = (0, 0),
    ) -> None:
        shape = change.shape[1:]
        if len(shape) != 2 or len(change) != 2 or np.shape(lean) not in ((), shape, change.shape):
            raise ShapeError("change must be (2, rows, columns), and lean over its edges or nodes")
        self.states, self.shape, self.numbers = states, shape, range(trees)
        self._change = np.clip(change, SMALLEST, 1 / states, dtype=np.float32)
        self._lean, self._draws = np.asarray(lean, np.float32), _draws(seed, trees)
        self._slots = _slots(seed, *corner, *shape)

    def posterior(
        self, log_likelihood: Floats, rule: str = "global", order: int | None = None
    ) -> Posterior:
        if rule != "global" or order is not None:
            return super().posterior(log_likelihood, rule, order)
        return Posterior(self._in_lanes(log_likelihood, statistics=0)[0], None, True)

    def edge_counts(self, log_likelihood: Floats) -> EdgeCounts:
        """The global rule, with what EM needs to learn `change`."""
        probabilities, edges = self._in_lanes(log_likelihood, statistics=2)
        return EdgeCounts(probabilities, *edges)

    def _groups(self, change: Array) -> Iterator[tuple[tuple[int, ...], Lattice, Floats]]:
        """The axes to flip, the grid as seen from that corner, and the (slots, trees) draws."""
        for first in self.numbers[::GROUP]:
            axes = _CORNERS[first // GROUP % len(_CORNERS)]
            if self._lean.ndim == 3:
                vertical, horizontal = _flip_edges(self._lean, axes)
                lean = vertical / (vertical + horizontal)
            else:
                lean = _flip(np.full(self.shape, self._lean), axes)
            lean[0], lean[:, 0] = 0, 1
            grid = Lattice(lean, _flip(self._slots, axes), *_flip_edges(change, axes))
            yield axes, grid, self._draws[:, first : first + GROUP]

    def _likelihood(self, log_likelihood: Floats) -> Floats:
        """(states, rows, columns), summing to 1 over the states but for the floor."""
        if log_likelihood.shape != (self._slots.size, self.states):
            raise ShapeError(f"log_likelihood must have shape {(self._slots.size, self.states)}")
        if log_likelihood.dtype != np.float32:  # large logs would lose their differences
            with np.errstate(invalid="ignore", over="ignore"):
                peaks = log_likelihood.max(axis=1, keepdims=True)
                log_likelihood = (log_likelihood - peaks).astype(np.float32)
        return tempered(log_likelihood.T, least=SMALLEST).reshape(-1, *self.shape)

    def _in_lanes(self, log_likelihood: Floats, statistics: int) -> tuple[Floats, Floats]:
        likelihood, lanes = self._likelihood(log_likelihood), np.arange(LANES)
        out, edges = np.zeros_like(likelihood), np.zeros((statistics, 2, *self.shape), np.float32)
        for axes, grid, draws in self._groups(self._change):
            weights = np.where(lanes < draws.shape[1], 1 / len(self.numbers), 0).astype(np.float32)
            draws = np.ascontiguousarray(draws[:, lanes % draws.shape[1]])
            edges = _flip_edges(edges, axes)
            add_posteriors(grid, draws, weights, axes, likelihood, (out, edges))
            edges = _flip_edges(edges, axes)
        return out.reshape(self.states, -1).T, edges

    def _members(self, log_likelihood: Floats) -> Iterator[Member]:
        states, likelihood = self.states, self._likelihood(log_likelihood).reshape(self.states, -1)
        logs = np.log(likelihood)
        logs += log_likelihood.max(axis=1) - logs.max(axis=0)  # the scale on which scores are given
        changes, which = np.unique(self._change.astype(np.float64), return_inverse=True)
        if len(changes) > _MATRICES:
            step = np.log(changes[-1] / changes[0]) / (_MATRICES - 1)
            which = np.rint(np.log(changes / changes[0]) / step).astype(np.intp)[which]
            changes = np.geomspace(changes[0], changes[-1], _MATRICES)
        matrices = [each + np.eye(states) * (1 - states * each) for each in changes]
        bank = Bank([np.full(states, 1 / states), *matrices])
        for axes, grid, draws in self._groups(which.reshape(self._change.shape) + 1):
            nodes = _flip(np.arange(self._slots.size).reshape(self.shape), axes).ravel()
            seen = np.ascontiguousarray(logs.T[nodes])
            for tree in draws.T:
                vertical = tree[grid.slots] < grid.lean
                picks = np.where(vertical, grid.vertical_change, grid.horizontal_change).ravel()
                picks[0] = 0
                field = Field.sharing(dependency_tree(vertical).graph, bank, picks)
                yield Member(field, seen, nodes if axes else slice(None))


def compile_for(states: int) -> None:
    """Have the global rule ready, which is compiled apart for each small number of states."""
    change = np.ones((2, 2, 2), np.float32)
    PottsEnsemble(states, change, change).posterior(np.zeros((4, states), np.float32))


@lru_cache(maxsize=1)  # the images of a folder often have one size
def _slots(seed: int, top: int, left: int, rows: int, columns: int) -> Indices:
    return (edge_draws(seed, 0, top, left, rows, columns) * _SLOTS).astype(np.uint16)


@lru_cache(maxsize=4)
def _draws(seed: int, trees: int) -> Floats:
    """(slots, trees). Each odd tree is the dual of the one before."""
    draws = edge_draws(seed, 1, 0, 0, _SLOTS, (trees + 1) // 2).repeat(2, axis=1)[:, :trees]
    draws[:, 1::2] = 1 - draws[:, 1::2]
    return draws


def _flip(values: Array, axes: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(np.flip(values, axes))


def _flip_edges(values: Array, axes: tuple[int, ...]) -> Array:
    """Its own inverse. Once flipped, an edge belongs to the node at its other end."""
    if not (axes and values.size):
        return np.ascontiguousarray(values)
    seen, flipped = np.flip(values, axes), np.empty(values.shape, values.dtype)
    for axis in (-2, -1):
        source, target = (each[..., axis, :, :].swapaxes(axis, 0) for each in (seen, flipped))
        if axis in axes:
            target[0], target[1:] = source[-1], source[:-1]
        else:
            target[:] = source
    return flipped
