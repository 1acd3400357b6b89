"""The ensemble of dependency trees on a grid of three dimensions, with Potts transitions.

Jiten and Merialdo (2007) let a node's parent lie in the plane before, and took a vote of Viterbi
configurations. That is `votes`; `posterior` averages the trees' exact posteriors, 16 at once.
"""

from collections.abc import Iterator

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.errors import ProbabilityError, ShapeError
from hmfseg.field.ensemble import Ensemble, Member
from hmfseg.field.field import Field, Posterior
from hmfseg.field.potts import GROUP, SMALLEST, EdgeCounts
from hmfseg.field.softmax import tempered
from hmfseg.field.structures import edge_draws, volume_tree
from hmfseg.field.transitions import Bank
from hmfseg.field.volume_lanes import Grid, add_posteriors
from hmfseg.simd import LANES

# The axes to flip, to bring the root of each group of trees to the first corner. Opposites come
# in pairs.
_CORNERS = (), (-3, -2, -1), (-3, -1), (-2,), (-3,), (-2, -1), (-1,), (-3, -2)
_SLOTS = 1024  # a node's draws for all trees are one row of a table, picked by a hash of its place
_MATRICES = 64  # outside the lanes, chances of change are rounded to this many, to save memory


class PottsVolume(Ensemble):
    """Random dependency trees on a grid whose nodes are numbered plane by plane, and row by row.

    An array over edges is (3, planes, rows, columns): each node's edge to the plane before, to the
    node above, and to the node on its left. `change` is the chance that a node takes one given
    state other than its parent's, from `SMALLEST` to 1 / states. A node chooses its parent in
    proportion to the positive `lean`: a weight for each edge, or for each of the three directions.
    `corner` places the grid in its volume, so that overlapping bricks draw alike.
    """

    def __init__(
        self,
        states: int,
        change: Floats,
        lean: Floats | tuple[float, float, float] = (1, 1, 1),
        trees: int = GROUP,
        seed: int = 0,
        corner: tuple[int, int, int] = (0, 0, 0),
    ) -> None:
        if change.ndim != 4 or len(change) != 3 or np.shape(lean) not in ((3,), change.shape):
            raise ShapeError("change must be (3, planes, rows, columns), and lean that or (3,)")
        weights = np.asarray(lean, np.float32)
        if not 0 < weights.min() <= weights.max() < np.inf:
            raise ProbabilityError("lean must be positive and finite")
        self.states, self.shape, self.numbers = states, change.shape[1:], range(trees)
        self._change = np.clip(change, SMALLEST, 1 / states, dtype=np.float32)
        self._lean = (
            weights
            if weights.ndim == 4
            else weights[:, None, None, None] * np.ones_like(self._change)
        )
        self._slots = np.empty(self.shape, np.uint16)
        for plane, slots in enumerate(self._slots, corner[0]):
            slots[:] = edge_draws(seed, 2 + plane, *corner[1:], *slots.shape) * _SLOTS
        self._draws = edge_draws(seed, 1, 0, 0, _SLOTS, trees).repeat(2, axis=1)[:, :trees]
        self._draws[:, 1::2] = 1 - self._draws[:, 1::2]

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

    def _groups(self, change: Array) -> Iterator[tuple[tuple[int, ...], Grid, Floats]]:
        """The axes to flip, the grid as seen from that corner, and the (slots, trees) draws."""
        for first in self.numbers[::GROUP]:
            axes = _CORNERS[first // GROUP % len(_CORNERS)]
            lean = _flip_edges(self._lean, axes)
            grid = Grid(lean, _flip(self._slots, axes), _flip_edges(change, axes))
            yield axes, grid, self._draws[:, first : first + GROUP]

    def _likelihood(self, log_likelihood: Floats) -> Floats:
        """(states, planes, rows, columns), summing to 1 over the states but for the floor."""
        if log_likelihood.shape != (self._slots.size, self.states):
            raise ShapeError(f"log_likelihood must have shape {(self._slots.size, self.states)}")
        if log_likelihood.dtype != np.float32:  # large logs would lose their differences
            with np.errstate(invalid="ignore", over="ignore"):
                log_likelihood = log_likelihood - log_likelihood.max(axis=1, keepdims=True)
        return tempered(log_likelihood.T, least=SMALLEST).reshape(-1, *self.shape)

    def _in_lanes(self, log_likelihood: Floats, statistics: int) -> tuple[Floats, Floats]:
        likelihood, lanes = self._likelihood(log_likelihood), np.arange(LANES)
        out, edges = np.zeros_like(likelihood), np.zeros((statistics, 3, *self.shape), np.float32)
        for axes, grid, draws in self._groups(self._change):
            weights = np.where(lanes < draws.shape[1], 1 / len(self.numbers), 0).astype(np.float32)
            draws = np.ascontiguousarray(draws[:, lanes % draws.shape[1]])
            edges = _flip_edges(edges, axes)
            add_posteriors(grid, draws, weights, axes, likelihood, (out, edges))
            edges = _flip_edges(edges, axes)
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
            nodes = _flip(np.arange(self._slots.size).reshape(self.shape), axes).ravel()
            seen = np.ascontiguousarray(logs.T[nodes])
            for tree in draws.T:
                ways = _roles(grid, tree)
                picks = np.take_along_axis(grid.change, ways[None], 0).ravel().astype(np.intp) + 1
                picks[0] = 0
                field = Field.sharing(volume_tree(ways).graph, bank, picks)
                yield Member(field, seen, nodes if axes else slice(None))


def _roles(grid: Grid, draws: Floats) -> Indices:
    """For `volume_tree`, from one tree's draws."""
    lean = grid.lean.copy()
    lean[0, 0] = lean[1, :, 0] = lean[2, :, :, 0] = 0
    bounds = lean.cumsum(axis=0)
    return (draws[grid.slots] * bounds[2] >= bounds[:2]).sum(axis=0)


def _flip(values: Array, axes: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(np.flip(values, axes))


def _flip_edges(values: Array, axes: tuple[int, ...]) -> Array:
    """Its own inverse. Once flipped, an edge belongs to the node at its other end."""
    flipped = np.flip(values, axes).copy() if axes else np.ascontiguousarray(values)
    for axis in axes:
        flipped[..., axis, :, :, :] = np.roll(flipped[..., axis, :, :, :], 1, axis)
    return flipped
