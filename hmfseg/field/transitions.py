"""Tables and mixtures: checking them, and laying them out for the kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hmfseg._kernels.simd import DEPTH, LANES, aligned, padded
from hmfseg.arrays import Floats, Indices
from hmfseg.errors import ProbabilityError, ShapeError, TooLargeError
from hmfseg.limits import MAX_TABLE_ENTRIES, most_table_states

_TOLERANCE = 1e-5  # of a sum of probabilities, wide enough for float32


def _numbers(values: Any, what: str) -> Floats:
    try:
        copy = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise ShapeError(f"{what} must be a rectangular array of numbers") from None
    copy.flags.writeable = False  # a field would not notice a change
    return copy


def check_distributions(values: Floats, what: str) -> None:
    """Raise unless each row along the last axis holds probabilities that sum to 1."""
    if not (values >= 0).all():
        raise ProbabilityError(f"{what} must not be negative or NaN")
    sums = values.sum(axis=-1).ravel()
    worst = sums[np.abs(sums - 1).argmax()]
    if abs(worst - 1) > _TOLERANCE:
        raise ProbabilityError(f"each row of {what} must sum to 1, but one sums to {worst:.6g}")


def check_table_size(states: int, predecessors: int, remedy: str) -> None:
    """Raise if a table over several predecessors would be too large, and suggest `remedy`."""
    if predecessors > 1 and states ** (predecessors + 1) > MAX_TABLE_ENTRIES:
        raise TooLargeError(
            f"a table for {states} states and {predecessors} predecessors has "
            f"{states}^{predecessors + 1} entries, over the limit of {MAX_TABLE_ENTRIES:,}: "
            f"use at most {most_table_states(predecessors)} states, or {remedy}"
        )


@dataclass(frozen=True, slots=True, eq=False, init=False)
class Mixture:
    """A transition that is a weighted sum of one matrix for each predecessor.

    `p(s | a, b, ...) = weights[0] * matrices[0][a, s] + weights[1] * matrices[1][b, s] + ...`

    Parameters
    ----------
    weights : (predecessors,) array_like
        Probabilities that sum to 1.
    matrices : (predecessors, states, states) array_like
        For each predecessor, p(own state | its state). Each row sums to 1.

    Examples
    --------
    >>> mixture = Mixture([0.75, 0.25], [np.eye(2), np.eye(2)])
    >>> mixture.table()[0, 1]  # the first predecessor is in state 0, and the second in state 1
    array([0.75, 0.25])
    """

    weights: Floats  # (predecessors,)
    matrices: Floats  # (predecessors, states, states)

    def __init__(self, weights: ArrayLike, matrices: ArrayLike) -> None:
        object.__setattr__(self, "weights", _numbers(weights, "a mixture's weights"))
        object.__setattr__(self, "matrices", _numbers(matrices, "a mixture's matrices"))
        shape = self.matrices.shape
        if len(shape) != 3 or 0 in shape or shape[1] != shape[2] or self.weights.shape != shape[:1]:
            raise ShapeError(
                "a mixture needs one weight and one square matrix for each predecessor, "
                f"not shapes {self.weights.shape} and {shape}"
            )
        check_distributions(self.weights, "a mixture's weights")
        check_distributions(self.matrices, "a mixture's matrices")

    @property
    def parts(self) -> Floats:
        """The matrices times their weights."""
        return self.weights[:, None, None] * self.matrices

    def table(self) -> Floats:
        """Write the mixture out as a table.

        Returns
        -------
        array
            p(s | a, b, ...), with one axis for each predecessor and the last for the node.
        """
        count, states, _ = self.matrices.shape
        check_table_size(states, count, "a rule other than Viterbi, which writes mixtures out")
        table = np.zeros(states)
        for part in self.parts:
            table = table[..., None, :] + part
        return table


Transition = Floats | Mixture


def checked(transition: Any, what: str) -> Transition:
    """Check a transition that a caller gave, and return a read-only copy."""
    if isinstance(transition, Mixture):
        return transition
    shape = getattr(transition, "shape", ())
    if shape:  # before the copy
        check_table_size(shape[-1], len(shape) - 1, "a Mixture")
    table = _numbers(transition, what)
    if len(set(table.shape)) != 1 or not table.size:
        raise ShapeError(f"{what} has shape {table.shape}, but each axis must count the states")
    check_table_size(table.shape[-1], table.ndim - 1, "a Mixture")
    check_distributions(table, what)
    return table


def shape_of(transition: Transition) -> tuple[int, ...]:
    """Return the shape that a transition has as a table."""
    if isinstance(transition, Mixture):
        return transition.matrices.shape[-1:] * (len(transition.weights) + 1)
    return transition.shape


class Packed(NamedTuple):
    """Transitions as padded matrices: one for each part of a mixture, and one for a table.

    A table has a row for each joint state of the predecessors.
    """

    values: Floats  # (vectors, LANES)
    forward: Indices  # (transitions,): the vector at which its first matrix starts
    backward: Indices  # (transitions,): the same for the transposes
    tabled: Indices  # (transitions,): the rows of a table over several predecessors, else 0


class Bank:
    """The distinct transitions of a field."""

    def __init__(self, transitions: Sequence[Transition]) -> None:
        self.transitions = tuple(transitions)
        self.states = shape_of(transitions[0])[-1]
        self._packed: dict[tuple[np.dtype, bool], Packed] = {}

    @classmethod
    def of(cls, transitions: Sequence[ArrayLike | Mixture]) -> "Bank":
        """Check transitions, and gather them in a bank."""
        return cls([checked(each, "a transition") for each in transitions])

    def _parts(self, transition: Transition) -> Floats:
        if isinstance(transition, Mixture):
            return transition.parts
        return transition.reshape(1, -1, self.states)

    @cached_property
    def entries(self) -> Floats:
        return np.concatenate([self._parts(each).ravel() for each in self.transitions])

    @cached_property
    def smallest(self) -> float:
        """A lower bound on p(state | predecessors), over nodes that have any."""
        conditional = [each for each in self.transitions if len(shape_of(each)) > 1]
        bounds = [self._parts(each).min(axis=(1, 2)).sum() for each in conditional]
        return float(min(bounds, default=1))

    @cached_property
    def log_priors(self) -> Floats:
        """(transitions, states): the log of each that has no predecessors, and 0 for the rest."""
        priors = np.ones((len(self.transitions), self.states))
        for number, transition in enumerate(self.transitions):
            if isinstance(transition, np.ndarray) and transition.ndim == 1:
                priors[number] = transition
        with np.errstate(divide="ignore"):
            return np.log(priors)

    @cached_property
    def as_tables(self) -> "Bank":
        if not any(isinstance(each, Mixture) for each in self.transitions):
            return self
        return Bank([t.table() if isinstance(t, Mixture) else t for t in self.transitions])

    def packed(self, dtype: DTypeLike, logs: bool) -> Packed:
        """Lay the transitions out for the kernels, once for each type."""
        key = np.dtype(dtype), logs
        if key not in self._packed:
            self._packed[key] = self._pack(dtype, logs)
        return self._packed[key]

    def _pack(self, dtype: DTypeLike, logs: bool) -> Packed:
        parts = [self._parts(transition) for transition in self.transitions]
        blocks = parts + [each.transpose(0, 2, 1) for each in parts]
        shapes = [(len(b), -(-b.shape[1] // DEPTH) * DEPTH, padded(b.shape[2])) for b in blocks]
        starts = np.cumsum([0] + [a * b * c // LANES for a, b, c in shapes], dtype=np.intp)
        values = aligned((int(starts[-1]), LANES), dtype)
        values.fill(-np.inf if logs else 0)
        with np.errstate(divide="ignore"):
            for block, shape, start, end in zip(blocks, shapes, starts, starts[1:], strict=False):
                place = values[start:end].reshape(shape)[:, : block.shape[1], : block.shape[2]]
                place[...] = np.log(block) if logs else block
        tabled = [
            t.size // self.states if isinstance(t, np.ndarray) and t.ndim > 2 else 0
            for t in self.transitions
        ]
        forward, backward = starts[:-1].reshape(2, -1)
        return Packed(values, forward, backward, np.array(tabled, np.intp))
