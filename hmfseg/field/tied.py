"""Transitions that all nodes of a layout share, and the counts from which EM learns them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmfseg.arrays import Floats
from hmfseg.errors import ShapeError
from hmfseg.field.counting import expected_counts
from hmfseg.field.evidence import Beliefs
from hmfseg.field.field import Field
from hmfseg.field.structures import Layout, NodeType
from hmfseg.field.transitions import Bank, Mixture, Transition


@dataclass(frozen=True, eq=False)
class Transitions:
    """Transition probabilities that all nodes of a `Layout` share, or counts of the same shapes.

    A node with every role filled uses its group's table, or without tables the weighted mixture of
    its matrices. Any other node mixes the matrices of its filled roles equally.

    Parameters
    ----------
    start : (states,) array
        The prior of a node with no predecessor.
    matrices : (groups, roles, states, states) array
        p(own state | the state of the predecessor in that role).
    weights : (groups, roles) array
        The weights of the mixture.
    tables : (groups, states, ..., states) array, optional
        One axis for each role, and the last for the node.

    Examples
    --------
    >>> from hmfseg.field.structures import mesh
    >>> matrices = np.tile([[0.9, 0.1], [0.2, 0.8]], (1, 2, 1, 1))
    >>> shared = Transitions(np.array([0.5, 0.5]), matrices, np.full((1, 2), 0.5))
    >>> field = shared.field(mesh(3, 4))
    >>> field.nodes, field.has_loops
    (12, True)
    """

    start: Floats
    matrices: Floats
    weights: Floats
    tables: Floats | None = None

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
        """Return the probabilities that make these counts most likely."""
        return Transitions(*(each / each.sum(axis=-1, keepdims=True) for each in self.arrays))

    def log_probability(self, counts: "Transitions") -> float:
        """Return the log probability of these counts under the transitions."""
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
        """Build the field that has these transitions on the layout's graph."""
        node_types, which = layout.node_types
        if (needed := (node_types[-1][0] + 1, layout.slots.shape[1])) != self.weights.shape:
            raise ShapeError(f"the layout has (groups, roles) {needed}, not {self.weights.shape}")
        return Field.sharing(layout.graph, self._bank(node_types), which)

    def _bank(self, node_types: tuple[NodeType, ...]) -> Bank:
        if node_types not in self._banks:
            self._banks[node_types] = Bank.of([self._of(*node_type) for node_type in node_types])
        return self._banks[node_types]

    @cached_property
    def _banks(self) -> dict[tuple[NodeType, ...], Bank]:
        """Checked and packed once, for all the trees of all the images."""
        return {}

    def counts(self, layout: Layout, beliefs: Beliefs) -> "Transitions":
        """Count the expected uses of each entry, given the beliefs of `field(layout)`."""
        counts = Transitions(*map(np.zeros_like, self.arrays))
        node_types, which = layout.node_types
        found = expected_counts(layout.graph, self._bank(node_types), which, beliefs)
        for (group, roles), each in zip(node_types, found, strict=True):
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
