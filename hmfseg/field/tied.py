"""Transitions that all nodes of a layout share, and the counts from which EM learns them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.errors import ShapeError
from hmfseg.field.counting import expected_counts
from hmfseg.field.evidence import Beliefs
from hmfseg.field.field import Field
from hmfseg.field.structures import Kind, Layout
from hmfseg.field.transitions import Bank, Mixture, Transition


@dataclass(frozen=True, eq=False)
class Transitions:
    """Probabilities, or counts of the same shapes.

    A node with every role filled uses its group's table, or without tables the weighted mixture of
    its matrices. Any other node mixes the matrices of its filled roles equally.
    """

    start: Floats  # (states,): for nodes with no predecessor
    matrices: Floats  # (groups, roles, states, states)
    weights: Floats  # (groups, roles)
    tables: Floats | None = None  # (groups, states of each role..., states)

    def __post_init__(self) -> None:
        shape, states = self.weights.shape, self.start.shape
        if not (
            (len(shape), len(states)) == (2, 1)
            and self.matrices.shape == shape + 2 * states
            and self.matrices.size
            and (self.tables is None or self.tables.shape == shape[:1] + (shape[1] + 1) * states)
        ):
            raise ShapeError("the start, matrices, weights and tables disagree in shape")

    @property
    def arrays(self) -> list[Floats]:
        arrays = [self.start, self.matrices, self.weights]
        return arrays if self.tables is None else [*arrays, self.tables]

    def __add__(self, other: "Transitions") -> "Transitions":
        return Transitions(*(a + b for a, b in zip(self.arrays, other.arrays, strict=True)))

    def normalised(self) -> "Transitions":
        """The probabilities that make these counts most likely."""
        return Transitions(*(each / each.sum(axis=-1, keepdims=True) for each in self.arrays))

    def log_probability(self, counts: "Transitions") -> float:
        pairs = zip(counts.arrays, self.arrays, strict=True)
        return float(sum((count * np.log(share)).sum() for count, share in pairs))

    def _of(self, group: int, roles: tuple[int, ...]) -> Transition:
        if len(roles) < 2:
            return self.matrices[group, roles[0]] if roles else self.start
        if len(roles) < self.weights.shape[1]:
            return Mixture(np.full(len(roles), 1 / len(roles)), self.matrices[group, roles])
        if self.tables is None:
            return Mixture(self.weights[group], self.matrices[group])
        return np.asarray(self.tables[group])

    def field(self, layout: Layout) -> Field:
        kinds, which = layout.kinds
        if (needed := (kinds[-1][0] + 1, layout.slots.shape[1])) != self.weights.shape:
            raise ShapeError(f"the layout has (groups, roles) {needed}, not {self.weights.shape}")
        return Field.sharing(layout.graph, self._bank(kinds), which)

    def _bank(self, kinds: tuple[Kind, ...]) -> Bank:
        if kinds not in self._banks:
            self._banks[kinds] = Bank.of([self._of(*kind) for kind in kinds])
        return self._banks[kinds]

    @cached_property
    def _banks(self) -> dict[tuple[Kind, ...], Bank]:
        """Checked and packed once, for all the trees of all the images."""
        return {}

    def counts(self, layout: Layout, beliefs: Beliefs) -> "Transitions":
        """How often each entry is expected to be used, given the beliefs of `field(layout)`."""
        counts, (kinds, which) = Transitions(*map(np.zeros_like, self.arrays)), layout.kinds
        found = expected_counts(layout.graph, self._bank(kinds), which, beliefs)
        for (group, roles), each in zip(kinds, found, strict=True):
            is_full = len(roles) == self.weights.shape[1] > 1
            if not roles:
                counts.start[:] += each
            elif is_full and counts.tables is not None:
                counts.tables[group] += each
            else:
                counts.matrices[group, roles] += each
                if is_full:
                    counts.weights[group] += each.sum(axis=(1, 2))
        return counts
