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

Kind = tuple[int, tuple[int, ...]]  # a group, and the roles that are filled


@dataclass(frozen=True, eq=False)
class Layout:
    """A graph whose edges have roles, such as above and left, so that nodes can share matrices."""

    slots: Indices  # (nodes, roles): the predecessor in each role, or -1
    group: Indices  # (nodes,): which set of transitions it uses; quadtrees have one a level

    @classmethod
    def join(cls, layouts: Sequence["Layout"]) -> "Layout":
        """Several graphs as one, with no edge between them."""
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
    def kinds(self) -> tuple[tuple[Kind, ...], Indices]:
        """The distinct kinds of node, and which of them each node is."""
        roles = self.slots.shape[1]
        codes = self.group << roles
        for role in range(roles):
            codes += (self.slots[:, role] >= 0) << role
        used = np.bincount(codes) > 0
        kinds = tuple(
            (code >> roles, tuple(role for role in range(roles) if code >> role & 1))
            for code in np.flatnonzero(used).tolist()
        )
        return kinds, (np.cumsum(used) - 1)[codes]


def _scramble(keys: Indices) -> Indices:
    """The finaliser of SplitMix64."""
    keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
    keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
    return keys ^ keys >> 31


def edge_draws(seed: int, tree: int, top: int, left: int, rows: int, columns: int) -> Floats:
    """Uniform float32 in (0, 1): a hash of (seed, tree, row, column), whatever the window."""
    key = _scramble(np.array([int(seed) << 32 | int(tree)], np.uint64) + 0x9E3779B97F4A7C15)
    down = _scramble(key + 2 * np.arange(top, top + rows, dtype=np.uint64))
    across = _scramble(key + 2 * np.arange(left, left + columns, dtype=np.uint64) + 1)
    bits = down.astype(np.uint32)[:, None] ^ across.astype(np.uint32)
    bits *= 0x7FEB352D
    bits ^= bits >> 15
    bits *= 0x846CA68B
    bits >>= 8
    bits |= 1  # odd, so never 0 or 1/2, and 1 - u is exact
    return np.multiply(bits.view(np.int32), 2.0**-24, dtype=np.float32)


def mesh(rows: int, columns: int, corner: bool = False) -> Layout:
    """Roles: above, left and, with `corner`, above-left (Abend, Harley and Kanal)."""
    nodes = np.arange(rows * columns).reshape(rows, columns)
    slots = np.full((rows, columns, 2 + corner), -1)
    slots[1:, :, 0], slots[:, 1:, 1] = nodes[:-1], nodes[:, :-1]
    if corner:
        slots[1:, 1:, 2] = nodes[:-1, :-1]
    return Layout(slots.reshape(nodes.size, -1), np.zeros(nodes.size, np.intp))


def dependency_tree(vertical: Bools) -> Layout:
    """Roles: above where `vertical`, else left. The first row and column have no choice.

    The dual tree is that of ``~vertical``.
    """
    layout = mesh(*vertical.shape)
    inner = layout.slots.reshape(*vertical.shape, 2)[1:, 1:]
    inner[..., 0] = np.where(vertical[1:, 1:], inner[..., 0], -1)
    inner[..., 1] = np.where(vertical[1:, 1:], -1, inner[..., 1])
    return layout


def volume_mesh(planes: int, rows: int, columns: int) -> Layout:
    """Roles: the plane before, above and left. Nodes are numbered plane by plane."""
    nodes = np.arange(planes * rows * columns).reshape(planes, rows, columns)
    slots = np.full((*nodes.shape, 3), -1)
    slots[1:, ..., 0], slots[:, 1:, :, 1] = nodes[:-1], nodes[:, :-1]
    slots[:, :, 1:, 2] = nodes[..., :-1]
    return Layout(slots.reshape(nodes.size, 3), np.zeros(nodes.size, np.intp))


def volume_tree(roles: Indices) -> Layout:
    """Each node of a (planes, rows, columns) grid keeps one role of `volume_mesh`: 0, 1 or 2.

    Where that parent would lie outside the grid, the node takes its next role that does not.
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
    """A forest over a grid of leaves; each level has half the rows and columns, rounded up.

    Roles are the four quadrants, and group g joins levels g and g + 1. Levels are listed in causal
    order: leaves first if `upward`, else last.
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
    """A grid's nodes by "rows", "columns" or "diagonals", for `Field.exact_posterior`."""
    row, column = np.indices((rows, columns)).reshape(2, -1)
    lines = {"rows": row, "columns": column, "diagonals": row + column}
    if by not in lines:
        raise FieldError(f"a scan is by one of {', '.join(lines)}, not {by!r}")
    return np.argsort(lines[by], kind="stable")


def chain(nodes: int, start: Floats, matrix: Floats) -> Field:
    """An ordinary hidden Markov chain."""
    graph = Graph.from_slots(np.arange(-1, nodes - 1)[:, None])
    return Field.sharing(graph, Bank.of([start, matrix]), graph.arity)
