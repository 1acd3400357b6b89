"""Fitting a plan with no choosing, from nothing or from an earlier fit."""

from dataclasses import replace

import numpy as np
import pytest
from hmfseg.training.network.fitting import fit
from hmfseg.training.network.plan import NetworkPlan, Recipe

from hmfseg.nn.trainer import Schedule
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.training.crops import Augmentation, CropSampler
from hmfseg.training.job import FitJob
from hmfseg.training.patches import Patch
from tests.model.scenes import accuracy, scene, whole

RECIPE = Recipe(
    Augmentation(mirrored=1, tilted=0.5, pasted=0.3),
    Schedule(100_000, 0.004, 0.3),
    (32, 16),
    2_000_000,
    16,
)
PLAN, JOB, ORDER = NetworkPlan((RECIPE,), 0), FitJob(), np.arange(3)


@pytest.fixture(scope="module")
def first():
    image, mask = scene(0)
    pixels, tile = whole(image)
    sampler = CropSampler([Patch(pixels, mask, tile, 0)], 3, ColourSpace.fit(pixels.sample(5000)))
    return sampler, fit(PLAN, sampler, JOB)


def test_a_brief_fit_goes_on_from_the_earlier_weights(first):
    sampler, start = first
    brief = replace(PLAN, recipes=(RECIPE.shortened(0.006),))
    assert accuracy(fit(brief, sampler, JOB, start).segmenter(ORDER), scene(5)) > 0.9
    assert accuracy(fit(brief, sampler, JOB).segmenter(ORDER), scene(5)) < 0.8
