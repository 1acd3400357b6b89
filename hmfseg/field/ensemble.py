"""Several fields over the same nodes, asked as one."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.field.field import Field, Posterior


class Member(NamedTuple):
    field: Field
    log_likelihood: Floats  # in the field's own order of nodes
    nodes: Indices | slice = slice(None)  # where in that order each of the ensemble's nodes stands


class Ensemble:
    """The fields `field_of(number)`, built one at a time. Each has an equal say.

    Like `Field`, each method takes ``log_likelihood[node, state]``.
    """

    def __init__(self, field_of: Callable[[int], Field], numbers: Sequence[int] = (0,)) -> None:
        self._field_of, self.numbers = field_of, numbers

    def _members(self, log_likelihood: Floats) -> Iterator[Member]:
        return (Member(self._field_of(number), log_likelihood) for number in self.numbers)

    def posterior(
        self, log_likelihood: Floats, rule: str = "global", order: int | None = None
    ) -> Posterior:
        """The mean of the fields' posteriors. It has no `log_evidence`."""
        sums, exact, converged = np.zeros(log_likelihood.shape, log_likelihood.dtype), True, True
        for field, seen, nodes in self._members(log_likelihood):
            found = field.posterior(seen, rule, order)
            sums += found.probabilities[nodes]
            exact, converged = exact and found.exact, converged and found.converged
        return Posterior(sums / len(self.numbers), None, exact, converged)

    def votes(self, log_likelihood: Floats) -> Floats:
        """(nodes, states): the share of the fields whose Viterbi configuration has that state."""
        sums = np.zeros(log_likelihood.shape, log_likelihood.dtype)
        for field, seen, nodes in self._members(log_likelihood):
            sums[np.arange(len(sums)), field.viterbi(seen).states[nodes]] += 1
        return sums / len(self.numbers)

    def scores(self, log_likelihood: Floats, viterbi: bool = False) -> Floats:
        """Each field's log evidence, or the log probability of its Viterbi configuration."""
        return np.array(
            [
                field.viterbi(seen).log_probability if viterbi else field.log_evidence(seen)
                for field, seen, _ in self._members(log_likelihood)
            ]
        )
