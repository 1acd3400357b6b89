"""Running the study of estimators over files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path

from hmfseg.arrays import Array, Indices
from hmfseg.batch.inputs import Failure
from hmfseg.batch.runner import run_images
from hmfseg.batch.sources import Source
from hmfseg.batch.workers import Workers
from hmfseg.errors import InputError
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.raster import Raster
from hmfseg.io.images.rescaled import at_size
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.maps.specs import as_rgb
from hmfseg.io.opening import open_image
from hmfseg.model import study
from hmfseg.model.pipeline import Pipeline
from hmfseg.model.study import Study, TreeScores
from hmfseg.threads import Progress
from hmfseg.units import NO_OVERRIDES, Overrides
from hmfseg.windows import Tile


@dataclass(frozen=True, slots=True, eq=False)
class Comparer:
    """The `PlaneWork` of scoring each tile in every way."""

    model: Pipeline
    trees: int
    seed: int
    stated: Overrides = NO_OVERRIDES  # by the user
    title: str = "Comparing estimators"

    def __post_init__(self) -> None:
        study.check_model(self.model.scorer)

    @property
    def overrides(self) -> Overrides:
        return self.stated.for_channels(self.model.channels)

    def parts(self, image: StoredImage) -> list[Tile]:
        return self.model.scorer.score_tiles(self.model.working_shape(image))

    def accept(self, plane: Plane) -> Raster:
        return at_size(self.model.accept(plane), self.model.working_shape(plane.stored))

    def run(self, raster: Raster, source: Source, plane: int, part: Tile) -> TreeScores:
        observed = self.model.scorer.observe(raster.read(part.core), part)
        return TreeScores.of(observed, self.seed, self.trees)


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    study: Study
    paths: list[Path]  # one for each of its trials
    failures: list[Failure]
    picture: Array  # (rows, columns, 3) uint8: the first image, or its first tile
    alignments: list[Indices]  # its states under two trees


def compare_files(
    comparer: Comparer,
    paths: Sequence[Path],
    workers: Workers,
    progress: Progress,
    on_failure: Callable[[str], None],
) -> Findings:
    """A file that cannot be used is passed to `on_failure`, and left out."""
    trials, done, failures = [], [], []
    for source, results in run_images(comparer, paths, workers, progress):
        try:
            trial = reduce(add, results)
            if not len(trial.strips):
                raise InputError(f"{source.path}: holds only nodata")
        except InputError as error:
            failures.append(Failure(source.path, str(error)))
            on_failure(str(error))
        else:
            trials.append(trial)
            done.append(source.path)
    if not trials:
        raise InputError("there is no image to compare estimators on")
    model = comparer.model
    with open_image(done[0], overrides=comparer.overrides) as image:
        raster = comparer.accept(image.planes[0])
        tile = comparer.parts(image.stored)[0]
        pixels = raster.read(tile.core)
    picture = as_rgb(pixels, model.value_range.low, model.value_range.high)
    alignments = study.alignments(model.scorer.observe(pixels, tile), comparer.seed)
    return Findings(Study(trials, comparer.trees), done, failures, picture, alignments)
