import numpy as np
import pytest
from hmmlearn import _hmmc
from numpy.testing import assert_allclose, assert_array_equal

from hmfseg import Field, Mixture
from hmfseg.errors import FieldError, ImpossibleEvidenceError
from hmfseg.field import structures, sweeps
from tests.field import oracles
from tests.field.cases import field_of

KINDS = ["chain", "top-down", "bottom-up", "zigzag", "polytree"]
RULES = [("closest", None), ("sequential", None), ("look-ahead", None), ("global", None)]
RULES += [("block", order) for order in (0, 1, 2, 50)]
TOLERANCES = {np.float64: 1e-9, np.float32: 1e-4}


def cases(kind, **options):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        spread = [1, 3, 400][seed % 3]
        graph = oracles.random_graph(rng, kind, 7)
        case = oracles.random_case(rng, graph, 3 - seed // 5, spread=spread, **options)
        case.log_likelihood = case.log_likelihood.astype(np.float32).astype(np.float64)
        yield case


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("mixtures", [False, True])
@pytest.mark.parametrize("kind", KINDS)
class TestAgainstEnumeration:
    def test_every_rule(self, kind, mixtures, zeros):
        for case in cases(kind, mixtures=mixtures, zeros=zeros):
            for rule, order in RULES:
                expected = case.posterior(rule, order or 0)
                for dtype, tolerance in TOLERANCES.items():
                    found = field_of(case).posterior(case.log_likelihood.astype(dtype), rule, order)
                    assert_allclose(found.probabilities, expected, atol=tolerance, rtol=0)
                    assert found.probabilities.dtype == dtype
                    assert found.exact
                    assert (found.log_evidence is None) == (rule != "global")

    def test_evidence(self, kind, mixtures, zeros):
        for case in cases(kind, mixtures=mixtures, zeros=zeros):
            for dtype, tolerance in TOLERANCES.items():
                field, evidence = field_of(case), case.log_likelihood.astype(dtype)
                found = [field.posterior(evidence).log_evidence, field.log_evidence(evidence)]
                assert_allclose(found, case.log_evidence(), atol=tolerance, rtol=tolerance / 1e3)

    def test_viterbi(self, kind, mixtures, zeros):
        for case in cases(kind, mixtures=mixtures, zeros=zeros):
            best = case.log_joint(case.configurations()).max()
            for dtype, tolerance in TOLERANCES.items():
                found = field_of(case).viterbi(case.log_likelihood.astype(dtype))
                scores = [found.log_probability, case.log_joint(found.states[None])[0]]
                assert_allclose(scores, best, atol=tolerance, rtol=tolerance / 1e3)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("mixtures", [False, True])
@pytest.mark.parametrize("states", [1, 4, 16, 17, 35])
def test_states_on_either_side_of_a_whole_vector(states, mixtures, zeros):
    for graph in ([[], [], [1, 0]], [[], [0], [0]], [[]]):
        case = oracles.random_case(np.random.default_rng(states), graph, states, mixtures, zeros)
        field = field_of(case)
        found = field.posterior(case.log_likelihood)
        assert_allclose(found.probabilities, case.posterior(), atol=1e-9)
        assert found.log_evidence == pytest.approx(case.log_evidence(), abs=1e-9)
        best = case.log_joint(case.configurations()).max()
        assert field.viterbi(case.log_likelihood).log_probability == pytest.approx(best, abs=1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), TOLERANCES.items())
def test_a_chain_matches_hmmlearn(dtype, tolerance):
    rng = np.random.default_rng(0)
    start, matrix = oracles.distributions(rng, 36), oracles.distributions(rng, (36, 36))
    evidence = rng.normal(0, 3, (2000, 36)).astype(dtype)
    logs = evidence.astype(np.float64)
    log_evidence, forward, scales = _hmmc.forward_scaling(start, matrix, np.exp(logs))
    expected = forward * _hmmc.backward_scaling(start, matrix, np.exp(logs), scales)
    score, states = _hmmc.viterbi(start, matrix, logs)

    field = structures.chain(2000, start, matrix)
    found, best = field.posterior(evidence), field.viterbi(evidence)
    assert_allclose(found.probabilities, expected / expected.sum(axis=1)[:, None], atol=tolerance)
    assert_allclose(field.posterior(evidence, "sequential").probabilities, forward, atol=tolerance)
    assert_allclose(
        [found.log_evidence, best.log_probability], [log_evidence, score], rtol=tolerance / 100
    )
    assert_array_equal(best.states, states)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("leak", [0, 1e-300, 1e-60, 1e-20, 1e-11])
@pytest.mark.parametrize(
    "evidence",
    [
        [[0, -120], [-130, 0]],
        [[0, -1200], [-1300, 0]],
        [[0, -60]] * 2 + [[-50, 0]] * 3,  # a state is lost although no normaliser underflows
        [[-50, 0]] * 3 + [[0, -60]] * 2,
    ],
)
def test_a_state_far_behind_can_still_win(evidence, leak, dtype):
    graph = oracles.random_graph(None, "chain", len(evidence))
    transitions = [np.full(2, 0.5)] + [np.eye(2) + leak] * (len(evidence) - 1)
    case = oracles.Case(graph, transitions, np.array(evidence, float))
    for rule, order in RULES:
        found = field_of(case).posterior(np.array(evidence, dtype), rule, order).probabilities
        assert_allclose(found, case.posterior(rule, order or 0), atol=TOLERANCES[dtype])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_thousands_of_successors_that_disagree(dtype):
    matrix = np.array([[0.9, 0.1], [0.1, 0.9]])
    field = Field([[]] + [[0]] * 4001, [[0.5, 0.5]] + [matrix] * 4001)
    evidence = np.array([[0, 0]] + [[0, -np.inf]] * 2000 + [[-np.inf, 0]] * 2001, dtype)
    assert_allclose(field.posterior(evidence).probabilities[0], [0.1, 0.9], atol=1e-6)


@pytest.mark.parametrize("graph", [[[], [0]], [[], [], [0, 1]]])
def test_viterbi_breaks_ties_consistently(graph):
    differ = 1 - np.eye(2)
    last = differ if len(graph) == 2 else np.stack([np.eye(2), differ])
    case = oracles.Case(
        graph, [np.full(2, 0.5)] * (len(graph) - 1) + [last], np.zeros((len(graph), 2))
    )
    case.log_likelihood[2:, 0] = -np.inf
    found = field_of(case).viterbi(case.log_likelihood)
    assert case.log_joint(found.states[None])[0] == pytest.approx(found.log_probability)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("matrix", [np.eye(2), np.full((2, 2), 0.5)])
@pytest.mark.parametrize("graph", [[[], [0]], [[], [], [0, 1]]])
def test_impossible_evidence_is_named(graph, matrix, dtype):
    last = Mixture([1, 0], [matrix] * 2) if len(graph) == 3 else matrix
    field = Field(graph, [[1, 0]] * (len(graph) - 1) + [last])
    evidence = np.zeros((len(graph), 2), dtype)
    evidence[-1 if matrix.min() == 0 else 0, 0] = -np.inf
    for ask in (field.viterbi, field.log_evidence, field.exact_posterior):
        with pytest.raises(ImpossibleEvidenceError):
            ask(evidence)
    for rule, order in RULES:
        with pytest.raises(ImpossibleEvidenceError):
            field.posterior(evidence, rule, order)


@pytest.mark.parametrize("mixtures", [False, True])
def test_a_mesh_is_approximate_and_says_so(mixtures):
    case = oracles.random_case(np.random.default_rng(0), oracles.mesh_graph(3, 3), 3, mixtures)
    field = field_of(case)
    for rule, order in RULES:
        found = field.posterior(case.log_likelihood, rule, order)
        assert not found.exact
        assert_allclose(found.probabilities, case.posterior(rule, order or 0), atol=0.15)
    found = field.posterior(case.log_likelihood)
    assert found.converged
    if mixtures:
        case.transitions = [
            Mixture(*t).table() if type(t) is tuple else t for t in case.transitions
        ]
    probabilities, bethe = oracles.loopy(case, rounds=40)
    assert_allclose(found.probabilities, probabilities, atol=1e-7)
    assert found.log_evidence == pytest.approx(bethe, abs=1e-9)
    with pytest.raises(FieldError, match="undirected cycle"):
        field.viterbi(case.log_likelihood)


def test_a_loop_beside_lone_nodes_is_found():
    case = oracles.random_case(np.random.default_rng(0), [[], [0], [0, 1], [], []], 2)
    assert not field_of(case).posterior(case.log_likelihood).exact


def test_sweeps_that_reach_the_cap_say_so(monkeypatch):
    monkeypatch.setitem(sweeps.MAX_SWEEPS, "float64", 2)
    case = oracles.random_case(np.random.default_rng(0), oracles.mesh_graph(3, 3), 3)
    assert not field_of(case).posterior(case.log_likelihood).converged


@pytest.mark.parametrize("mixtures", [False, True])
def test_loopy_sweeps_agree_in_logs_and_in_probabilities(mixtures, monkeypatch):
    graph = oracles.mesh_graph(5, 6, corner=True)
    case = oracles.random_case(np.random.default_rng(0), graph, 3, mixtures)
    scaled = field_of(case).posterior(case.log_likelihood)
    monkeypatch.setattr(sweeps, "SAFE_LOG_RANGE", 0)
    logs = field_of(case).posterior(case.log_likelihood)
    assert_allclose(logs.probabilities, scaled.probabilities, atol=1e-7)
    assert logs.log_evidence == pytest.approx(scaled.log_evidence, abs=1e-9)


@pytest.mark.parametrize("mixtures", [False, True])
def test_samples_follow_the_prior(mixtures):
    graph = [[], [], [1, 0], [0, 2]]
    case = oracles.random_case(np.random.default_rng(1), graph, 3, mixtures, zeros=True)
    drawn = field_of(case).sample(100_000, seed=0)
    shares = np.bincount(drawn @ 3 ** np.arange(3, -1, -1), minlength=81) / len(drawn)
    expected = np.exp(case.log_prior(case.configurations()))
    assert_allclose(shares, expected, atol=0.005)
    assert not shares[expected == 0].any()
    assert_array_equal(field_of(case).sample(seed=0), drawn[0])
