"""The graphs of images, built without a loop over nodes. Grids are numbered row by row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hmfseg.arrays import Bools, Floats, Indices
from hmfseg.errors import FieldError
from hmfseg.field.field import Field
from hmfseg.field.graph import Graph
from hmfseg.field.transitions import Bank

NodeType = tuple[int, tuple[int, ...]]  # a group, and the roles that are filled


@dataclass(frozen=True, eq=False)
class Layout:
    """A graph whose edges have roles, such as above and left, so that nodes can share matrices.

    Parameters
    ----------
    slots : (nodes, roles) array of int
        The predecessor in each role, or -1.
    group : (nodes,) array of int
        Which set of transitions each node uses. A quadtree has one for each pair of levels.

    Examples
    --------
    >>> Layout(np.array([[-1], [0]]), np.zeros(2, int)).graph.predecessors(1)
    [0]
    """

    slots: Indices
    group: Indices

    @classmethod
    def join(cls, layouts: Sequence["Layout"]) -> "Layout":
        """Join several graphs into one, with no edge between them."""
        starts = np.cumsum([0] + [len(each.group) for each in layouts[:-1]])
        slots = [
            np.where(each.slots < 0, -1, each.slots + start)
            for each, start in zip(layouts, starts, strict=True)
        ]
        return cls(np.concatenate(slots), np.concatenate([each.group for each in layouts]))

    @cached_property
    def graph(self) -> Graph:
        return Graph.from_slots(self.slots)

    @cached_property
    def node_types(self) -> tuple[tuple[NodeType, ...], Indices]:
        """The distinct types of node, and which of them each node is."""
        roles = self.slots.shape[1]
        codes = self.group << roles
        for role in range(roles):
            codes += (self.slots[:, role] >= 0) << role
        used = np.bincount(codes) > 0
        node_types = tuple(
            (code >> roles, tuple(role for role in range(roles) if code >> role & 1))
            for code in np.flatnonzero(used).tolist()
        )
        return node_types, (np.cumsum(used) - 1)[codes]


def _scramble(keys: Indices) -> Indices:
    """Mix the bits of each key with the finaliser of SplitMix64."""
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    return keys ^ keys >> 31


def edge_draws(seed: int, tree: int, top: int, left: int, rows: int, columns: int) -> Floats:
    """Draw a uniform number for each node, which does not depend on the window around it.

    Parameters
    ----------
    seed, tree : int
        With the node's row and column, these are hashed to give its number.
    top, left, rows, columns : int
        The window's first row and column, and its shape.

    Returns
    -------
    (rows, columns) array of float32
        Numbers between 0 and 1, never equal to either or to 1/2.

    Examples
    --------
    >>> whole = edge_draws(0, 0, top=0, left=0, rows=4, columns=4)
    >>> np.array_equal(edge_draws(0, 0, top=2, left=1, rows=2, columns=3), whole[2:, 1:])
    True
    """
    return stacked_draws(seed, range(tree, tree + 1), top, left, rows, columns)[0]


def stacked_draws(seed: int, trees: range, top: int, left: int, rows: int, columns: int) -> Floats:
    """Return the `edge_draws` of several trees at once, as (trees, rows, columns)."""
    pairs = np.array([[int(seed) << 32 | tree] for tree in trees], np.uint64)
    keys = _scramble(pairs + 0x9E3779B97F4A7C15)
    down = _scramble(keys + 2 * np.arange(top, top + rows, dtype=np.uint64))
    across = _scramble(keys + 2 * np.arange(left, left + columns, dtype=np.uint64) + 1)
    bits = down.astype(np.uint32)[:, :, None] ^ across.astype(np.uint32)[:, None]
    bits *= 0x7FEB352D
    bits ^= bits >> 15
    bits *= 0x846CA68B
    bits >>= 8
    bits |= 1  # odd, so never 0 or 1/2, and 1 - u is exact
    return np.multiply(bits.view(np.int32), 2.0**-24, dtype=np.float32)


def mesh(rows: int, columns: int, corner: bool = False) -> Layout:
    """Build the Markov mesh of Abend, Harley and Kanal.

    Parameters
    ----------
    rows, columns : int
        The shape of the grid.
    corner : bool, default False
        Also make the node above and to the left a predecessor.

    Returns
    -------
    Layout
        Its roles are above, left and, with `corner`, above-left.

    Examples
    --------
    >>> mesh(2, 2).slots.tolist()
    [[-1, -1], [-1, 0], [0, -1], [1, 2]]
    """
    nodes = np.arange(rows * columns).reshape(rows, columns)
    slots = np.full((rows, columns, 2 + corner), -1)
    slots[1:, :, 0], slots[:, 1:, 1] = nodes[:-1], nodes[:, :-1]
    if corner:
        slots[1:, 1:, 2] = nodes[:-1, :-1]
    return Layout(slots.reshape(nodes.size, -1), np.zeros(nodes.size, np.intp))


def dependency_tree(vertical: Bools) -> Layout:
    """Build a tree in which each node's parent is the node above it or the node on its left.

    Parameters
    ----------
    vertical : (rows, columns) array of bool
        True where the parent is above. The first row and column have no choice. The dual tree is
        that of ``~vertical``.

    Returns
    -------
    Layout
        Its roles are above and left.

    Examples
    --------
    >>> dependency_tree(np.ones((2, 2), bool)).graph.parent.tolist()
    [-1, 0, 0, 1]
    """
    layout = mesh(*vertical.shape)
    inner = layout.slots.reshape(*vertical.shape, 2)[1:, 1:]
    inner[..., 0] = np.where(vertical[1:, 1:], inner[..., 0], -1)
    inner[..., 1] = np.where(vertical[1:, 1:], -1, inner[..., 1])
    return layout


def volume_mesh(planes: int, rows: int, columns: int) -> Layout:
    """Build the Markov mesh of a volume, whose nodes are numbered plane by plane.

    Parameters
    ----------
    planes, rows, columns : int
        The shape of the grid.

    Returns
    -------
    Layout
        Its roles are the plane before, above and left.

    Examples
    --------
    >>> volume_mesh(2, 2, 2).slots[-1].tolist()
    [3, 5, 6]
    """
    nodes = np.arange(planes * rows * columns).reshape(planes, rows, columns)
    slots = np.full((*nodes.shape, 3), -1)
    slots[1:, ..., 0], slots[:, 1:, :, 1] = nodes[:-1], nodes[:, :-1]
    slots[:, :, 1:, 2] = nodes[..., :-1]
    return Layout(slots.reshape(nodes.size, 3), np.zeros(nodes.size, np.intp))


def volume_tree(roles: Indices) -> Layout:
    """Build a tree in which each node keeps one of its predecessors in `volume_mesh`.

    Parameters
    ----------
    roles : (planes, rows, columns) array of int
        0 for the plane before, 1 for above and 2 for left. Where that parent would lie outside the
        grid, the node takes its next role that does not.

    Returns
    -------
    Layout
        Its roles are those of `volume_mesh`.

    Examples
    --------
    >>> volume_tree(np.zeros((2, 1, 2), int)).graph.parent.tolist()
    [-1, 0, 0, 1]
    """
    if roles.ndim != 3 or not np.isin(roles, range(3)).all():
        raise FieldError("the roles must be (planes, rows, columns) of 0, 1 and 2")
    layout = volume_mesh(*roles.shape)
    nodes, chosen = np.arange(roles.size), roles.ravel().astype(np.intp)
    for _ in range(2):
        chosen = (chosen + (layout.slots[nodes, chosen] < 0)) % 3
    layout.slots[chosen[:, None] != np.arange(3)] = -1
    return layout


def quadtree(rows: int, columns: int, levels: int, upward: bool) -> Layout:
    """Build a forest of quadtrees, in which each level has half the rows and columns, rounded up.

    Parameters
    ----------
    rows, columns : int
        The shape of the grid of leaves.
    levels : int
        The number of levels, including the leaves.
    upward : bool
        If True, children precede their parent and the leaves are listed first. Otherwise the
        parent precedes its children and the leaves are listed last.

    Returns
    -------
    Layout
        Its roles are the four quadrants, and group g joins levels g and g + 1.

    Examples
    --------
    >>> quadtree(2, 2, levels=2, upward=True).graph.predecessors(4)
    [0, 1, 2, 3]
    """
    shapes = [(-(-rows // 2**level), -(-columns // 2**level)) for level in range(levels)]
    sizes = [height * width for height, width in shapes]
    slots, group = np.full((sum(sizes), 4), -1), np.zeros(sum(sizes), np.intp)
    nodes = [
        np.arange(size).reshape(shape) + sum(sizes[:level] if upward else sizes[level + 1 :])
        for level, (size, shape) in enumerate(zip(sizes, shapes, strict=True))
    ]
    for level in range(levels - 1):
        for role in range(4):
            children = nodes[level][role // 2 :: 2, role % 2 :: 2]
            parents = nodes[level + 1][: children.shape[0], : children.shape[1]]
            earlier, later = (children, parents) if upward else (parents, children)
            slots[later, role], group[later] = earlier, level
    return Layout(slots, group)


def scan(rows: int, columns: int, by: str) -> Indices:
    """List a grid's nodes in a causal order, for `Field.exact_posterior`.

    Parameters
    ----------
    rows, columns : int
        The shape of the grid.
    by : {"rows", "columns", "diagonals"}
        The lines that are listed one after another.

    Returns
    -------
    (rows * columns,) array of int
        The nodes' numbers.

    Examples
    --------
    >>> scan(2, 3, "columns").tolist()
    [0, 3, 1, 4, 2, 5]
    """
    row, column = np.indices((rows, columns)).reshape(2, -1)
    lines = {"rows": row, "columns": column, "diagonals": row + column}
    if by not in lines:
        raise FieldError(f"a scan is by one of {', '.join(lines)}, not {by!r}")
    return np.argsort(lines[by], kind="stable")


def chain(nodes: int, start: Floats, matrix: Floats) -> Field:
    """Build an ordinary hidden Markov chain.

    Parameters
    ----------
    nodes : int
        The length of the chain.
    start : (states,) array
        The prior of the first node.
    matrix : (states, states) array
        p(own state | the state of the node before).

    Returns
    -------
    Field
        Its nodes share the matrix.

    Examples
    --------
    >>> chain(3, np.array([1.0, 0.0]), np.array([[0.0, 1.0], [1.0, 0.0]])).sample().tolist()
    [0, 1, 0]
    """
    graph = Graph.from_slots(np.arange(-1, nodes - 1)[:, None])
    return Field.sharing(graph, Bank.of([start, matrix]), graph.arity)
