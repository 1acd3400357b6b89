"""`hmfseg measure` against scikit-image, and on a huge map: `python -m benchmarks.measure`.

Each figure is of a whole process, with reading and writing.
"""

import csv
import multiprocessing
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.process import PROGRAM, measure
from hmfseg.reports.text import table

PERIOD, TIFF_TILE = 2048, 256
PEER = """
import sys, numpy, tifffile
from skimage.measure import label, regionprops_table
objects = label(tifffile.imread(sys.argv[1]), background=255)
found = regionprops_table(objects, properties=sys.argv[3:])
numpy.save(sys.argv[2], found["area"])
"""
SIZES = (
    "area equivalent_diameter_area perimeter axis_major_length axis_minor_length orientation "
    "centroid bbox"
)


def write_map(path: Path, side: int, grain: float) -> None:
    """Particles of two classes in a matrix, repeating with no seam."""
    noise = np.random.default_rng(0).normal(size=(PERIOD, PERIOD)).astype(np.float32)
    field = gaussian_filter(noise, grain, mode="wrap")
    cell = ((field > field.std()) + 2 * (field < -1.5 * field.std())).astype(np.uint8)
    labels = np.pad(cell, (0, max(side - PERIOD, 0)), "wrap")[:side, :side]
    if path.suffix == ".png":
        Image.fromarray(labels).save(path, compress_level=1)
    else:
        options = {"compression": "zlib", "compressionargs": {"level": 1}}
        tifffile.imwrite(path, labels, tile=(TIFF_TILE, TIFF_TILE), **options)


def made(path: Path, side: int, grain: float) -> Path:
    """In a process of its own, since a child's peak of memory starts at its parent's."""
    writer = multiprocessing.Process(target=write_map, args=(path, side, grain))
    writer.start()
    writer.join()
    return path


def pixels(folder: Path) -> list[int]:
    with (folder / "objects.csv").open(encoding="utf-8-sig", newline="") as file:
        return sorted(int(row["pixels"]) for row in csv.DictReader(file))


@click.command()
@click.option("--side", default=4096, help="Of the maps that scikit-image also measures.")
@click.option("--huge", default=20_000, help="The side of the huge map.")
def main(side: int, huge: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        command = (*PROGRAM, "measure", "-o", folder, "--jobs", 1, "--overwrite")
        for grain in (60, 8):
            path = made(folder / "map.tif", side, grain)
            ours, peer = (
                measure(*command, path),
                (sys.executable, "-c", PEER, path, folder / "a.npy"),
            )
            costs = [measure(*peer, *wanted.split()).cpu for wanted in (SIZES, "area")]
            if (found := pixels(folder)) != sorted(np.load(folder / "a.npy")):
                raise click.ClickException("the objects differ from those of scikit-image")
            ratios = (f"{cost / ours.cpu:.1f}" for cost in costs)
            rows.append((f"{len(found):,}", f"{ours.cpu:.2f}", *ratios))
        header = "objects", "CPU s", "scikit-image, times as long", "for its areas alone"
        click.echo(table(header, rows, ">") + "\n")

        tiff, png = (made(folder / f"huge.{ending}", huge, 16) for ending in ("tif", "png"))
        rows = []
        for path, *options in [(tiff,), (png,), (tiff, "--vectors", "gpkg")]:
            cost, what = measure(*command, path, *options), " ".join([path.name, *options])
            sizes = f"{len(pixels(folder)):,}", f"{cost.cpu:.1f}", f"{cost.peak_bytes / 1e6:.0f}"
            rows.append((what, *sizes))
        click.echo(table((f"{huge**2 / 1e6:.0f} megapixels", "objects", "CPU s", "peak MB"), rows))


if __name__ == "__main__":
    main()
