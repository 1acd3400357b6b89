"""The speed of segmenting, as ratios to peers in the same run: `python -m benchmarks.speed`."""

import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np
from PIL import Image

from benchmarks import forest
from benchmarks.accuracy import train
from benchmarks.process import PROGRAM, Cost, measure
from benchmarks.sets import SAMPLES, Pair, Problem, find_sets, read_pairs
from hmfseg.batch.allocator import reuse_freed_memory
from hmfseg.io.opening import open_image
from hmfseg.model.pipeline import load
from hmfseg.reports.text import table
from hmfseg.settings import SegmentSettings
from hmfseg.threads import one_blas_thread
from hmfseg.windows import Window

REPEATS = 5
MEGAPIXELS = 30  # a smaller test folder is repeated to this size
SMALL_FILES = 572
# For each part, the first of these sets that is there.
PARTS = {
    "blocks": ("dubai", "scenes"),
    "pixels": ("nasa-super1", "superalloy, scribbles"),
    "files": ("stanford", "scenes"),
}


def megapixels(images: Iterable[Path]) -> float:
    return sum(np.prod(open_image(image).header.shape) for image in images) / 1e6


def copied(images: list[Path], count: int, folder: Path) -> list[Path]:
    folder.mkdir()
    numbered = enumerate(islice(cycle(images), count))
    return [Path(shutil.copyfile(path, folder / f"{n}{path.suffix}")) for n, path in numbered]


def segment(model: Path, images: Path, jobs: int, **environment: str) -> Cost:
    with tempfile.TemporaryDirectory() as output:
        return measure(
            *PROGRAM, "segment", model, images, "-o", output, "--jobs", jobs, **environment
        )


def gallery_seconds(trees: Any, pairs: list[Pair], folder: Path) -> float:
    """Reading, features, the forest and writing; training and start-up are left out."""
    start = time.process_time()
    for pair in pairs:
        image, mask = read_pairs(pair)[0]
        labels = trees.predict(forest.features(image, edges=False)).reshape(mask.shape)
        Image.fromarray(labels).save(folder / "gallery.png")
    return time.process_time() - start


def stage_seconds(images: list[Path], path: Path) -> Counter[str]:
    """The steps of `Segmenter.segment`, timed one by one."""
    seconds: Counter[str] = Counter()

    def timed(stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.process_time()
        result = function(*arguments)
        seconds[stage] += time.process_time() - start
        return result

    model = load(path)
    segmenter, settings = model.segmenter, SegmentSettings()
    for image in images:
        with open_image(image) as file:
            raster = file.planes[0]
            timed("decoding", raster.read, Window.whole(raster.shape))
            for tile in segmenter.tiles(raster.shape):
                pixels, core = (
                    model.preprocess(raster).read(tile.padded),
                    tile.core.within(tile.padded),
                )
                maps = timed("features", segmenter.features.extract, pixels, tile)
                evidence = timed("emission", segmenter.emission.evidence, maps)
                posterior = timed("prior", segmenter.prior.posterior, evidence, settings)
                timed("refiner", segmenter.refiner.refine, evidence, posterior, core, settings)
    return seconds


def throughput(problem: Problem, model: Path, folder: Path, share: float) -> str:
    """Our runs alternate with parts of the recipe's, so that both meet the same machine."""
    images = [image for image, _ in problem.test]
    count = max(round(len(images) * MEGAPIXELS / megapixels(images)), len(images))
    images = copied(images, count, folder / "images")
    size, sample = megapixels(images), problem.test[:: round(1 / share)] if share else []
    trees = sample and forest.fit(problem.train[:8], edges=False, max_depth=10, max_samples=0.05)
    runs, gallery = [], 0.0
    segment(model, images[0], 1)  # which may compile
    for turn in range(REPEATS):
        runs.append(segment(model, folder / "images", 1).cpu)
        gallery += gallery_seconds(trees, sample[turn::REPEATS], folder)
    ours = median(runs)
    with ProcessPoolExecutor(1, initializer=reuse_freed_memory) as apart:  # as the command runs
        apart.submit(stage_seconds, images[:1], model)
        stages = apart.submit(stage_seconds, images, model).result()
    stages["start-up, the check for unfamiliar pixels, writing and the rest"] = (
        ours - stages.total()
    )
    stages["whole process"] = ours
    if sample:
        stages["gallery recipe"] = gallery * size / megapixels(image for image, _ in sample)
    rows = [(name, f"{1000 * cpu / size:.1f}", f"{cpu / ours:.2f}") for name, cpu in stages.items()]
    title = f"{count} images, {size:.1f} megapixels, --jobs 1"
    return table((title, "CPU ms a megapixel", "times the whole process"), rows)


def small_files(problem: Problem, model: Path, folder: Path) -> str:
    images = copied([image for image, _ in problem.train], SMALL_FILES, folder / "images")
    segment(model, images[0], 1)
    runs = [[segment(model, folder / "images", jobs) for jobs in (1, 2)] for _ in range(3)]
    costs = [min(each, key=lambda cost: cost.wall) for each in zip(*runs, strict=True)]
    rows = [
        (
            f"--jobs {jobs}",
            f"{cost.wall:.2f}",
            f"{cost.cpu:.2f}",
            f"{costs[0].wall / cost.wall:.2f}",
        )
        for jobs, cost in enumerate(costs, 1)
    ]
    headings = f"{SMALL_FILES} small images", "wall seconds", "CPU seconds", "times as fast"
    return f"{table(headings, rows)}\n\n{start_up(model, images[0], folder)}"


def start_up(model: Path, image: Path, folder: Path) -> str:
    commands = {
        "import numba": lambda: measure(sys.executable, "-c", "import numba"),
        "hmfseg --help": lambda: measure(*PROGRAM, "--help"),
        "segment, one small image": lambda: segment(model, image, 1),
    }
    runs = [[command().wall for command in commands.values()] for _ in range(REPEATS)]
    times = dict(zip(commands, np.min(runs, axis=0), strict=True))
    times["the same, compiling"] = segment(
        model, image, 1, NUMBA_CACHE_DIR=str(folder / "cache")
    ).wall
    rows = [
        (name, f"{wall:.2f}", f"{wall / times['import numba']:.2f}") for name, wall in times.items()
    ]
    return table(("start-up", "wall seconds", "times import numba"), rows)


@click.command(help=__doc__)
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    default=SAMPLES,
    help="A set, or a folder of sets.",
)
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, help="Default: all.")
@click.option("--set", "name", help="For every part, in place of its usual one.")
@click.option("--models", type=Path, help="Keep each set's model here as SET.hmf, and reuse it.")
@click.option(
    "--forest",
    "share",
    type=click.FloatRange(0, 1),
    default=1.0,
    help="The share of the test images that the gallery recipe is timed on.",
)
def main(
    data: Path, parts: tuple[str], name: str | None, models: Path | None, share: float
) -> None:
    sets = find_sets(data)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as temporary, one_blas_thread():
        for part in parts or PARTS:
            chosen = name or next(each for each in (*PARTS[part], *sets) if each in sets)
            problem, model = sets[chosen][0], Path(models or temporary, f"{chosen}.hmf")
            if not model.exists():
                train(problem, model, seed=0)
            (folder := Path(temporary, part)).mkdir()
            if part == "files":
                click.echo(f"{chosen}\n{small_files(problem, model, folder)}\n")
            else:
                click.echo(f"{chosen}\n{throughput(problem, model, folder, share)}\n")


if __name__ == "__main__":
    main()
