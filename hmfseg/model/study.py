"""How far the choice of trees moves a score (Jiten and Merialdo, section 3), and the true error.

The paper's statistics are on means of log Viterbi scores, measured against the mean over 50 trees.
Ours add each estimator of log P(O), measured against the exact value on narrow strips.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import thread_time
from typing import Any

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.errors import UsageError
from hmfseg.limits import MAX_FRONTIER_ENTRIES
from hmfseg.model.scorer import AVERAGED_TREES, Scorer, log_mean, trees_of
from hmfseg.stages.priors.tied import Observed
from hmfseg.windows import Window

REFERENCE_TREES = 50
STRIP_ROWS, STRIP_COLUMNS = 16, 3
CLOSE_PERCENT, ENOUGH_TREES = 0.015, 10
PAPER: dict[str, Any] = {
    "share_within_0.015_percent": {"unique": 0.63, "dual": 0.82, "average15": 0.90},
    "interval90_percent": {"unique": 0.060, "dual": 0.022, "average15": 0.015},
    "from_10_trees_percent": {"mean": 0.01, "largest": 0.03},
}
_STRIP_TREES = {
    "unique": trees_of("unique"),
    "dual": trees_of("dual"),
    "average15": trees_of("average", 15),
    "average50": trees_of("average", 50),
}
STRIP_ESTIMATORS = (*_STRIP_TREES, "bethe", "exact")


def check_model(scorer: Scorer) -> None:
    """Raise UsageError unless the model has dependency trees, and few enough states."""
    geometry, states = scorer.prior.geometry, len(scorer.emission.owners)
    if not geometry.has_trees:
        raise UsageError(f"a {geometry.structure} model has no dependency trees to compare")
    if states ** (STRIP_COLUMNS + 1) > MAX_FRONTIER_ENTRIES:
        most = int(MAX_FRONTIER_ENTRIES ** (1 / (STRIP_COLUMNS + 1)))
        raise UsageError(f"exact strips need at most {most} states, not {states}")


@dataclass(frozen=True, slots=True, eq=False)
class TreeScores:
    """The log scores of one image, or of one of its tiles."""

    viterbi: Floats  # (trees,), like the next two
    dual_viterbi: Floats  # on the dual of each tree
    forward: Floats
    bethe: float
    strips: Floats  # (strips, STRIP_ESTIMATORS, 2): the estimate, and the CPU seconds it took

    @classmethod
    def of(cls, observed: Observed, seed: int, count: int) -> "TreeScores":
        """Score some blocks on `count` trees and their duals, and on a few exact strips."""
        trees = trees_of("average", max(count, AVERAGED_TREES))
        strips = [_on_strip(strip, seed) for strip in _strips(observed)]
        return cls(
            observed.scores(seed, trees, "viterbi"),
            observed.scores(seed, [tree + 1 for tree in trees], "viterbi"),
            observed.scores(seed, trees, "forward"),
            observed.over_all_trees(),
            np.reshape(strips, (-1, len(STRIP_ESTIMATORS), 2)),
        )

    def __add__(self, other: "TreeScores") -> "TreeScores":
        return TreeScores(
            self.viterbi + other.viterbi,
            self.dual_viterbi + other.dual_viterbi,
            self.forward + other.forward,
            self.bethe + other.bethe,
            np.concatenate([self.strips, other.strips]),
        )


def _strips(observed: Observed) -> list[Observed]:
    """Choose up to three strips that hold data, spread over the grid."""
    rows, columns = observed.grid.shape
    height, width = min(rows, STRIP_ROWS), min(columns, STRIP_COLUMNS)
    strips = [
        observed.crop(Window(top, left, top + height, left + width))
        for top in range(0, rows - height + 1, height)
        for left in range(0, columns - width + 1, width)
    ]
    if not (strips := [strip for strip in strips if strip.peaks.any()]):
        return [observed.crop(Window(0, 0, height, width))] if observed.peaks.any() else []
    return [strips[i] for i in sorted({0, len(strips) // 2, len(strips) - 1})]


def _on_strip(strip: Observed, seed: int) -> list[tuple[float, float]]:
    def timed(estimate: Callable[..., float], *arguments: Any) -> tuple[float, float]:
        start = thread_time()
        return estimate(*arguments), thread_time() - start

    def sampled(trees: Sequence[int]) -> float:
        return log_mean(strip.scores(seed, trees, "forward"))

    by_trees = [timed(sampled, trees) for trees in _STRIP_TREES.values()]
    return [*by_trees, timed(strip.over_all_trees), timed(strip.over_all_trees, True)]


def alignments(observed: Observed, seed: int) -> list[Indices]:
    """Return each block's Viterbi state under two unrelated trees, as in figure 3."""
    votes = (observed.fields(seed, [tree]).votes(observed.log_likelihood) for tree in (0, 2))
    return [each.argmax(axis=1).reshape(observed.grid.shape) for each in votes]


@dataclass(frozen=True, slots=True, eq=False)
class Study:
    """The scores of several images on many trees, and the paper's statistics of them."""

    trials: Sequence[TreeScores]  # one an image
    trees: int  # whose mean is the reference

    def _in_units(self, scores: Floats, percent: bool) -> Floats:
        """Subtract each image's reference from (images, estimates) scores."""
        reference = np.array([[trial.viterbi[: self.trees].mean()] for trial in self.trials])
        return (scores - reference) * (100 / np.abs(reference) if percent else 1)

    def convergence(self, percent: bool) -> Floats:
        """Return the (images, k) error of the mean over the first k trees, as in figure 4."""
        scores = np.array([trial.viterbi[: self.trees] for trial in self.trials])
        averages = scores.cumsum(axis=1) / np.arange(1, self.trees + 1)
        return np.abs(self._in_units(averages, percent))

    def deviations(self, percent: bool) -> dict[str, Floats]:
        """Return each estimator's errors, with each tree in turn first, as in figure 5."""
        single = np.array([trial.viterbi for trial in self.trials])
        estimates = {
            "unique": single,
            "dual": (single + np.array([trial.dual_viterbi for trial in self.trials])) / 2,
            "average15": np.mean([np.roll(single, -i, 1) for i in range(AVERAGED_TREES)], axis=0),
        }
        return {name: self._in_units(each, percent).ravel() for name, each in estimates.items()}

    def summary(self) -> dict[str, Any]:
        """Return the statistics and the conclusions, as JSON values."""
        strips = np.concatenate([trial.strips for trial in self.trials])
        errors = np.abs(strips[:, :-1, 0] - strips[:, -1:, 0]).mean(axis=0)
        seconds = np.median(strips[..., 1], axis=0)  # the first strip may include compiling
        shortfalls = [trial.bethe - log_mean(trial.forward[: self.trees]) for trial in self.trials]
        summary: dict[str, Any] = {
            "images": len(self.trials),
            "trees": self.trees,
            "mean_viterbi_score": float(np.mean([trial.viterbi for trial in self.trials])),
            "share_within_0.015_percent": {
                name: float(np.mean(np.abs(each) <= CLOSE_PERCENT))
                for name, each in self.deviations(percent=True).items()
            },
        }
        for unit, percent in (("percent", True), ("nats", False)):
            summary[f"interval90_{unit}"] = {
                name: float(np.percentile(np.abs(each), 90))
                for name, each in self.deviations(percent).items()
            }
            late = self.convergence(percent)[:, ENOUGH_TREES - 1 :]
            summary[f"from_10_trees_{unit}"] = (
                {"mean": float(late.mean(axis=0).max()), "largest": float(late.max())}
                if self.trees > ENOUGH_TREES
                else None
            )
        return summary | {
            "strips": len(strips),
            "error_nats": dict(zip(STRIP_ESTIMATORS[:-1], errors.tolist(), strict=True)),
            "strip_cpu_seconds": dict(zip(STRIP_ESTIMATORS, seconds.tolist(), strict=True)),
            "bethe_minus_average_nats": float(np.mean(shortfalls)),
            "paper": PAPER,
            "conclusions": _conclusions(summary),
        }


def _conclusions(summary: dict[str, Any]) -> dict[str, bool | None]:
    """Say which of the paper's findings hold here."""
    interval, late = summary["interval90_nats"], summary["from_10_trees_percent"]
    bounds = PAPER["from_10_trees_percent"]
    return {
        "dual_beats_unique": interval["dual"] < interval["unique"],
        "average15_beats_dual": interval["average15"] < interval["dual"],
        "most_single_trees_are_close": summary["share_within_0.015_percent"]["unique"] > 0.5,
        "ten_trees_are_enough": late and all(late[name] < bounds[name] for name in bounds),
    }
