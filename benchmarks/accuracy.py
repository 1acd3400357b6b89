"""Mean IoU, stage by stage, beside a random forest: `python -m benchmarks.accuracy`."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from PIL import Image

import hmfseg
from benchmarks import forest
from benchmarks.process import PROGRAM, Cost, measure
from benchmarks.sets import SAMPLES, Problem, find_sets
from hmfseg.metrics import Scores, confusion
from hmfseg.refiners.bilinear import Bilinear
from hmfseg.reports.text import table

CLASSES = 255  # any index that a mask can hold
COLUMNS = (
    "set",
    "network",
    "+ field",
    "+ pixels = default",
    "closest",
    "accuracy",
    "train CPU s",
    "train MB",
)


def train(problem: Problem, model: Path, seed: int) -> Cost:
    """With the command itself, so that the cost is that of a whole process."""
    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(temporary, "images"), Path(temporary, "masks")]
        for folder, paths in zip(folders, zip(*problem.train, strict=True), strict=True):
            folder.mkdir()
            for path in paths:
                shutil.copy(path, folder)
        options = "-o", model, "--overwrite", "--unlabelled", 255, "--seed", seed
        return measure(*PROGRAM, "train", *folders, *options)


def stage_confusions(problem: Problem, model: hmfseg.Model) -> np.ndarray:
    blocks = replace(model, segmenter=replace(model.segmenter, refiner=Bilinear()))
    stages = [(blocks, "closest"), (blocks, "global"), (model, "global"), (model, "closest")]
    counts = np.zeros((len(stages), CLASSES, CLASSES + 1), np.int64)
    for image, mask in problem.test:
        truth = np.asarray(Image.open(mask))
        for index, (stage, rule) in enumerate(stages):
            labels = stage.segment(image, rule=rule, probabilities=False).labels
            counts[index] += confusion(truth, labels, CLASSES)
    return counts


def our_row(problems: list[Problem], trained: list[tuple[Path, Cost]]) -> list[str]:
    paths, costs = zip(*trained, strict=True)
    counts = list(map(stage_confusions, problems, map(hmfseg.load, paths)))
    scores = [Scores.of(stage) for stage in np.sum(counts, axis=0)]
    shares = [*(score.mean_iou for score in scores), scores[2].accuracy]
    cpu, peak = np.median([cost.cpu for cost in costs]), max(cost.peak_bytes for cost in costs)
    return [*(f"{100 * share:.1f}" for share in shares), f"{cpu:.0f}", f"{peak / 1e6:.0f}"]


def forest_iou(problems: list[Problem]) -> str:
    """With the smoothing that suits it best on the test images, which flatters it."""
    counts = sum(forest.confusions(problem, CLASSES) for problem in problems)
    return f"{100 * max(Scores.of(each).mean_iou for each in counts):.1f}"


@click.command()
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    default=SAMPLES,
    help="A set, or a folder of sets.",
)
@click.option("--set", "names", multiple=True, help="Only this set; repeatable.")
@click.option(
    "--forest/--no-forest", "with_forest", default=True, help="The forest takes most of the time."
)
@click.option("--seed", default=0)
@click.option(
    "-o",
    "folder",
    type=click.Path(path_type=Path),
    default="out/models",
    help="Where the models go.",
)
def main(data: Path, names: tuple[str, ...], with_forest: bool, seed: int, folder: Path) -> None:
    sets = {name: each for name, each in find_sets(data).items() if name in names or not names}
    # All training comes first, since a child's peak memory is never below that of this process.
    trained: dict[str, list[tuple[Path, Cost]]] = {name: [] for name in sets}
    for name, problems in sets.items():
        click.echo(f"Training on {name}", err=True)
        for number, problem in enumerate(problems):
            path = folder / f"{name}{f' {number}' if number else ''}.hmf"
            trained[name].append((path, train(problem, path, seed)))
    rows = []
    for name, problems in sets.items():
        peer = [forest_iou(problems)] if with_forest else []
        rows.append([name, *our_row(problems, trained[name]), *peer])
    header = [*COLUMNS, *["forest"] * with_forest]
    click.echo(f"Mean IoU on the test images, in %\n{table(header, rows, '<')}")


if __name__ == "__main__":
    main()
