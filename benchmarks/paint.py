"""The wait after a stroke, and the worth of "Where next?": `python -m benchmarks.paint`."""

import tempfile
import time
from pathlib import Path

import click
import numpy as np
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

import hmfseg
from benchmarks import forest
from benchmarks.painter import Painter, read_truth
from benchmarks.sets import SAMPLES
from hmfseg.io.folders import find_images
from hmfseg.io.opening import open_image
from hmfseg.metrics import Scores, confusion
from hmfseg.paint.session import Session
from hmfseg.reports.text import table
from hmfseg.threads import usable_cores
from hmfseg.windows import Window

SIDE, ROUNDS = 1024, 10


def planes_of(path: Path) -> list[np.ndarray]:
    with open_image(path) as file:
        return [plane.read(Window.whole(plane.shape)).values for plane in file.planes]


def mosaic(pieces: list[np.ndarray]) -> np.ndarray:
    rows, columns = np.min([piece.shape[:2] for piece in pieces], axis=0)
    down, across = -(-SIDE // rows), -(-SIDE // columns)
    cut = [pieces[n % len(pieces)][:rows, :columns] for n in range(down * across)]
    return np.vstack([np.hstack(cut[n::down]) for n in range(down)])[:SIDE, :SIDE]


def waits(root: Path, folder: Path, jobs: int) -> list[str]:
    """Medians over the strokes on one mosaic, each of which the forest is also given."""
    paths = [found.path for found in find_images(root / "train/images")][:40]
    image = mosaic([plane for path in paths for plane in planes_of(path)])
    truth = mosaic([plane for path in paths for plane in read_truth(path)])
    Image.fromarray(image.squeeze()).save(path := folder / "mosaic.png")
    features, times = forest.features(image, edges=False), []

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])

    with Session(path, folder / "strokes", folder / "model.hmf", pause=None, jobs=jobs) as session:
        painter = Painter(session, [truth[None]], seed=0)
        painter.start()
        session.wait()
        for _ in range(ROUNDS):
            start = clocks()
            painter.paint(painter.random_place())
            session.wait()
            middle, numbers = clocks(), session.strokes().ravel()
            trees = RandomForestClassifier(50, n_jobs=jobs, max_depth=10, max_samples=0.05)
            trees.fit(features[numbers > 0], numbers[numbers > 0]).predict(features)
            times.append([middle - start, clocks() - middle])
        quick = session.preview.numbers
        session.save()
        session.wait()
        shown = session.preview.numbers
    saved = hmfseg.load(folder / "model.hmf").segment(path).labels
    ours, theirs = np.median(times, axis=0)
    seconds = (f"{wall:.2f} ({cpu:.2f})" for wall, cpu in (ours, theirs))
    agreement = (f"{100 * np.mean(each == saved):.1f}" for each in (quick, shown))
    return [root.name, *seconds, "{:.1f} ({:.1f})".format(*theirs / ours), *agreement]


def iou_after_rounds(root: Path, seed: int, suggested: bool, jobs: int) -> float:
    """Of the saved model, on the test images. Both ways start from the same strokes."""
    with tempfile.TemporaryDirectory() as temporary:
        places = root / "train/images", Path(temporary, "strokes"), Path(temporary, "model.hmf")
        with Session(*places, pause=None, jobs=jobs, seed=seed) as session:
            truths = [read_truth(found.path) for found in session.scribbles.images]
            painter = Painter(session, truths, seed)
            painter.start()
            for _ in range(ROUNDS):
                painter.paint(session.suggest().result() if suggested else painter.random_place())
            model = hmfseg.load(session.save().result())
    counts = sum(
        confusion(
            read_truth(path).squeeze(),
            model.segment(path, jobs=jobs, probabilities=False).labels - 1,
            255,
        )
        for path, _ in find_images(root / "test/images")
    )
    return 100 * Scores.of(counts).mean_iou


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path), default=SAMPLES)
@click.option(
    "--set", "names", multiple=True, help="Default: uhcs, nasa-super1 and vnc, or scenes."
)
@click.option("--only", type=click.Choice(["wait", "suggestions"]))
@click.option("--seeds", default=4)
@click.option("--jobs", default=usable_cores())
def main(data: Path, names: tuple[str, ...], only: str | None, seeds: int, jobs: int) -> None:
    usual = "uhcs", "nasa-super1", "vnc", "scenes"
    roots = [data / name for name in names or usual if names or (data / name).is_dir()] or [data]
    if only != "suggestions":
        rows = []
        for root in roots:
            with tempfile.TemporaryDirectory() as temporary:
                rows.append(waits(root, Path(temporary), jobs))
        header = "set", "hmfseg", "forest", "ratio", "quick agrees, %", "final agrees, %"
        click.echo(f"Seconds (CPU seconds) from a stroke to {SIDE} x {SIDE} labels, {jobs} threads")
        click.echo(table(header, rows, "<") + "\n")
    if only != "wait":
        rows, gains = [], []
        for root in roots:
            scores = np.array(
                [[iou_after_rounds(root, n, way, jobs) for way in (0, 1)] for n in range(seeds)]
            )
            gains.append(scores[:, 1] - scores[:, 0])
            means = (f"{mean:.1f}" for mean in (*scores.mean(axis=0), gains[-1].mean()))
            rows.append([root.name, *means, " ".join(f"{gain:+.1f}" for gain in gains[-1])])
            click.echo(" ".join(rows[-1]), err=True)
        click.echo(f"Mean IoU on the test images after {ROUNDS} rounds, in %")
        click.echo(table(("set", "random", "suggested", "gain", "by seed"), rows, "<"))
        error = np.std(gains, ddof=1) / np.size(gains) ** 0.5
        click.echo(f"Mean gain {np.mean(gains):.1f}, with a standard error of {error:.1f}")


if __name__ == "__main__":
    main()
