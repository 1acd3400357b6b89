"""Ronse's five rules (chapter III), Viterbi and sampling, as schedules of the two messages."""

from dataclasses import replace
from math import inf, log

import numpy as np

from hmfseg._kernels.simd import aligned, padded
from hmfseg.arrays import Floats, Indices
from hmfseg.field import messages
from hmfseg.field.evidence import Beliefs, Problem, check_possible
from hmfseg.field.messages import LOGS, MAXIMA, SCALED, FactorGraph

SAFE_LOG_RANGE = log(1e120)  # a belief may fall this far and then rise again, and stay precise
# Around loops, sweeps stop when no message changes by this share, or at the cap.
TOLERANCE = {"float32": 1e-2, "float64": 1e-8}
MAX_SWEEPS = {"float32": 30, "float64": 500}


def _factor_graph(problem: Problem, algebra: int | None = None) -> FactorGraph:
    """Pack a problem for the kernels, by default in the fastest algebra that is safe."""
    if algebra is None:
        algebra = SCALED if problem.log_dynamic_range < SAFE_LOG_RANGE else LOGS
    graph, states = problem.graph, problem.bank.states
    values, *places = problem.bank.packed(np.float64, logs=algebra != SCALED)
    forward, backward, tabled = (each[problem.which] for each in places)
    arity = int(graph.arity.max())
    incoming, outgoing = aligned((2, arity + 2, padded(states)), np.float64)
    joint = aligned((2, padded(int(tabled.max()))), np.float64)
    joint.fill(0)
    workspace = incoming, outgoing, np.empty(arity), joint
    packed = values, forward, backward, tabled
    return FactorGraph(algebra, states, graph.first, graph.source, *packed, *workspace)


def _rows(problem: Problem, count: int) -> Floats:
    return aligned((count, padded(problem.bank.states)), np.float64)


def _evidence(problem: Problem, factors: FactorGraph) -> Floats:
    evidence = _rows(problem, len(problem.graph))
    if factors.algebra == SCALED:
        problem.write_scaled(evidence)
    else:
        peaks = problem.write_logs(evidence).max(axis=1, keepdims=True)
        check_possible(peaks.min())
        evidence -= peaks
    return evidence


def _probabilities(problem: Problem, factors: FactorGraph, belief: Floats) -> Floats:
    if factors.algebra == LOGS:
        check_possible(belief.max(axis=1).min())
        belief = np.exp(belief)
    return problem.trimmed(belief)


def block(problem: Problem, order: int) -> Floats:
    """Return p(state | observations at most `order` steps back). Order 0 is the closest rule."""
    factors = _factor_graph(problem)
    unseen = replace(problem, log_likelihood=np.zeros_like(problem.log_likelihood))
    before, after = _rows(problem, len(problem.graph)), _evidence(unseen, factors)
    messages.advance(factors, after, before, before)
    evidence = _evidence(problem, factors)
    for step in range(order + 1):
        messages.advance(factors, evidence, before, after)
        before, after = after, before
        if step < order and np.array_equal(before, after):
            break
    return _probabilities(problem, factors, before)


def sequential(problem: Problem, look_ahead: bool) -> Floats:
    """Return p(state | observations of its whole past), or of its successors' pasts too."""
    factors = _factor_graph(problem)
    evidence, belief = _evidence(problem, factors), _rows(problem, len(problem.graph))
    messages.advance(factors, evidence, belief, belief)
    if look_ahead:
        messages.look_ahead(factors, evidence, belief.copy(), belief)
    return _probabilities(problem, factors, belief)


def _uniform_messages(problem: Problem, factors: FactorGraph) -> tuple[Floats, Indices]:
    """Return uniform messages, and a clock by which every transition needs an update."""
    graph = problem.graph
    message = _rows(problem, len(graph.source) + len(graph))
    message.fill(factors.algebra == SCALED)
    clock = np.zeros((2, len(graph)), np.intp)
    clock[1] = -1
    return message, clock


def smooth(problem: Problem) -> Beliefs:
    """Apply the global rule: exactly, or with undirected cycles by loopy belief propagation."""
    factors, graph = _factor_graph(problem), problem.graph
    belief, (message, clock) = _evidence(problem, factors), _uniform_messages(problem, factors)
    converged = True
    if graph.outward is not None:
        for order in (graph.outward[::-1].copy(), graph.outward):
            clock[1] = -1
            messages.sweep(factors, order, belief, message, clock, inf)
    else:
        precision = problem.log_likelihood.dtype.name
        orders = np.arange(len(graph)), np.arange(len(graph))[::-1].copy()
        converged = any(
            not messages.sweep(
                factors, orders[turn % 2], belief, message, clock, TOLERANCE[precision]
            )
            for turn in range(MAX_SWEEPS[precision])
        )
    lone = (graph.arity == 0) & (graph.successors == 0)  # no message has normalised these
    if factors.algebra == SCALED:
        belief[lone] /= belief[lone].sum(axis=1, keepdims=True)
    else:
        check_possible(belief.max(axis=1).min())
        belief[lone] -= np.logaddexp.reduce(belief[lone], axis=1, keepdims=True)
    evidence = _node_evidence(problem, factors, belief, message)
    evidence = check_possible(evidence + messages.bethe_log_evidence(factors, belief, message))
    incoming, own = np.split(message[:, : factors.states], [len(graph.source)])
    probabilities = _probabilities(problem, factors, belief)
    return Beliefs(probabilities, evidence, converged, incoming, own, factors.algebra == LOGS)


def _node_evidence(
    problem: Problem, factors: FactorGraph, belief: Floats, message: Floats
) -> float:
    """Return the log of what normalising took from the beliefs, read off each best state."""
    best = belief.argmax(axis=1)
    incoming = message[np.arange(len(message)), np.append(best[problem.graph.source], best)]
    kept = belief[np.arange(len(best)), best]
    if factors.algebra == SCALED:
        incoming, kept = np.log(incoming), np.log(kept)
    return _log_evidence_of(problem, best) + float(incoming.sum() - kept.sum())


def _log_evidence_of(problem: Problem, states: Indices) -> float:
    """Sum the log likelihoods of these states, and the log priors of the roots among them."""
    seen = problem.log_likelihood[np.arange(len(states)), states].sum(dtype=np.float64)
    return float(seen + problem.bank.log_priors[problem.which, states].sum())


def viterbi(problem: Problem, outward: Indices) -> tuple[Indices, float]:
    """Return the most probable states and their log probability, by max-product."""
    # A maximum does not pass through a mixture's sum.
    problem = replace(problem, bank=problem.bank.as_tables)
    factors = _factor_graph(problem, MAXIMA)
    belief, (message, clock) = _evidence(problem, factors), _uniform_messages(problem, factors)
    messages.sweep(factors, outward[::-1].copy(), belief, message, clock, inf)
    check_possible(belief.max(axis=1).min())
    score = messages.backtrack(factors, outward, belief, message)
    states = belief.argmax(axis=1)
    return states, score + _log_evidence_of(problem, states)


def sample(problem: Problem, uniform: Floats) -> Indices:
    """Draw one configuration for each row of `uniform`, from a problem with no observations."""
    factors, drawn = _factor_graph(problem, SCALED), np.zeros(uniform.shape, np.intp)
    messages.draw(factors, _evidence(problem, factors)[problem.graph.roots], uniform, drawn)
    return drawn
