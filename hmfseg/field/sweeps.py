"""Ronse's five rules (chapter III), Viterbi and sampling, as schedules of the two messages."""

from dataclasses import replace
from math import inf, log

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field import messages
from hmfseg.field.evidence import Beliefs, Problem, possible
from hmfseg.field.messages import LOGS, MAXIMA, SCALED, Net
from hmfseg.simd import aligned, padded

SAFE_SWING = log(1e120)  # a belief may swing down this far and then up again, and stay precise
# Around loops, sweeps stop when no message changes by this share, or at the cap.
TOLERANCE = {"float32": 1e-2, "float64": 1e-8}
MAX_SWEEPS = {"float32": 30, "float64": 500}


def _net(problem: Problem, algebra: int | None = None) -> Net:
    if algebra is None:
        algebra = SCALED if problem.log_swing < SAFE_SWING else LOGS
    graph, states = problem.graph, problem.bank.states
    values, *places = problem.bank.packed(np.float64, logs=algebra != SCALED)
    forward, backward, tabled = (each[problem.which] for each in places)
    arity = int(graph.arity.max())
    heard, said = aligned((2, arity + 2, padded(states)), np.float64)
    joint = aligned((2, padded(int(tabled.max()))), np.float64)
    joint.fill(0)
    room = heard, said, np.empty(arity), joint
    return Net(algebra, states, graph.first, graph.source, values, forward, backward, tabled, *room)


def _rows(problem: Problem, count: int) -> Floats:
    return aligned((count, padded(problem.bank.states)), np.float64)


def _evidence(problem: Problem, net: Net) -> Floats:
    evidence = _rows(problem, len(problem.graph))
    if net.algebra == SCALED:
        problem.write_scaled(evidence)
    else:
        peaks = problem.write_logs(evidence).max(axis=1, keepdims=True)
        possible(peaks.min())
        evidence -= peaks
    return evidence


def _probabilities(problem: Problem, net: Net, belief: Floats) -> Floats:
    if net.algebra == LOGS:
        possible(belief.max(axis=1).min())
        belief = np.exp(belief)
    return problem.trimmed(belief)


def block(problem: Problem, order: int) -> Floats:
    """p(state | observations at most `order` steps back). Order 0 is the closest value rule."""
    net = _net(problem)
    unseen = replace(problem, log_likelihood=np.zeros_like(problem.log_likelihood))
    before, after = _rows(problem, len(problem.graph)), _evidence(unseen, net)
    messages.advance(net, after, before, before)
    evidence = _evidence(problem, net)
    for step in range(order + 1):
        messages.advance(net, evidence, before, after)
        before, after = after, before
        if step < order and np.array_equal(before, after):
            break
    return _probabilities(problem, net, before)


def sequential(problem: Problem, look_ahead: bool) -> Floats:
    """p(state | observations of its whole past), or of its successors' pasts too."""
    net = _net(problem)
    evidence, belief = _evidence(problem, net), _rows(problem, len(problem.graph))
    messages.advance(net, evidence, belief, belief)
    if look_ahead:
        messages.look_ahead(net, evidence, belief.copy(), belief)
    return _probabilities(problem, net, belief)


def _silence(problem: Problem, net: Net) -> tuple[Floats, Indices]:
    """Messages that say nothing, and a clock by which every transition has news."""
    graph = problem.graph
    message = _rows(problem, len(graph.source) + len(graph))
    message.fill(net.algebra == SCALED)
    clock = np.zeros((2, len(graph)), np.intp)
    clock[1] = -1
    return message, clock


def smooth(problem: Problem) -> Beliefs:
    """The global rule: exact without undirected cycles, and loopy belief propagation with them."""
    net, graph = _net(problem), problem.graph
    belief, (message, clock) = _evidence(problem, net), _silence(problem, net)
    converged = True
    if graph.outward is not None:
        for order in (graph.outward[::-1].copy(), graph.outward):
            clock[1] = -1
            messages.sweep(net, order, belief, message, clock, inf)
    else:
        precision = problem.log_likelihood.dtype.name
        orders = np.arange(len(graph)), np.arange(len(graph))[::-1].copy()
        converged = any(
            not messages.sweep(net, orders[turn % 2], belief, message, clock, TOLERANCE[precision])
            for turn in range(MAX_SWEEPS[precision])
        )
    lone = (graph.arity == 0) & (graph.successors == 0)  # no message has normalised these
    if net.algebra == SCALED:
        belief[lone] /= belief[lone].sum(axis=1, keepdims=True)
    else:
        possible(belief.max(axis=1).min())
        belief[lone] -= np.logaddexp.reduce(belief[lone], axis=1, keepdims=True)
    evidence = _node_evidence(problem, net, belief, message)
    evidence = possible(evidence + messages.measure(net, belief, message))
    incoming, own = np.split(message[:, : net.states], [len(graph.source)])
    probabilities = _probabilities(problem, net, belief)
    return Beliefs(probabilities, evidence, converged, incoming, own, net.algebra == LOGS)


def _node_evidence(problem: Problem, net: Net, belief: Floats, message: Floats) -> float:
    """The log of what normalising took out of the beliefs, read off each node's best state."""
    best = belief.argmax(axis=1)
    heard = message[np.arange(len(message)), np.append(best[problem.graph.source], best)]
    kept = belief[np.arange(len(best)), best]
    if net.algebra == SCALED:
        heard, kept = np.log(heard), np.log(kept)
    return _log_evidence_of(problem, best) + float(heard.sum() - kept.sum())


def _log_evidence_of(problem: Problem, states: Indices) -> float:
    """The log likelihoods of these states, and the log priors of the roots among them."""
    seen = problem.log_likelihood[np.arange(len(states)), states].sum(dtype=np.float64)
    return float(seen + problem.bank.log_priors[problem.which, states].sum())


def viterbi(problem: Problem, outward: Indices) -> tuple[Indices, float]:
    # A maximum does not pass through a mixture's sum.
    problem = replace(problem, bank=problem.bank.as_tables)
    net = _net(problem, MAXIMA)
    belief, (message, clock) = _evidence(problem, net), _silence(problem, net)
    messages.sweep(net, outward[::-1].copy(), belief, message, clock, inf)
    possible(belief.max(axis=1).min())
    score = messages.backtrack(net, outward, belief, message)
    states = belief.argmax(axis=1)
    return states, score + _log_evidence_of(problem, states)


def sample(problem: Problem, uniform: Floats) -> Indices:
    """One configuration for each row of `uniform`, from a problem with no observations."""
    net, drawn = _net(problem, SCALED), np.zeros(uniform.shape, np.intp)
    messages.draw(net, _evidence(problem, net)[problem.graph.roots], uniform, drawn)
    return drawn
