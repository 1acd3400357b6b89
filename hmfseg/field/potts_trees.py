"""What the ensembles of Potts trees on a plane and in a volume have in common.

A Potts transition costs one step a state, not one a pair of states, so under the global rule 16
trees run at once, one in each vector lane. Nothing is near zero, so float32 needs no fallback.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.errors import ShapeError
from hmfseg.field.ensemble import Ensemble, Member
from hmfseg.field.field import Field, Posterior
from hmfseg.field.graph import Graph
from hmfseg.field.softmax import tempered
from hmfseg.field.structures import edge_draws
from hmfseg.field.transitions import Bank
from hmfseg.simd import LANES

SMALLEST = 1e-7  # of a likelihood or a transition; products of three stay clear of subnormals
GROUP = LANES  # trees that share a root. Each group grows from the next corner of the grid.
SLOTS = 1024  # a node's draws for all trees are one row of a table, picked by a hash of its place
_MATRICES = 64  # outside the lanes, chances of change are rounded to this many, to save memory

Axes = tuple[int, ...]  # counted from the last


class EdgeCounts(NamedTuple):
    """Means over the trees. EM's new chance that an edge's ends differ is `differ / used`."""

    probabilities: Floats  # (nodes, states), as from `posterior`
    used: Floats  # over edges: p(the edge is in the tree)
    differ: Floats  # over edges: p(it is in the tree, and its ends differ | observations)


class PottsTrees(Ensemble):
    """An array over edges has the grid's shape, after one axis for the direction of the edge."""

    _corners: ClassVar[tuple[Axes, ...]]  # the axes to flip, to bring each group's root first
    _add_posteriors: ClassVar[Callable[..., None]]

    def __init__(self, states: int, change: Floats, trees: int, seed: int) -> None:
        self.states, self.shape, self.numbers = states, change.shape[1:], range(trees)
        self._change = np.clip(change, SMALLEST, 1 / states, dtype=np.float32)
        self._draws = _draws(seed, trees)

    def _seen_from(self, axes: Axes, change: Array) -> Any:
        """The grid as `_add_posteriors` takes it, flipped along these axes."""
        raise NotImplementedError

    def _tree(self, grid: Any, draws: Floats) -> tuple[Graph, Array]:
        """From one tree's draws: its graph, and the grid's `change` on each node's own edge."""
        raise NotImplementedError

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

    def _groups(self, change: Array) -> Iterator[tuple[Axes, Any, Floats]]:
        """The axes to flip, the grid as seen from that corner, and the (slots, trees) draws."""
        for first in self.numbers[::GROUP]:
            axes = self._corners[first // GROUP % len(self._corners)]
            yield axes, self._seen_from(axes, change), self._draws[:, first : first + GROUP]

    def _likelihood(self, log_likelihood: Floats) -> Floats:
        """(states, *shape), summing to 1 over the states but for the floor."""
        if log_likelihood.shape != (expected := (self._change[0].size, self.states)):
            raise ShapeError(f"log_likelihood must have shape {expected}")
        if log_likelihood.dtype != np.float32:  # large logs would lose their differences
            with np.errstate(invalid="ignore", over="ignore"):
                peaks = log_likelihood.max(axis=1, keepdims=True)
                log_likelihood = (log_likelihood - peaks).astype(np.float32)
        return tempered(log_likelihood.T, least=SMALLEST).reshape(-1, *self.shape)

    def _in_lanes(self, log_likelihood: Floats, statistics: int) -> tuple[Floats, Floats]:
        likelihood, lanes = self._likelihood(log_likelihood), np.arange(LANES)
        out = np.zeros_like(likelihood)
        edges = np.zeros((statistics, *self._change.shape), np.float32)
        for axes, grid, draws in self._groups(self._change):
            weights = np.where(lanes < draws.shape[1], 1 / len(self.numbers), 0).astype(np.float32)
            draws = np.ascontiguousarray(draws[:, lanes % draws.shape[1]])
            edges = self._flip_edges(edges, axes)
            type(self)._add_posteriors(grid, draws, weights, axes, likelihood, (out, edges))
            edges = self._flip_edges(edges, axes)
        return out.reshape(self.states, -1).T, edges

    def _members(self, log_likelihood: Floats) -> Iterator[Member]:
        states = self.states
        logs = np.log(self._likelihood(log_likelihood).reshape(states, -1))
        logs += log_likelihood.max(axis=1) - logs.max(axis=0)  # the scale on which scores are given
        changes = np.unique(self._change).astype(np.float64)
        if len(changes) > _MATRICES:
            changes = np.geomspace(changes[0], changes[-1], _MATRICES)
        which = np.sqrt(changes[1:] * changes[:-1]).searchsorted(self._change).astype(np.uint8)
        matrices = [each + np.eye(states) * (1 - states * each) for each in changes]
        bank = Bank([np.full(states, 1 / states), *matrices])
        for axes, grid, draws in self._groups(which):
            nodes = flip(np.arange(len(log_likelihood)).reshape(self.shape), axes).ravel()
            seen = np.ascontiguousarray(logs.T[nodes])
            for tree in draws.T:
                graph, matrix = self._tree(grid, tree)
                picks: Indices = matrix.ravel().astype(np.intp) + 1
                picks[0] = 0
                field = Field.sharing(graph, bank, picks)
                yield Member(field, seen, nodes if axes else slice(None))

    def _flip_edges(self, values: Array, axes: Axes) -> Array:
        """Its own inverse. Once flipped, an edge belongs to the node at its other end."""
        if not (axes and values.size):
            return np.ascontiguousarray(values)
        seen, flipped = np.flip(values, axes), np.empty(values.shape, values.dtype)
        for axis in range(-len(self.shape), 0):
            along: Any = (..., axis, *[slice(None)] * len(self.shape))
            source, target = (each[along].swapaxes(axis, 0) for each in (seen, flipped))
            if axis in axes:
                target[0], target[1:] = source[-1], source[:-1]
            else:
                target[:] = source
        return flipped


@lru_cache(maxsize=4)
def _draws(seed: int, trees: int) -> Floats:
    """(slots, trees). Each odd tree is the dual of the one before."""
    draws = edge_draws(seed, 1, 0, 0, SLOTS, (trees + 1) // 2).repeat(2, axis=1)[:, :trees]
    draws[:, 1::2] = 1 - draws[:, 1::2]
    return draws


def flip(values: Array, axes: Axes) -> Array:
    return np.ascontiguousarray(np.flip(values, axes))
