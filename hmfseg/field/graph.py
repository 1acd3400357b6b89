"""A precedence relation (Ronse, section II.1), and the order in which messages cross it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from operator import index

import numpy as np

from hmfseg.arrays import Indices
from hmfseg.errors import PrecedenceError


@dataclass(frozen=True, eq=False)
class Graph:
    """The predecessors of node n are ``source[first[n]:first[n + 1]]``, all smaller than n."""

    first: Indices  # (nodes + 1,)
    source: Indices  # (edges,)

    @classmethod
    def from_lists(cls, predecessors: Sequence[Sequence[int]]) -> "Graph":
        """Build a graph from each node's list of predecessors, and check their order."""
        try:
            lists = [[index(source) for source in sources] for sources in predecessors]
        except TypeError:
            raise PrecedenceError("each node needs a list of node numbers, [] for none") from None
        if not lists:
            raise PrecedenceError("a field needs at least one node")
        for node, sources in enumerate(lists):
            if len(set(sources)) < len(sources):
                raise PrecedenceError(f"node {node} lists a predecessor twice")
            for source in sources:
                if not 0 <= source < node:
                    raise PrecedenceError(_disorder(lists, node, source))
        first = np.cumsum([0, *map(len, lists)], dtype=np.intp)
        return cls(first, np.array([source for sources in lists for source in sources], np.intp))

    @classmethod
    def from_slots(cls, slots: Indices) -> "Graph":
        """Build a graph from (nodes, slots) node numbers, with -1 in an empty slot."""
        filled = slots >= 0
        first = np.zeros(len(slots) + 1, np.intp)
        np.cumsum(sum(filled.T, start=first[1:]), out=first[1:])
        graph = cls(first, slots[filled].astype(np.intp, copy=False))
        if not len(slots) or (graph.source >= graph.target).any():
            raise PrecedenceError("a field needs nodes, each listed after its predecessors")
        return graph

    def __len__(self) -> int:
        return len(self.first) - 1

    def repeated(self, copies: int) -> "Graph":
        """Return copies of the graph, one after another, with no edge between them."""
        first = np.append(0, np.tile(self.arity, copies).cumsum())
        return Graph(first, (self.source + len(self) * np.arange(copies)[:, None]).ravel())

    def predecessors(self, node: int) -> list[int]:
        return list(self.source[self.first[node] : self.first[node + 1]].tolist())

    @cached_property
    def arity(self) -> Indices:
        return self.first[1:] - self.first[:-1]

    @cached_property
    def target(self) -> Indices:
        """(edges,): the node that each edge leads to."""
        return np.repeat(np.arange(len(self)), self.arity)

    @cached_property
    def roots(self) -> Indices:
        return np.flatnonzero(self.arity == 0)

    @cached_property
    def successors(self) -> Indices:
        """(nodes,): how many each has."""
        return np.bincount(self.source, minlength=len(self))

    @cached_property
    def most_successors(self) -> int:
        return int(self.successors.max())

    @cached_property
    def parent(self) -> Indices | None:
        """Each node's one predecessor, or -1. None if some node has several."""
        if len(self.source) + len(self.roots) > len(self):
            return None
        parent = np.full(len(self), -1, np.intp)
        parent[self.target] = self.source
        return parent

    @cached_property
    def outward(self) -> Indices | None:
        """The nodes' transitions from a centre outwards. None if there is an undirected cycle.

        Each transition shares at most one node with those listed before it, so one sweep inwards
        and one outwards are exact.
        """
        if self.parent is not None:
            return np.arange(len(self))
        if self.most_successors == 1:  # a bottom-up forest
            return np.arange(len(self))[::-1].copy()
        return None if len(self.source) >= len(self) else self._search_outward()

    def _search_outward(self) -> Indices | None:
        from scipy.sparse import coo_matrix, csgraph

        # Vertices 0 to n - 1 are transitions, the next n are nodes, and the last joins the parts.
        count, hub = len(self), 2 * len(self)

        def joining(*pairs: tuple[Indices, Indices]) -> coo_matrix:
            ends = np.concatenate(pairs, axis=1)
            return coo_matrix((np.ones(ends.shape[1]), tuple(ends)), shape=(hub + 1, hub + 1))

        nodes = np.arange(count)
        links = [(self.target, self.source + count), (nodes, nodes + count)]
        part = csgraph.connected_components(joining(*links), directed=False)[1]
        centres = np.unique(part[:count], return_index=True)[1]
        if len(self.source) > count - len(centres):
            return None
        whole = joining(*links, (np.full(len(centres), hub), centres))
        order = csgraph.breadth_first_order(whole, hub, directed=False)[0]
        return np.asarray(order[order < count], np.intp)


def _disorder(lists: list[list[int]], node: int, source: int) -> str:
    """Explain why `source` cannot be a predecessor of `node`."""
    if not 0 <= source < len(lists):
        return f"node {node} has predecessor {source}, but the nodes are 0 to {len(lists) - 1}"
    try:
        TopologicalSorter(dict(enumerate(lists))).prepare()
    except CycleError as error:
        return f"the precedence relation has a cycle: {' -> '.join(map(str, error.args[1]))}"
    return f"node {node} comes before its predecessor {source}: list the nodes in causal order"
