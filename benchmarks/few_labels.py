"""Accuracy from very few labels: `python -m benchmarks.few_labels`."""

import tempfile
from pathlib import Path

import click
import numpy as np
from scipy.ndimage import label as connected_components
from scipy.ndimage import uniform_filter
from sklearn.ensemble import RandomForestClassifier

import hmfseg
from benchmarks.painter import Painter, read_truth
from benchmarks.sets import SAMPLES, Problem, find_sets, read_pairs
from hmfseg.metrics import Scores, confusion
from hmfseg.paint.session import Session
from hmfseg.reports.text import table

CLASSES = 255  # any index that a mask can hold
BANDS = 4  # the fewest channels of a multispectral scene


def first_try(image: Path, seed: int, effort: str) -> np.ndarray:
    """Paint one stroke of each class, and judge the preview and then the saved model.

    For each: the lowest share of a class's own stroke that is right, and the largest share of the
    image that one class takes.
    """
    with tempfile.TemporaryDirectory() as temporary:
        strokes, model = Path(temporary, "strokes"), Path(temporary, "model.hmf")
        with Session(image, strokes, model, pause=None, jobs=1, seed=seed) as session:
            Painter(session, [read_truth(image)], seed).start()
            session.wait()
            painted, preview = session.strokes(), session.preview.numbers
        saved = hmfseg.train(image, painted, unlabelled=0, seed=seed, jobs=1, effort=effort)
    rows = []
    for found in preview, saved.segment(image, jobs=1).labels:
        own = min(np.mean(found[painted == k] == k) for k in np.unique(painted[painted > 0]))
        rows.append([own, np.bincount(found.ravel()).max() / found.size])
    return np.array(rows)


def first_tries_row(name: str, problem: Problem, trials: int, effort: str) -> list[str]:
    images = [image for image, _ in problem.train]
    found = np.array([first_try(images[n % len(images)], n, effort) for n in range(trials)])
    lowest, largest = 100 * found[..., 0].min(axis=0), 100 * found[..., 1].max(axis=0)
    return [name, *(f"{value:.0f}" for value in (*lowest, *largest))]


def west_and_east(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Deal each class's labelled regions to a western and an eastern half.

    A set that is already divided like that keeps its two splits.
    """
    masks = [read_pairs(pair)[0][1] for pair in (*problem.train, *problem.test)]
    labels, columns = np.minimum(*masks), np.indices(masks[0].shape)[1]
    western, divided = np.zeros(labels.shape, bool), True
    for k in np.setdiff1d(labels, [255]):
        regions, count = connected_components(labels == k, np.ones((3, 3)))
        middles = [columns[regions == n].mean() for n in range(1, count + 1)]
        western |= np.isin(regions, 1 + np.argsort(middles)[: count // 2])
        west, east = (columns[mask == k] for mask in masks)
        divided &= bool(west.size and east.size and west.mean() < east.mean())
    if divided:
        return masks[0], masks[1]
    return np.where(western, labels, np.uint8(255)), np.where(western, np.uint8(255), labels)


def scene_figures(problem: Problem, seeds: int, effort: str) -> list[float]:
    """Return the mean IoU of a forest on the bands, of its 5 x 5 mean, and of each of our seeds."""
    path, ((values, _),) = problem.train[0][0], read_pairs(problem.train[0])
    halves, counts = west_and_east(problem), np.zeros((2 + seeds, CLASSES, CLASSES + 1))
    for taught, tested in halves, halves[::-1]:
        trees = RandomForestClassifier(100, random_state=0)
        trees.fit(values[taught != 255], taught[taught != 255])
        chances = trees.predict_proba(values.reshape(taught.size, -1)).reshape(*taught.shape, -1)
        found = [
            trees.classes_[each.argmax(axis=2)]
            for each in (chances, uniform_filter(chances, (5, 5, 1)))
        ]
        for seed in range(seeds):
            model = hmfseg.train(path, taught, unlabelled=255, seed=seed, jobs=1, effort=effort)
            found.append(model.segment(path, jobs=1).labels)
        counts += [confusion(tested, each, CLASSES) for each in found]
    return [100 * Scores.of(each).mean_iou for each in counts]


def is_scene(problems: list[Problem]) -> bool:
    first = problems[0]
    alone = len(problems) == len(first.train) == len(first.test) == 1
    return alone and read_pairs(first.train[0])[0][0].shape[2] >= BANDS


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path), default=SAMPLES)
@click.option("--set", "names", multiple=True, help="Only this set; repeatable.")
@click.option("--effort", default="quick")
@click.option("--trials", default=12, help="With one stroke of each class, on each set.")
@click.option("--seeds", default=3, help="On each multispectral scene.")
def main(data: Path, names: tuple[str, ...], effort: str, trials: int, seeds: int) -> None:
    tries, scenes = [], []
    for name, problems in find_sets(data).items():
        name, _, kind = name.partition(", ")
        if names and name not in names:
            continue
        if kind == "scribbles" and trials and len(read_truth(problems[0].train[0][0])) == 1:
            tries.append(first_tries_row(name, problems[0], trials, effort))
        elif not kind and seeds and is_scene(problems):
            figures = scene_figures(problems[0], seeds, effort)
            peers, ours = figures[:2], np.mean(figures[2:])
            each = " ".join(f"{value:.1f}" for value in figures[2:])
            scenes.append([name, *(f"{x:.1f}" for x in (*peers, ours, ours - max(peers))), each])
    if tries:
        header = "set", "own stroke: preview", "model", "largest class: preview", "model"
        click.echo(f"One stroke of each class: the worst trial, in %\n{table(header, tries, '<')}")
    if scenes:
        header = "scene", "forest", "its 5 x 5 mean", "hmfseg", "lead", "each seed"
        click.echo(f"West and east, each from the other: mean IoU\n{table(header, scenes, '<')}")


if __name__ == "__main__":
    main()
