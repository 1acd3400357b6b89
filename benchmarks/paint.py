"""The wait after a stroke: `python -m benchmarks.paint`."""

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
        session.save().result()
    saved = hmfseg.load(folder / "model.hmf").segment(path).labels
    ours, theirs = np.median(times, axis=0)
    seconds = (f"{wall:.2f} ({cpu:.2f})" for wall, cpu in (ours, theirs))
    agreement = f"{100 * np.mean(quick == saved):.1f}"
    return [root.name, *seconds, "{:.1f} ({:.1f})".format(*theirs / ours), agreement]


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path), default=SAMPLES)
@click.option(
    "--set", "names", multiple=True, help="Default: uhcs, nasa-super1 and vnc, or scenes."
)
@click.option("--jobs", default=usable_cores())
def main(data: Path, names: tuple[str, ...], jobs: int) -> None:
    usual = "uhcs", "nasa-super1", "vnc", "scenes"
    roots = [data / name for name in names or usual if names or (data / name).is_dir()] or [data]
    rows = []
    for root in roots:
        with tempfile.TemporaryDirectory() as temporary:
            rows.append(waits(root, Path(temporary), jobs))
    header = "set", "hmfseg", "forest", "ratio", "preview agrees, %"
    click.echo(f"Seconds (CPU seconds) from a stroke to {SIDE} x {SIDE} labels, {jobs} threads")
    click.echo(table(header, rows, "<"))


if __name__ == "__main__":
    main()
