"""How often images are called unfamiliar: `python -m benchmarks.familiarity --data SETS`."""

import time
from pathlib import Path

import click
import numpy as np

from benchmarks.sets import SAMPLES, Problem, find_sets
from hmfseg.io.opening import open_image
from hmfseg.io.training_data.reading import read_training_set
from hmfseg.model.familiarity import NAMED_SHARE, Familiarity
from hmfseg.pixels import Pixels
from hmfseg.reports.text import table
from hmfseg.settings import TrainSettings
from hmfseg.threads import no_progress, one_blas_thread
from hmfseg.training.familiarity import companion_plan, fit_familiarity
from hmfseg.training.gaussian.fitting import fit_gaussian
from hmfseg.training.patches import read_patches
from hmfseg.windows import Window

MOST_FOREIGN = 20  # images of each other set
HEADER = "set", "own", "x 0.5", "x 2", "own pixels", "others", "hardest other", "train s", "ms/MP"


def fitted(problem: Problem, seed: int) -> tuple[Familiarity, int, float]:
    """As `train` fits it, whatever the segmenter. Also its channels, and the CPU time."""
    images, masks = map(list, zip(*problem.train, strict=True))
    found = read_training_set(images, masks, TrainSettings(unlabelled=255, jobs=1))
    patches = read_patches(found, False, seed, no_progress)
    start, plan = time.process_time(), companion_plan(found.channels, len(found.classes), True)
    emission = fit_gaussian(plan, patches, seed, 1, no_progress)[0].emission
    return fit_familiarity(emission, patches, seed), found.channels, time.process_time() - start


def pictures_of(problem: Problem) -> list[np.ndarray]:
    """The planes of its test images, if they are grey or RGB in 8 bits."""
    planes = []
    for path, _ in problem.test:
        with open_image(path) as file:
            planes += [plane.read(Window.whole(plane.shape)).values for plane in file.planes]
    return [each for each in planes if each.dtype == np.uint8 and each.shape[2] in (1, 3)]


def converted(picture: np.ndarray, channels: int, gain: float = 1) -> np.ndarray:
    if picture.shape[2] != channels:
        picture = picture.mean(axis=2, keepdims=True).repeat(channels, axis=2)
    return (picture * np.float32(gain)).round().clip(0, 255).astype(np.uint8)


def shares(familiarity: Familiarity, pictures: list[np.ndarray]) -> np.ndarray:
    found = (familiarity.unfamiliar(Pixels(each), each.shape[:2]) for each in pictures)
    return np.array([np.count_nonzero(each) / each.size for each in found])


def row(name: str, problem: Problem, subjects: dict[str, list[np.ndarray]], seed: int) -> list[str]:
    (familiarity, channels, seconds), subject = fitted(problem, seed), name.split(",")[0]

    def named(pictures: list[np.ndarray], gain: float = 1) -> np.ndarray:
        seen = [converted(each, channels, gain) for each in pictures]
        return shares(familiarity, seen) > NAMED_SHARE

    own, start = subjects[subject], time.process_time()
    pixels = shares(familiarity, own).mean()
    cost = 1e9 * (time.process_time() - start) / sum(each[..., 0].size for each in own)
    others = {
        other: named(pictures[:: -(-len(pictures) // MOST_FOREIGN)]).mean()
        for other, pictures in subjects.items()
        if other != subject
    }
    hardest = min(others, key=others.__getitem__, default=None)
    return [
        name,
        *(f"{named(own, gain).sum()}/{len(own)}" for gain in (1, 0.5, 2)),
        f"{pixels:.1%}",
        f"{np.mean(list(others.values())):.0%}" if others else "-",
        f"{hardest} {others[hardest]:.0%}" if others else "-",
        f"{seconds:.2f}",
        f"{cost:.1f}",
    ]


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), default=SAMPLES)
@click.option("--seed", default=0)
def main(data: Path, seed: int) -> None:
    sets = find_sets(data)
    found = {name.split(",")[0]: each for name, each in sets.items()}
    pictures = {name: [p for one in each for p in pictures_of(one)] for name, each in found.items()}
    subjects = {name: each for name, each in pictures.items() if each}
    with one_blas_thread():
        rows = [
            row(name, problems[0], subjects, seed)
            for name, problems in sets.items()
            if len(problems) == 1 and name.split(",")[0] in subjects
        ]
    click.echo(table(HEADER, rows))


if __name__ == "__main__":
    main()
