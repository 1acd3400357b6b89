"""The report of `score`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from hmfseg.batch.runner import Failure
from hmfseg.batch.score import ScoredImage, TileScorer
from hmfseg.reports.text import table


def score_report(
    results: Sequence[ScoredImage],
    failures: Sequence[Failure],
    models: Sequence[str],
    scorer: TileScorer,
    compare: bool,
) -> tuple[dict[str, Any], str]:
    """Return the report of a run, for --json and as text. Of models that tie, the first wins."""
    images, rows = [], []
    for scored in results:
        by_model = dict(zip(models, scored.log_likelihoods, strict=True))
        best = max(by_model, key=by_model.__getitem__)
        image = {"path": scored.path, "log_likelihood": scored.log_likelihoods[0]}
        images.append(
            image | {"log_likelihoods": by_model, "best_model": best} if compare else image
        )
        scores = [f"{score:.2f}" for score in scored.log_likelihoods]
        rows.append([scored.path, *scores, best] if compare else [scored.path, *scores])
    failed = [asdict(failure) for failure in failures]
    header = ["image", *models, "best model"] if compare else ["image", "log likelihood"]
    text = table(header, rows, align="<" + ">" * len(models) + "<")
    if scorer.structures_differ:
        by = "their exact values" if scorer.estimator == "exact" else "the Bethe estimate"
        text += f"\n\nThe models differ in structure, and are compared by {by}."
    return {"images": images, "failed": failed, "estimator": scorer.estimator}, text
