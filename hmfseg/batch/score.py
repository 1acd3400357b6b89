"""Scoring files under one model, or under several."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from hmfseg.batch.inputs import Failure, find_inputs
from hmfseg.batch.runner import run_images
from hmfseg.batch.sources import SavedModel
from hmfseg.batch.workers import Workers
from hmfseg.errors import InputError
from hmfseg.io.images.header import Header
from hmfseg.io.images.raster import Raster
from hmfseg.settings import ScoreSettings
from hmfseg.threads import Progress
from hmfseg.windows import Shape, Tile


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
        # An average over a few trees lies far below the truth, so it cannot stand beside a mesh.
        if len({scorer.estimator(settings) for scorer in scorers}) > 1:
            settings = replace(settings, estimator="bethe")
        self.models, self.settings, self.estimator = (
            models,
            settings,
            scorers[0].estimator(settings),
        )
        self.structures_differ = len({scorer.prior.geometry for scorer in scorers}) > 1

    def parts(self, shape: Shape) -> list[Tile]:
        return self.models[0].model.scorer.score_tiles(shape)

    def accept(self, raster: Raster) -> Raster:
        # An image in the range of only one model is no error: it is that model's to win.
        for saved in self.models[1:]:
            with suppress(InputError):
                return saved.model.accept(raster)
        return self.models[0].model.accept(raster)

    def run(self, raster: Raster, header: Header, plane: int, tile: Tile) -> list[float]:
        pixels = raster.read(tile.padded)
        return [saved.model.scorer.score(pixels, tile, self.settings) for saved in self.models]


def score_files(
    scorer: FileScorer,
    images: Iterable[Path],
    workers: Workers,
    progress: Progress,
    on_failure: Callable[[str], None],
) -> list[Scored | Failure]:
    found, bad_paths = find_inputs(images)
    for failure in bad_paths:
        on_failure(failure.error)
    outcomes: list[Scored | Failure] = [*bad_paths]
    for source, tiles in run_images(scorer, [image.path for image in found], workers, progress):
        try:
            by_model = zip(*tiles, strict=True)
            outcomes.append(Scored(source.path, [float(sum(scores)) for scores in by_model]))
        except InputError as error:
            outcomes.append(Failure(source.path, str(error)))
            on_failure(str(error))
    return outcomes
