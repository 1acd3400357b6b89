"""What a voxel costs against a pixel, and a large volume's memory: `python -m benchmarks.volumes`.

Two models learn from the same drawn cells: one as volumes, and one as single planes. Each labels
the same planes, as a whole process. Start-up is taken off.
"""

import shutil
import tempfile
from itertools import cycle, islice
from pathlib import Path

import click
import numpy as np
import tifffile

from benchmarks.process import PROGRAM, Cost, measure
from hmfseg.reports.text import table
from sample_images import make_volumes

SIDE, TIMED_PLANES = 1024, 48


def write_stack(path: Path, planes: int, side: int = SIDE) -> Path:
    """The test volume, mirrored again and again, a plane at a time."""
    cells = make_volumes.cells(2)[0]
    wide = (
        np.pad(plane, (0, side), "symmetric")[:side, :side]
        for plane in cycle([*cells, *cells[::-1]])
    )
    metadata = {"axes": "ZYX", "unit": "um", "spacing": make_volumes.STEP}
    options = {"imagej": True, "resolution": (1 / make_volumes.PIXEL,) * 2, "metadata": metadata}
    tifffile.imwrite(path, islice(wide, planes), shape=(planes, side, side), dtype="u1", **options)
    return path


def train(folder: Path, labels: str, axes: str) -> Path:
    """With "TYX", the stacks are time series, and so give a model of single planes."""
    own = folder / f"{labels}-{axes}"
    for kind in "images", labels:
        for path in (folder / "cells/train" / kind).glob("*.tif"):
            make_volumes.save(own / kind / path.name, tifffile.imread(path), axes)
    measure(*PROGRAM, "train", own / "images", own / labels, "-o", own / "model.hmf", "--jobs", 1)
    return own / "model.hmf"


def segment(model: Path, stack: Path, jobs: int = 1) -> Cost:
    shutil.rmtree(output := stack.parent / "labels", ignore_errors=True)
    return measure(*PROGRAM, "segment", model, stack, "-o", output, "--jobs", jobs)


@click.command()
@click.option("--planes", default=512, help="Of the volume whose memory is measured.")
@click.option("--repeats", default=3)
def main(planes: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, rows = Path(temporary), []
        make_volumes.make(folder / "cells")
        tiny, timed = (
            write_stack(folder / "tiny.tif", 4, 64),
            write_stack(folder / "timed.tif", TIMED_PLANES),
        )
        large = write_stack(folder / "large.tif", planes)
        for labels in "scribbles", "masks":
            models = [train(folder, labels, axes) for axes in ("TYX", "ZYX")]
            runs = [(model, stack) for model in models for stack in (tiny, timed)]
            seconds = np.min([[segment(*run).cpu for run in runs] for _ in range(repeats + 1)], 0)
            pixel, voxel = 1e9 * (seconds[1::2] - seconds[::2]) / (TIMED_PLANES * SIDE**2)
            peak = segment(models[1], large, jobs=2).peak_bytes / 1e6
            rows.append(
                [labels, f"{pixel:.1f}", f"{voxel:.1f}", f"{voxel / pixel:.2f}", f"{peak:.0f}"]
            )
    header = "CPU ns a pixel", "a voxel", "ratio", f"MB for {SIDE} x {SIDE} x {planes}, two threads"
    click.echo(table(["trained on", *header], rows, "<"))


if __name__ == "__main__":
    main()
