"""The entry point: from strokes to a fitted model and its score."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hmfseg.settings import TrainSettings
from hmfseg.training.accepted import painted_only
from hmfseg.training.crops import CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.label_kind import are_masks, masks_among_strokes
from hmfseg.training.strokes.config import FOLDS, FULL
from hmfseg.training.strokes.disagreement import find_suspects
from hmfseg.training.strokes.fitting import StrokesFit, fit_ensemble, fit_later_stages
from hmfseg.training.strokes.plan import Plan
from hmfseg.training.strokes.validation import Tested, deal_strokes, run_fold, scores_of


def fit_strokes(
    crops: CropSampler, settings: TrainSettings, job: FitJob, scored: bool = True
) -> StrokesFit:
    """Fit the model from strokes. It is the same for any number of jobs, scored or not.

    Its `scores` are None if it is not `scored`, or if no class has two strokes. Accepted labels
    take no part in them. Scoring tells `job.on_suspects` of strokes that disagree with the rest.
    """
    plan = Plan.of(FULL, crops, settings)
    members = fit_ensemble(plan, crops, job)
    tasks: list[Callable[[FitJob], Any]] = [partial(fit_later_stages, plan, crops, members)]
    if scored and (painted := painted_only(crops.patches)):
        strokes = CropSampler(painted, crops.classes, crops.colours)
        folds, own_plan = deal_strokes(painted, crops.classes), Plan.of(FULL, strokes, settings)
        held = ([each == fold for each in folds] for fold in range(FOLDS))
        tasks += [partial(run_fold, own_plan, strokes, each) for each in held]
        job = replace(job, title="Cross-validating")
    found, *results = job.part(1).run_all(tasks)
    if not (tested := Tested.joined(results)):
        return found
    if not (are_masks(painted) or masks_among_strokes(painted)):  # a mask's regions are no strokes
        job.on_suspects(find_suspects(strokes, tested))
    return replace(found, scores=scores_of([tested.confusion()]))
