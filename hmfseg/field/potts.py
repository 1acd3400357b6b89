"""The ensemble of dependency trees on a plane, with Potts transitions."""

from functools import lru_cache

import numpy as np

from hmfseg.arrays import Array, Floats, Indices
from hmfseg.errors import ShapeError
from hmfseg.field.graph import Graph
from hmfseg.field.lanes import Lattice, add_posteriors
from hmfseg.field.potts_trees import GROUP, SLOTS, Axes, PottsTrees, flip
from hmfseg.field.structures import dependency_tree, edge_draws


class PottsEnsemble(PottsTrees):
    """Random dependency trees, in dual pairs, on a grid whose nodes are numbered row by row.

    An array over edges is (2, rows, columns): each node's edge to the node above, then to the
    node on its left. `change` is such an array: the chance that a node takes one given state other
    than its parent's, from `SMALLEST` to 1 / states. `lean` is each node's chance of taking its
    parent along the vertical edge. Or it is a positive weight for each edge, and a node chooses in
    proportion. `corner` places the grid in its image, so that overlapping windows draw alike.

    Likelihoods count as at least `SMALLEST` of their node's sum. The transpose of a (states, nodes)
    float32 array is the fastest input, and results come back in that form.
    """

    _corners = (), (-2, -1), (-1,), (-2,)
    _add_posteriors = add_posteriors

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
        super().__init__(states, change, trees, seed)
        self._lean, self._slots = np.asarray(lean, np.float32), _slots(seed, *corner, *shape)

    def _seen_from(self, axes: Axes, change: Array) -> Lattice:
        if self._lean.ndim == 3:
            vertical, horizontal = self._flip_edges(self._lean, axes)
            lean = vertical / (vertical + horizontal)
        else:
            lean = flip(np.full(self.shape, self._lean), axes)
        lean[0], lean[:, 0] = 0, 1
        return Lattice(lean, flip(self._slots, axes), *self._flip_edges(change, axes))

    def _tree(self, grid: Lattice, draws: Floats) -> tuple[Graph, Array]:
        vertical = draws[grid.slots] < grid.lean
        change = np.where(vertical, grid.vertical_change, grid.horizontal_change)
        return dependency_tree(vertical).graph, change


def compile_for(states: int) -> None:
    """Have the global rule ready, which is compiled apart for each small number of states."""
    change = np.ones((2, 2, 2), np.float32)
    PottsEnsemble(states, change, change).posterior(np.zeros((4, states), np.float32))


@lru_cache(maxsize=1)  # the images of a folder often have one size
def _slots(seed: int, top: int, left: int, rows: int, columns: int) -> Indices:
    return (edge_draws(seed, 0, top, left, rows, columns) * SLOTS).astype(np.uint16)
