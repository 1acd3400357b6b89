"""What the priors with Potts transitions share: building their trees, and applying a rule."""

from hmfseg.arrays import Floats
from hmfseg.field.potts import GROUP, PottsEnsemble
from hmfseg.settings import SegmentSettings


def potts_ensemble(
    states: int,
    edges: tuple[Floats, Floats | float],
    corner: tuple[int, ...],
    trees: int,
    settings: SegmentSettings,
) -> PottsEnsemble:
    """Build the trees from `edges`, which are the switch probabilities and the parent weights.

    `trees` is the model's own number of trees. The slower rules take fewer, unless asked.
    """
    usual = {"global": trees, "viterbi": 1}.get(settings.rule, min(trees, GROUP))
    return PottsEnsemble(states, *edges, settings.trees or usual, settings.seed, corner)


def apply_rule(ensemble: PottsEnsemble, logits: Floats, settings: SegmentSettings) -> Floats:
    """Return the mean of the trees' posteriors or, under Viterbi, their votes.

    `logits` and the result are (classes, *shape), for a plane or a volume.
    """
    log_likelihood = logits.reshape(len(logits), -1).T
    if settings.rule == "viterbi":
        found = ensemble.votes(log_likelihood)
    else:
        found = ensemble.posterior(log_likelihood, settings.rule, settings.order).probabilities
    return found.T.reshape(logits.shape)
