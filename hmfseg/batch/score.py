"""Scoring files under one model, or under several."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import ClassVar

import numpy as np

from hmfseg.batch.inputs import Failure, find_inputs
from hmfseg.batch.runner import run_images
from hmfseg.batch.sources import SavedModel, Source
from hmfseg.batch.workers import Workers
from hmfseg.errors import InputError
from hmfseg.io.images.input_spec import SAME_SIZE
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.rescaled import at_size
from hmfseg.io.images.stored import StoredImage
from hmfseg.settings import ScoreSettings
from hmfseg.threads import Progress
from hmfseg.windows import Tile


@dataclass(frozen=True, slots=True)
class Scored:
    path: Path
    log_likelihoods: list[float]  # one a model, summed over the planes of a stack


class FileScorer:
    title: ClassVar[str] = "Scoring"

    def __init__(self, models: tuple[SavedModel, ...], settings: ScoreSettings) -> None:
        scorers = [saved.model.scorer for saved in models]
        for scorer in scorers:
            scorers[0].check_comparable(scorer)
        for first, second in combinations(
            filter(None, (saved.model.input_spec for saved in models)), 2
        ):
            first.check_comparable(second)
        # An average over a few trees lies far below the truth, so it cannot stand beside a mesh.
        if len({scorer.estimator(settings) for scorer in scorers}) > 1:
            settings = replace(settings, estimator="bethe")
        self.models, self.settings = models, settings
        self.estimator = scorers[0].estimator(settings)
        self.overrides = settings.overrides.for_channels(models[0].model.channels)
        self.structures_differ = len({scorer.prior.geometry for scorer in scorers}) > 1

    def parts(self, image: StoredImage) -> list[Tile]:
        """Models must score the same pixels, so an image is resampled only if they agree on it."""
        models = [saved.model for saved in self.models]
        shapes = sorted(
            m.working_shape(image) for m in models if m.input_spec and m.input_spec.pixel_size
        )
        agree = shapes and np.allclose(shapes[0], shapes[-1], rtol=SAME_SIZE - 1)
        return models[0].scorer.score_tiles(shapes[0] if agree else image.header.shape)

    def accept(self, plane: Plane) -> Raster:
        # An image in the range of only one model is no error: it is that model's to win.
        for saved in self.models[1:]:
            with suppress(InputError):
                saved.model.accept(plane)
                return plane
        self.models[0].model.accept(plane)
        return plane

    def run(self, raster: Raster, source: Source, plane: int, tile: Tile) -> list[float]:
        assert isinstance(raster, Plane)  # each model reads it in its own order of channels
        scores = []
        for model in (saved.model for saved in self.models):
            pixels = at_size(model.conformed(raster), tile.image_shape).read(tile.padded)
            scores.append(model.scorer.score(pixels, tile, self.settings))
        return scores


def score_files(
    scorer: FileScorer,
    images: Iterable[Path],
    workers: Workers,
    progress: Progress,
    on_failure: Callable[[str], None],
) -> list[Scored | Failure]:
    found, bad_paths = find_inputs(images, scorer.settings.combine)
    for failure in bad_paths:
        on_failure(failure.error)
    outcomes: list[Scored | Failure] = [*bad_paths]
    paths = [image.path for image in found]
    for source, tiles in run_images(scorer, paths, workers, progress):
        try:
            by_model = zip(*tiles, strict=True)
            outcomes.append(Scored(source.path, [float(sum(scores)) for scores in by_model]))
        except InputError as error:
            outcomes.append(Failure(source.path, str(error)))
            on_failure(str(error))
    return outcomes
