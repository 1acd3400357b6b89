"""Mean IoU and confidence over seeds, beside a random forest: `python -m benchmarks.accuracy`."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np

from benchmarks import forest, strokes, volume_forest
from benchmarks.process import PROGRAM, Cost, measure
from benchmarks.sets import SAMPLES, Problem, find_sets, read_mask, read_planes
from hmfseg.metrics import Scores, confusion
from hmfseg.model.pipeline import Pipeline, load
from hmfseg.reports.text import table

CLASSES = 255  # any index that a mask can hold
COLUMNS = "set", "mean IoU", "each seed", "closest", "held out", "accuracy", "confidence"


def train(problem: Problem, model: Path, seed: int) -> Cost:
    """With the command itself, so that the cost is that of a whole process."""
    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(temporary, "images"), Path(temporary, "masks")]
        for folder, paths in zip(folders, zip(*problem.train, strict=True), strict=True):
            folder.mkdir()
            for path in paths:
                shutil.copy(path, folder)
        options = "-o", model, "--overwrite", "--unlabelled", 255, "--seed", seed, "--jobs", 1
        return measure(*PROGRAM, "train", *folders, *options)


def figures(problems: list[Problem], models: Iterable[Pipeline]) -> list[float]:
    """In %: mean IoU, that of `--rule closest`, the printed one, accuracy and mean confidence."""
    counts, sure, promised = np.zeros((2, CLASSES, CLASSES + 1), np.int64), 0.0, []
    for problem, model in zip(problems, models, strict=True):
        promised.append(model.training.held_out.mean_iou if model.training.held_out else np.nan)
        for pair in problem.test:
            planes, masks = [pair[0]], [read_mask(pair[1])]
            if not model.depth:
                planes, masks = read_planes(pair[0]), masks[0]
            for image, truth in zip(planes, masks, strict=True):
                for index, rule in enumerate(("closest", "global")):
                    found = model.segment(image, rule=rule, probabilities=False, jobs=1)
                    counts[index] += confusion(truth, found.labels, CLASSES)
                sure += np.nansum(found.confidence[truth != 255], dtype=float)
    closest, default = map(Scores.of, counts)
    shares = default.mean_iou, closest.mean_iou, np.mean(promised), default.accuracy
    return [100 * float(share) for share in (*shares, sure / counts[1].sum())]


def our_row(problems: list[Problem], by_seed: list[list[tuple[Path, Cost]]]) -> list[str]:
    found = np.array([figures(problems, (load(p) for p, _ in each)) for each in by_seed])
    costs = [cost for each in by_seed for _, cost in each]
    mean_iou, *others = (f"{value:.1f}" for value in found.mean(axis=0))
    cpu, peak = np.median([cost.cpu for cost in costs]), max(cost.peak_bytes for cost in costs)
    seeds = " ".join(f"{value:.1f}" for value in found[:, 0])
    return [mean_iou, seeds, *others, f"{cpu:.1f}", f"{peak / 1e6:.0f}"]


def forest_iou(problems: list[Problem]) -> str:
    """With the smoothing that suits it best on the test images, which flatters it."""
    counts = sum(
        (volume_forest if volume_forest.suits(problem) else forest).confusions(problem, CLASSES)
        for problem in problems
    )
    return f"{100 * max(Scores.of(each).mean_iou for each in counts):.1f}"


def curve_rows(name: str, problem: Problem, seeds: int, with_forest: bool) -> list[list[str]]:
    """Each seed draws other strokes on the images that have scribbles."""
    rows = []
    for count in strokes.COUNTS:
        found = []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as temporary:
                drawn = strokes.draw(problem, count, seed, Path(temporary))
                train(drawn, model := Path(temporary, "model.hmf"), seed)
                ours = figures([drawn], [load(model)])[0]
                found.append([ours, *([float(forest_iou([drawn]))] if with_forest else [])])
        rows.append([name, str(count), *(f"{value:.1f}" for value in np.mean(found, axis=0))])
    return rows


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
@click.option("--table/--no-table", "with_table", default=True)
@click.option("--curve/--no-curve", default=True, help="Mean IoU against the number of strokes.")
@click.option("--seeds", default=3)
@click.option(
    "-o",
    "folder",
    type=click.Path(path_type=Path),
    default="out/models",
    help="Where the models go.",
)
def main(
    data: Path,
    names: tuple[str, ...],
    with_forest: bool,
    with_table: bool,
    curve: bool,
    seeds: int,
    folder: Path,
) -> None:
    sets = {name: each for name, each in find_sets(data).items() if name in names or not names}
    peer = ["forest"] * with_forest
    if with_table:
        # All training comes first, since a child's peak memory is never below this process's.
        trained: dict[str, list[list[tuple[Path, Cost]]]] = {name: [] for name in sets}
        for name, problems in sets.items():
            click.echo(f"Training on {name}", err=True)
            for seed in range(seeds):
                paths = [
                    folder / f"{name} {number} seed {seed}.hmf" for number in range(len(problems))
                ]
                costs = [train(*pair, seed) for pair in zip(problems, paths, strict=True)]
                trained[name].append(list(zip(paths, costs, strict=True)))
        rows = [
            [name, *our_row(problems, trained[name]), *(forest_iou(problems) for _ in peer)]
            for name, problems in sets.items()
        ]
        header = [*COLUMNS, "train CPU s", "train MB", *peer]
        click.echo(f"On the test images, in %\n{table(header, rows, '<')}")
    scribbled = {name: each[0] for name, each in sets.items() if name.endswith(", scribbles")}
    if curve and scribbled:
        rows = [row for pair in scribbled.items() for row in curve_rows(*pair, seeds, with_forest)]
        header = ["set", "strokes a class", "hmfseg", *peer]
        click.echo(f"\nMean IoU against the number of strokes\n{table(header, rows, '<')}")


if __name__ == "__main__":
    main()
