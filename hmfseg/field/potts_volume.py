"""The ensemble of dependency trees on a grid of three dimensions, with Potts transitions.

Jiten and Merialdo (2007) let a node's parent lie in the plane before, and took a vote of Viterbi
configurations. That is `votes`; `posterior` averages the trees' exact posteriors, 16 at once.
"""

from collections.abc import Iterator
from math import isqrt, log
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.errors import ProbabilityError, ShapeError
from hmfseg.field.ensemble import Ensemble, Member
from hmfseg.field.field import Field, Posterior
from hmfseg.field.potts import GROUP, SMALLEST, EdgeCounts
from hmfseg.field.structures import edge_draws, volume_tree
from hmfseg.field.transitions import Bank
from hmfseg.jit import inline, kernel
from hmfseg.simd import LANES, load, maximum, splat, store, total, where_less

# The axes to flip, to bring the root of each group of trees to the first corner. Opposites come
# in pairs.
_CORNERS = (), (-3, -2, -1), (-3, -1), (-2,), (-3,), (-2, -1), (-1,), (-3, -2)
_SLOTS = 1024  # a node's draws for all trees are one row of a table, picked by a hash of its place
_MATRICES = 64  # outside the lanes, chances of change are rounded to this many, to save memory


class _Grid(NamedTuple):
    """The root, at the first corner, is in any state with equal chance.

    A node's parent lies in the plane before if its draw is under `bounds[0]`, else above if it is
    under `bounds[1]`, else to the left.
    """

    bounds: Floats  # (2, planes, rows, columns)
    slots: Indices  # (planes, rows, columns)
    change: Array  # (3, planes, rows, columns)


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
        self._lean = weights if weights.ndim == 4 else weights.reshape(3, 1, 1, 1)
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

    def _groups(self, change: Array) -> Iterator[tuple[tuple[int, ...], _Grid, Floats]]:
        """The axes to flip, the grid as seen from that corner, and the (slots, trees) draws."""
        for first in self.numbers[::GROUP]:
            axes = _CORNERS[first // GROUP % len(_CORNERS)]
            lean = _flip_edges(np.broadcast_to(self._lean, change.shape), axes)
            grid = _Grid(_bounds(lean), _flip(self._slots, axes), _flip_edges(change, axes))
            yield axes, grid, self._draws[:, first : first + GROUP]

    def _likelihood(self, log_likelihood: Floats) -> Floats:
        """(states, planes, rows, columns), summing to 1 over the states but for the floor."""
        if log_likelihood.shape != (self._slots.size, self.states):
            raise ShapeError(f"log_likelihood must have shape {(self._slots.size, self.states)}")
        if not np.isfinite(peaks := log_likelihood.max(axis=1)).all():
            raise ProbabilityError("log_likelihood holds NaN or +inf, or rules out every state")
        values = np.ascontiguousarray(log_likelihood.T - peaks, np.float32)
        np.exp(np.maximum(values, log(SMALLEST) - 1, out=values), out=values)  # no subnormals
        values /= values.sum(axis=0)
        return np.maximum(values, SMALLEST, out=values).reshape(-1, *self.shape)

    def _in_lanes(self, log_likelihood: Floats, statistics: int) -> tuple[Floats, Floats]:
        likelihood, lanes = self._likelihood(log_likelihood), np.arange(LANES)
        out, edges = np.zeros_like(likelihood), np.zeros((statistics, 3, *self.shape), np.float32)
        for axes, grid, draws in self._groups(self._change):
            weights = np.where(lanes < draws.shape[1], 1 / len(self.numbers), 0).astype(np.float32)
            draws = np.ascontiguousarray(draws[:, lanes % draws.shape[1]])
            out, edges, seen = _flip(out, axes), _flip_edges(edges, axes), _flip(likelihood, axes)
            _add_posteriors(grid, draws, weights, seen, isqrt(self.shape[1]), out, edges)
            out, edges = _flip(out, axes), _flip_edges(edges, axes)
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
                ways = (tree[grid.slots] >= grid.bounds).sum(axis=0)
                picks = np.take_along_axis(grid.change, ways[None], 0).ravel().astype(np.intp) + 1
                picks[0] = 0
                field = Field.sharing(volume_tree(ways).graph, bank, picks)
                yield Member(field, seen, nodes if axes else slice(None))


def _bounds(lean: Floats) -> Floats:
    """On a face of the grid, the parent that would lie outside gets no share of the draws."""
    bounds = np.empty_like(lean[:2])
    for plane, (before, above, left) in enumerate(lean.swapaxes(0, 1)):
        before, above, left = before * np.float32(plane > 0), above.copy(), left.copy()
        above[0], left[:, 0] = 0, 0
        left[0, 0] = plane == 0
        above += before
        left += above
        bounds[0, plane], bounds[1, plane] = before / left, above / left
    return bounds


def _flip(values: Array, axes: tuple[int, ...]) -> Array:
    return np.ascontiguousarray(np.flip(values, axes))


def _flip_edges(values: Array, axes: tuple[int, ...]) -> Array:
    """Its own inverse. Once flipped, an edge belongs to the node at its other end."""
    flipped = np.flip(values, axes).copy() if axes else np.ascontiguousarray(values)
    for axis in axes:
        flipped[..., axis, :, :, :] = np.roll(flipped[..., axis, :, :, :], 1, axis)
    return flipped


@inline
def _sheet_start(row: int, strip: int) -> int:
    """Where the beliefs of one row of all planes are kept, in such sheets."""
    return row % strip if row % strip else strip + row // strip


@kernel
def _add_posteriors(
    grid: _Grid,
    draws: Floats,
    weights: Floats,
    likelihood: Floats,
    strip: int,
    out: Floats,
    edges: Floats,
) -> None:
    """Add each lane's posterior, times its weight, to `out`, and likewise to any `edges`."""
    # Rows are the outer loop, since a brick has few planes. The first sweep up keeps the beliefs
    # of one row in each `strip`; the rest are made again just before the sweep down needs them.
    bounds, slots, changes = grid
    states, planes, rows, columns = likelihood.shape
    size, strips = states * LANES, (rows + strip - 1) // strip
    line = columns * size
    sheet = planes * line
    beliefs = np.empty((strip + strips + 1) * sheet + line, np.float32)  # p(subtree | state)
    posterior = np.zeros(sheet + line, np.float32)  # of this row so far, and of the row above
    ratio = np.empty(size, np.float32)
    weight, zero, one, count = load(weights, 0), splat(0), splat(1), splat(states)

    for turn in range(1 - strips, strips):
        top = abs(turn) * strip
        bottom = min(top + strip, rows)
        for r in range(bottom - 1, top - 1, -1):
            own, below = _sheet_start(r, strip) * sheet, _sheet_start(r + 1, strip) * sheet
            lower = min(r + 1, rows - 1)
            for p in range(planes - 1, -1, -1):
                after = min(p + 1, planes - 1)
                for c in range(columns - 1, -1, -1):
                    # A neighbour is a child in the lanes where its `claim` is positive.
                    right, behind_claim, under_claim, beside_claim = c + 1, zero, zero, zero
                    if p + 1 < planes:
                        draw = load(draws, slots[after, r, c] * LANES)
                        behind_claim = splat(bounds[0, after, r, c]) - draw
                    if r + 1 < rows:
                        draw = load(draws, slots[p, lower, c] * LANES)
                        under_claim = splat(bounds[1, p, lower, c]) - draw
                        least = splat(bounds[0, p, lower, c])
                        under_claim = where_less(draw, least, zero, under_claim)
                    if right < columns:
                        draw = load(draws, slots[p, r, right] * LANES)
                        beside_claim = where_less(draw, splat(bounds[1, p, r, right]), zero, one)
                    behind, under = splat(changes[0, after, r, c]), splat(changes[1, p, lower, c])
                    beside = splat(changes[2, p, r, min(right, columns - 1)])
                    behind_keep, under_keep = one - count * behind, one - count * under
                    beside_keep = one - count * beside
                    place, scale = p * line + c * size, zero
                    for k in range(states):
                        at = own + place + k * LANES
                        sent = behind + behind_keep * load(beliefs, at + line)
                        value = where_less(zero, behind_claim, sent, one)
                        sent = under + under_keep * load(beliefs, at - own + below)
                        value *= where_less(zero, under_claim, sent, one)
                        value *= splat(likelihood[k, p, r, c])
                        sent = beside + beside_keep * load(beliefs, at + size)
                        value *= where_less(zero, beside_claim, sent, one)
                        store(beliefs, at, value)
                        scale += value
                    scale = one / scale
                    for j in range(own + place, own + place + size, LANES):
                        store(beliefs, j, load(beliefs, j) * scale)
        if turn < 0:
            continue

        for r in range(top, bottom):
            own = _sheet_start(r, strip) * sheet
            for p in range(planes):
                for c in range(columns):
                    draw = load(draws, slots[p, r, c] * LANES)
                    first, second = splat(bounds[0, p, r, c]), splat(bounds[1, p, r, c])
                    change = where_less(
                        draw, second, splat(changes[1, p, r, c]), splat(changes[2, p, r, c])
                    )
                    change = where_less(draw, first, splat(changes[0, p, r, c]), change)
                    place, is_root = p * line + c * size, p + r + c == 0
                    keep, at, here, spread = one - count * change, own + place, line + place, zero
                    for j in range(0, size, LANES):
                        above, left = load(posterior, here + j), load(posterior, here - size + j)
                        parent = where_less(draw, second, above, left)
                        parent = where_less(draw, first, load(posterior, place + j), parent)
                        value = parent / (change + keep * load(beliefs, at + j))
                        store(ratio, j, value)
                        spread += value
                    spread = one if is_root else spread * change
                    for k in range(states):
                        value = spread + keep * load(ratio, k * LANES)
                        value *= load(beliefs, at + k * LANES)
                        store(posterior, here + k * LANES, value)
                        out[k, p, r, c] += total(value * weight)
                    if len(edges) and not is_root:
                        differ = zero
                        for j in range(0, size, LANES):
                            differ += (spread - change * load(ratio, j)) * load(beliefs, at + j)
                        differ, taken = maximum(differ, zero), zero
                        for axis in range(3):
                            bound = one if axis == 2 else second if axis else first
                            used = where_less(draw, bound, weight, zero) - taken
                            taken += used
                            edges[0, axis, p, r, c] += total(used)
                            edges[1, axis, p, r, c] += total(used * differ)
