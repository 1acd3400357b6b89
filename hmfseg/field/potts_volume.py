"""The ensemble of dependency trees on a grid of three dimensions, with Potts transitions.

Jiten and Merialdo (2007) let a node's parent lie in the plane before, and took a vote of Viterbi
configurations. That is `votes`; `posterior` averages the trees' exact posteriors, 16 at once.
"""

import numpy as np

from hmfseg.arrays import Array, Floats
from hmfseg.errors import ProbabilityError, ShapeError
from hmfseg.field.graph import Graph
from hmfseg.field.potts_trees import GROUP, SLOTS, Axes, PottsTrees, flip
from hmfseg.field.structures import edge_draws, volume_tree
from hmfseg.field.volume_lanes import VolumeLattice, add_posteriors


class PottsVolume(PottsTrees):
    """Random dependency trees on a grid whose nodes are numbered plane by plane, and row by row.

    An array over edges is (3, planes, rows, columns): each node's edge to the plane before, to the
    node above, and to the node on its left. `change` is the chance that a node takes one given
    state other than its parent's, from `SMALLEST` to 1 / states. A node chooses its parent in
    proportion to the positive `lean`: a weight for each edge, or for each of the three directions.
    `corner` places the grid in its volume, so that overlapping bricks draw alike.
    """

    _corners = (), (-3, -2, -1), (-3, -1), (-2,), (-3,), (-2, -1), (-1,), (-3, -2)  # in opposites
    _add_posteriors = add_posteriors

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
        super().__init__(states, change, trees, seed)
        self._lean = (
            weights
            if weights.ndim == 4
            else weights[:, None, None, None] * np.ones_like(self._change)
        )
        self._slots = np.empty(self.shape, np.uint16)
        for plane, slots in enumerate(self._slots, corner[0]):
            slots[:] = edge_draws(seed, 2 + plane, *corner[1:], *slots.shape) * SLOTS

    def _seen_from(self, axes: Axes, change: Array) -> VolumeLattice:
        lean, slots = self._flip_edges(self._lean, axes), flip(self._slots, axes)
        return VolumeLattice(lean, slots, self._flip_edges(change, axes))

    def _tree(self, grid: VolumeLattice, draws: Floats) -> tuple[Graph, Array]:
        lean = grid.lean.copy()
        lean[0, 0] = lean[1, :, 0] = lean[2, :, :, 0] = 0
        bounds = lean.cumsum(axis=0)
        roles = (draws[grid.slots] * bounds[2] >= bounds[:2]).sum(axis=0)
        return volume_tree(roles).graph, np.take_along_axis(grid.change, roles[None], 0)
