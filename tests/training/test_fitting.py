"""Fitting a plan with no choosing, from nothing or from an earlier fit."""

from dataclasses import replace

import numpy as np
import pytest

from hmfseg.features.planes import ColourSpace
from hmfseg.features.pyramid_features import PyramidFeatures
from hmfseg.priors.contrast import ContrastPrior
from hmfseg.threads import no_progress
from hmfseg.training.network.fitting import FitJob, NetworkPlan, fit
from hmfseg.training.network.recipe import Recipe
from hmfseg.training.network.views import Views
from hmfseg.training.patches import Patch
from tests.model.scenes import accuracy, scene, whole

PLAN = NetworkPlan(Recipe(4, 16, False, "any", 0.0), ContrastPrior(), 60_000, kept_views=20)
JOB, ORDER = FitJob(0, 1, no_progress), np.arange(3)


@pytest.fixture(scope="module")
def first():
    image, mask = scene(0)
    pixels, tile = whole(image)
    views = Views([Patch(pixels, mask, tile, 0)], 3, ColourSpace.fit(pixels.sample(5000)))
    return views, fit(PLAN, views, JOB)


def test_a_brief_fit_goes_on_from_the_earlier_weights(first):
    views, start = first
    brief = replace(PLAN, samples=1000)
    assert accuracy(fit(brief, views, JOB, start).segmenter(ORDER), scene(5)) > 0.9
    assert accuracy(fit(brief, views, JOB).segmenter(ORDER), scene(5)) < 0.8


def test_kept_features_are_reused_with_the_labels_as_they_are_now(first, monkeypatch):
    views, start = first
    (patch,) = views.patches
    changed = Views([replace(patch, labels=2 - patch.labels)], 3, views.colours)
    made, levels = [], PyramidFeatures.levels
    monkeypatch.setattr(PyramidFeatures, "levels", lambda *a: made.append(1) or levels(*a))
    fit(PLAN, changed, JOB)
    from_nothing = len(made)
    again = fit(PLAN, changed, JOB, start)
    assert len(made) - from_nothing < 0.4 * from_nothing
    image, mask = scene(5)
    assert accuracy(again.segmenter(ORDER), (image, 2 - mask)) > 0.9
