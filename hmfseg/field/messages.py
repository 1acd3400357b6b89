"""The two messages on any graph, with tables and mixtures, in float64.

*Forward* is what a node's predecessors say about it, and *backward* what it says about each of
them (Ronse, Theorem 21). The same loops run in three algebras: on scaled probabilities, on
logarithms where those could underflow, and on logarithms with maxima for sums, which is Viterbi.
"""

from math import exp, inf, log, log1p
from typing import NamedTuple

from hmfseg import simd
from hmfseg.arrays import Floats, Indices
from hmfseg.jit import helper, kernel
from hmfseg.simd import DEPTH, LANES, Row

SCALED, LOGS, MAXIMA = range(3)


class Net(NamedTuple):
    """A graph, its packed transitions, and room to work on one node at a time."""

    algebra: int
    states: int
    first: Indices
    source: Indices
    values: Floats
    forward: Indices  # (nodes,), like `backward` and `tabled`: see `transitions.Packed`
    backward: Indices
    tabled: Indices
    # Rows 0 to arity - 1 belong to the node's predecessors, and row `arity` to the node.
    heard: Floats  # what the rest of the field says about each
    said: Floats  # what this transition says about each; the last row is spare
    overlap: Floats  # (arity,): how well each part of a mixture explains the node
    joint: Floats  # (2, joint states of the predecessors)


@helper
def _plus(algebra: int, left: float, right: float) -> float:
    if algebra == SCALED:
        return left + right
    high, low = (left, right) if left > right else (right, left)
    return high + log1p(exp(low - high)) if algebra == LOGS and low > high - 40 else high


@helper
def _times(algebra: int, out: Row, left: Row, right: Row) -> float:
    """Multiply two rows, and return the total."""
    if algebra == SCALED:
        return simd.multiply(out, left, right)
    return _log_total(algebra, out, simd.add(out, left, right))


@helper
def _log_total(algebra: int, row: Row, peak: float) -> float:
    if algebra == MAXIMA or peak == -inf:
        return peak
    total = 0.0
    for state in range(row[0].shape[1]):
        if row[0][row[1], state] > peak - 40:
            total += exp(row[0][row[1], state] - peak)
    return peak + log(total)


@helper
def _normalise(algebra: int, out: Row, row: Row) -> float:
    """Copy a row so that its total is 1, and return the total that it had."""
    if algebra == SCALED:
        total = simd.multiply(out, row, 1.0)
        simd.multiply(out, out, 1 / total)
    else:
        total = _log_total(algebra, out, simd.add(out, row, 0.0))
        simd.subtract(out, out, total)
    return total


@helper
def _over(algebra: int, out: Row, left: Row, right: Row) -> None:
    if algebra == SCALED:
        simd.divide(out, left, right)
    else:
        simd.subtract(out, left, right)


@helper
def _through(algebra: int, out: Row, weights: Row, matrix: Row, height: int, columns: int) -> None:
    """Multiply a row by a matrix."""
    width = -(-columns // LANES) * LANES
    if algebra == SCALED:
        simd.sum_product(out, weights, matrix, height, width)
        return
    simd.max_sum(out, weights, matrix, height, width)
    if algebra == LOGS:
        for j in range(columns):
            peak, total = out[0][out[1], j], 0.0
            for i in range(height):
                entry = matrix[0][matrix[1] + (i * width + j) // LANES, j % LANES]
                term = weights[0][weights[1], i] + entry
                if term > peak - 40:
                    total += exp(term - peak)
            out[0][out[1], j] += log(total)


@helper
def _part_size(states: int) -> int:
    """The vectors in one packed square matrix."""
    return -(-states // DEPTH) * DEPTH * -(-states // LANES)


@helper
def _forward(net: Net, node: int, arity: int) -> None:
    """From what is heard about the predecessors, each summing to 1, fill ``said[arity]``."""
    algebra, states, said, joint = net.algebra, net.states, net.said, net.joint
    out = said, arity
    if net.tabled[node]:
        joint[0, 0], size = 1.0 if algebra == SCALED else 0.0, 1
        for i in range(arity):
            for old in range(size - 1, -1, -1):
                so_far = joint[0, old]
                for state in range(states):
                    new = net.heard[i, state]
                    new = so_far * new if algebra == SCALED else so_far + new
                    joint[0, old * states + state] = new
            size *= states
        _through(algebra, out, (joint, 0), (net.values, net.forward[node]), size, states)
        return
    simd.add(out, 0.0 if algebra == SCALED else -inf, 0.0)
    for i in range(arity):
        matrix = net.values, net.forward[node] + i * _part_size(states)
        _through(algebra, (said, i), (net.heard, i), matrix, states, states)
        if algebra == SCALED:
            simd.add(out, out, (said, i))
        else:
            for state in range(states):
                said[arity, state] = _plus(algebra, said[arity, state], said[i, state])


@helper
def _backward(net: Net, node: int, arity: int) -> None:
    """After `_forward`, and given ``heard[arity]``, fill ``said[i]`` for each predecessor."""
    algebra, states, said, joint = net.algebra, net.states, net.said, net.joint
    own, nothing = (net.heard, arity), 0.0 if algebra == SCALED else -inf
    if net.tabled[node]:
        size = net.tabled[node]
        _through(algebra, (joint, 1), own, (net.values, net.backward[node]), states, size)
        for both in range(size):
            left, right = joint[0, both], joint[1, both]
            joint[1, both] = left * right if algebra == SCALED else left + right
        for i in range(arity - 1, -1, -1):  # peel off the last predecessor, and sum it out
            size //= states
            simd.add((said, i), nothing, 0.0)
            for rest in range(size):
                total = nothing
                for state in range(states):
                    term = joint[1, rest * states + state]
                    said[i, state] = _plus(algebra, said[i, state], term)
                    total = _plus(algebra, total, term)
                joint[1, rest] = total
            _over(algebra, (said, i), (said, i), (net.heard, i))
        return
    for i in range(arity):
        net.overlap[i] = _times(algebra, (said, i), (said, i), own)
    for i in range(arity):
        others = nothing
        for j in range(arity):
            others = _plus(algebra, others, nothing if j == i else net.overlap[j])
        matrix = net.values, net.backward[node] + i * _part_size(states)
        _through(algebra, (said, i), own, matrix, states, states)
        for state in range(states):
            said[i, state] = _plus(algebra, said[i, state], others)


@helper
def _member(net: Net, node: int, i: int) -> tuple[int, int]:
    """The i-th node of a transition, and the row of the message that it gets from it."""
    edge = net.first[node] + i
    if edge < net.first[node + 1]:
        return net.source[edge], edge
    return node, len(net.source) + node


@helper
def _listen(net: Net, node: int, i: int, belief: Floats, message: Floats) -> float:
    """Fill ``heard[i]`` with a belief less this transition's share in it; return its total."""
    member, link = _member(net, node, i)
    heard = net.heard, i
    _over(net.algebra, heard, (belief, member), (message, link))
    return _normalise(net.algebra, heard, heard)


@kernel
def sweep(
    net: Net, order: Indices, belief: Floats, message: Floats, clock: Indices, tolerance: float
) -> int:
    """Renew the messages of each transition in `order` that has news; return how many had.

    A belief is the node's evidence times all its messages. ``clock[0, n]`` is when node n last
    heard a change past the relative tolerance, and ``clock[1, n]`` when its transition last spoke.
    """
    algebra, spoken, now = net.algebra, 0, 0
    for node in order:
        now = max(now, clock[1, node])
    for node in order:
        arity, news = net.first[node + 1] - net.first[node], False
        for i in range(arity + 1):
            news |= clock[0, _member(net, node, i)[0]] > clock[1, node]
        if arity == 0 or not news:
            continue
        spoken += 1
        clock[1, node] = now + spoken
        for i in range(arity + 1):
            _listen(net, node, i, belief, message)
        _forward(net, node, arity)
        _backward(net, node, arity)
        for i in range(arity + 1):
            member, link = _member(net, node, i)
            said, old, spare = (net.said, i), (message, link), (net.said, arity + 1)
            _normalise(algebra, said, said)
            _over(algebra, spare, said, old)
            rise = simd.add(spare, spare, 0.0)
            _over(algebra, spare, old, said)
            change = max(rise, simd.add(spare, spare, 0.0)) - (algebra == SCALED)
            if change > tolerance:
                clock[0, member] = now + spoken
            simd.add(old, said, 0.0)
            _times(algebra, spare, said, (net.heard, i))
            _normalise(algebra, (belief, member), spare)
    return spoken


@kernel
def measure(net: Net, belief: Floats, message: Floats) -> float:
    """Return the transitions' share of the Bethe log evidence.

    Each message gives way to what its transition heard, scaled as `Beliefs` describes.
    """
    algebra, evidence = net.algebra, 0.0
    for node in range(len(belief)):
        arity = net.first[node + 1] - net.first[node]
        if arity:
            for i in range(arity + 1):
                total = _listen(net, node, i, belief, message)
                evidence += log(total) if algebra == SCALED else total
                simd.add((message, _member(net, node, i)[1]), (net.heard, i), 0.0)
            _forward(net, node, arity)
            said, own = (net.said, arity), (message, len(net.source) + node)
            total = _times(algebra, said, said, own)
            evidence += log(total) if algebra == SCALED else total
            if algebra == SCALED:
                simd.multiply(own, own, 1 / total)
            else:
                simd.subtract(own, own, total)
    return evidence


@kernel
def advance(net: Net, evidence: Floats, before: Floats, after: Floats) -> None:
    """One forward step at each node, from the beliefs `before`. In place, it is a whole sweep."""
    for node in range(len(evidence)):
        arity, out = net.first[node + 1] - net.first[node], (after, node)
        simd.add(out, (evidence, node), 0.0)
        if arity:
            for i in range(arity):
                simd.add((net.heard, i), (before, net.source[net.first[node] + i]), 0.0)
            _forward(net, node, arity)
            _times(net.algebra, out, out, (net.said, arity))
        _normalise(net.algebra, out, out)


@kernel
def look_ahead(net: Net, evidence: Floats, filtered: Floats, belief: Floats) -> None:
    """Multiply each belief by one backward step from each successor."""
    for node in range(len(evidence)):
        arity = net.first[node + 1] - net.first[node]
        if arity:
            for i in range(arity):
                simd.add((net.heard, i), (filtered, net.source[net.first[node] + i]), 0.0)
            simd.add((net.heard, arity), (evidence, node), 0.0)
            _forward(net, node, arity)
            _backward(net, node, arity)
            for i in range(arity):
                out = belief, net.source[net.first[node] + i]
                _times(net.algebra, out, out, (net.said, i))
                _normalise(net.algebra, out, out)


@kernel
def backtrack(net: Net, outward: Indices, belief: Floats, message: Floats) -> float:
    """After a sweep inwards with maxima, leave one state in the beliefs of each table's nodes.

    Choosing a table's states together, given those already chosen, keeps ties consistent.
    Returns the sum of the chosen log transitions.
    """
    states, score = net.states, 0.0
    for node in outward:
        arity = net.first[node + 1] - net.first[node]
        if arity == 0:
            continue
        for i in range(arity + 1):
            _listen(net, node, i, belief, message)
        _forward(net, node, arity)
        said = net.said, arity
        peak, own = simd.add(said, said, (net.heard, arity)), 0
        while net.said[arity, own] < peak:
            own += 1
        weights, size = (net.joint, net.tabled[node]) if arity > 1 else (net.heard, states)
        start = net.backward[node] + own * -(-size // LANES)
        best, choice, chosen_entry = -inf, 0, -inf
        for both in range(size):
            entry = net.values[start + both // LANES, both % LANES]
            if weights[0, both] + entry > best:
                best, choice, chosen_entry = weights[0, both] + entry, both, entry
        score += chosen_entry
        choice = choice * states + own
        for i in range(arity, -1, -1):
            member = _member(net, node, i)[0]
            simd.add((belief, member), -inf, 0.0)
            belief[member, choice % states] = 0.0
            choice //= states
    return score


@kernel
def draw(net: Net, priors: Floats, uniform: Floats, drawn: Indices) -> None:
    """Draw configurations in causal order. `priors` has a row for each root, in that order."""
    states, out = net.states, (net.said, 0)
    vectors = -(-states // LANES)
    for sample in range(len(drawn)):
        root = 0
        for node in range(drawn.shape[1]):
            arity, both = net.first[node + 1] - net.first[node], 0
            simd.add(out, 0.0, 0.0)
            for i in range(arity):
                state = drawn[sample, net.source[net.first[node] + i]]
                both = both * states + state
                if not net.tabled[node]:
                    start = net.forward[node] + i * _part_size(states) + state * vectors
                    simd.add(out, out, (net.values, start))
            if arity == 0:
                simd.add(out, out, (priors, root))
                root += 1
            elif net.tabled[node]:
                simd.add(out, out, (net.values, net.forward[node] + both * vectors))
            left = uniform[sample, node] * simd.multiply(out, out, 1.0)
            for state in range(states):
                if left >= 0 and net.said[0, state] > 0:
                    drawn[sample, node] = state
                left -= net.said[0, state]
