"""CPU time of segmenting, beside scikit-image's gallery recipe: `python -m benchmarks.speed`."""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

import hmfseg
from benchmarks import forest
from benchmarks.accuracy import train
from benchmarks.process import PROGRAM, measure
from benchmarks.sets import SAMPLES, Problem, find_sets, read_pairs
from hmfseg.io.images.opening import open_image
from hmfseg.reports.text import table
from hmfseg.settings import SegmentSettings
from hmfseg.stages import Evidence
from hmfseg.threads import one_blas_thread
from hmfseg.windows import Window

REPEATS = 5


def megapixels(problem: Problem) -> float:
    return sum(np.prod(open_image(image).header.shape) for image, _ in problem.test) / 1e6


def gallery_seconds(problem: Problem, folder: Path) -> float:
    """Reading, features, the forest and writing; training and start-up are left out."""
    trees = forest.fit(problem.train[:8], edges=False, max_depth=10, max_samples=0.05)
    start = time.process_time()
    for pair in problem.test:
        image, mask = read_pairs(pair)[0]
        labels = trees.predict(forest.features(image, edges=False)).reshape(mask.shape)
        Image.fromarray(labels).save(folder / "gallery.png")
    return time.process_time() - start


def stage_seconds(problem: Problem, model: hmfseg.Model) -> Counter[str]:
    """The steps of `Segmenter.segment`, timed one by one."""
    seconds: Counter[str] = Counter()

    def timed(stage: str, function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.process_time()
        result = function(*arguments)
        seconds[stage] += time.process_time() - start
        return result

    segmenter, settings = model.segmenter, SegmentSettings()
    for image, _ in problem.test:
        with open_image(image) as file:
            raster = file.planes[0]
            timed("decoding", raster.read, Window.whole(raster.shape))
            for tile in segmenter.tiles(raster.shape):
                pixels, core = model.accept(raster).read(tile.padded), tile.core.within(tile.padded)
                maps = timed("features", segmenter.features.extract, pixels, tile)
                evidence = Evidence(
                    maps, timed("emission", segmenter.emission.log_likelihoods, maps)
                )
                posterior = timed("prior", segmenter.prior.posterior, evidence, settings)
                timed("refiner", segmenter.refiner.refine, evidence, posterior, core, settings)
    return seconds


def floor_seconds(problem: Problem, labels: Path) -> float:
    """Decoding the images and encoding their label maps with Pillow, and nothing else."""
    maps = [
        Image.open(path).copy()
        for path in sorted(labels.glob("*.png")) or sorted(labels.glob("*.tif"))
    ]
    start = time.process_time()
    for (image, _), label_map in zip(problem.test, maps, strict=True):
        with open_image(image) as file:
            file.planes[0].read(Window.whole(file.planes[0].shape))
        label_map.save(labels / "floor", "PNG", compress_level=1, compress_type=3)
    return time.process_time() - start


def start_up_rows(model: Path, image: Path, folder: Path) -> list[tuple[str, str, str]]:
    def fastest(*command: object) -> float:
        return min(measure(*command).wall for _ in range(REPEATS))

    segment = *PROGRAM, "segment", model, image, "-o", folder / "one", "--overwrite"
    numba = fastest(sys.executable, "-c", "import numba")
    times = {
        "import numba": numba,
        "hmfseg --help": fastest(*PROGRAM, "--help"),
        "segment, one small image": fastest(*segment),
        "the same, compiling": measure(*segment, NUMBA_CACHE_DIR=str(folder / "cache")).wall,
    }
    return [(name, f"{wall:.2f}", f"{wall / numba:.2f}") for name, wall in times.items()]


@click.command(help=__doc__)
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    default=SAMPLES,
    help="A set, or a folder of sets.",
)
@click.option("--set", "name", help="Default: the one with the most test pixels.")
@click.option("--model", type=click.Path(exists=True, path_type=Path), help="Default: train one.")
@click.option("--forest/--no-forest", "with_forest", default=True)
def main(data: Path, name: str | None, model: Path | None, with_forest: bool) -> None:
    sets = find_sets(data)
    name = name or max(sets, key=lambda name: megapixels(sets[name][0]))
    problem, size = sets[name][0], megapixels(sets[name][0])
    with tempfile.TemporaryDirectory() as temporary, one_blas_thread():
        folder, images = Path(temporary), [image for image, _ in problem.test]
        if model is None:
            train(problem, model := folder / "model.hmf", seed=0)
        segment = (
            *PROGRAM,
            "segment",
            model,
            *images,
            "-o",
            folder / "labels",
            "--overwrite",
            "--jobs",
            1,
        )
        ours = float(np.median([measure(*segment).cpu for _ in range(REPEATS)]))
        stages = [stage_seconds(problem, hmfseg.load(model)) for _ in range(2)][-1]
        stages["start-up, writing and the rest"] = ours - stages.total()
        stages["whole process"] = ours
        stages["floor: decoding and writing alone"] = floor_seconds(problem, folder / "labels")
        if with_forest:
            stages["gallery recipe"] = gallery_seconds(problem, folder)
        rows = [
            (stage, f"{1000 * cpu / size:.1f}", f"{cpu / ours:.2f}")
            for stage, cpu in stages.items()
        ]
        click.echo(f"{name}: {len(images)} test images, {size:.1f} megapixels, --jobs 1")
        click.echo(table(("stage", "CPU ms a megapixel", "times the whole process"), rows) + "\n")
        smallest = min(images, key=lambda path: path.stat().st_size)
        click.echo(
            table(
                ("start-up", "seconds", "times import numba"),
                start_up_rows(model, smallest, folder),
            )
        )


if __name__ == "__main__":
    main()
