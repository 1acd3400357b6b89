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

PERIOD, VOLUME_PERIOD, TIFF_TILE = 2048, 256, 256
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
SOLID_SIZES = "area equivalent_diameter_area axis_major_length centroid bbox"


def write_map(path: Path, shape: tuple[int, ...], grain: float) -> None:
    """Particles of two classes in a matrix, repeating with no seam."""
    period = PERIOD if len(shape) == 2 else VOLUME_PERIOD
    noise = np.random.default_rng(0).normal(size=[period] * len(shape)).astype(np.float32)
    field = gaussian_filter(noise, grain, mode="wrap")
    rise = 1 if len(shape) == 2 else 1.7  # in 3D, a sixth of the voxels would all be joined
    cell = (field > rise * field.std()) + 2 * (field < -(rise + 0.5) * field.std())
    labels = np.pad(cell.astype(np.uint8), [(0, max(side - period, 0)) for side in shape], "wrap")
    labels = labels[tuple(map(slice, shape))]
    if path.suffix == ".png":
        Image.fromarray(labels).save(path, compress_level=1)
    else:
        options = {"compression": "zlib", "compressionargs": {"level": 1}}
        axes = {"axes": "ZYX"[-len(shape) :]}
        tifffile.imwrite(path, labels, tile=(TIFF_TILE, TIFF_TILE), metadata=axes, **options)


def made(path: Path, shape: tuple[int, ...], grain: float) -> Path:
    """In a process of its own, since a child's peak of memory starts at its parent's."""
    writer = multiprocessing.Process(target=write_map, args=(path, shape, grain))
    writer.start()
    writer.join()
    return path


def pixels(folder: Path) -> list[int]:
    with (folder / "objects.csv").open(encoding="utf-8-sig", newline="") as file:
        return sorted(int(row["pixels"]) for row in csv.DictReader(file))


@click.command()
@click.option("--side", default=4096, help="Of the maps that scikit-image also measures.")
@click.option("--huge", default=20_000, help="The side of the huge map.")
@click.option("--planes", default=512, help="Of the huge volume, each of 1,024 x 1,024 pixels.")
def main(side: int, huge: int, planes: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        command = (*PROGRAM, "measure", "-o", folder, "--jobs", 1, "--overwrite")
        flat, cube = (side, side), (round(side ** (2 / 3)),) * 3
        for shape, grain, sizes in (flat, 60, SIZES), (flat, 8, SIZES), (cube, 4, SOLID_SIZES):
            path = made(folder / "map.tif", shape, grain)
            ours, peer = (
                measure(*command, path),
                (sys.executable, "-c", PEER, path, folder / "a.npy"),
            )
            costs = [measure(*peer, *wanted.split()).cpu for wanted in (sizes, "area")]
            if (found := pixels(folder)) != sorted(np.load(folder / "a.npy")):
                raise click.ClickException("the objects differ from those of scikit-image")
            ratios = (f"{cost / ours.cpu:.1f}" for cost in costs)
            rows.append(
                (" x ".join(map(str, shape)), f"{len(found):,}", f"{ours.cpu:.2f}", *ratios)
            )
        header = "map", "objects", "CPU s", "scikit-image, times as long", "for its areas alone"
        click.echo(table(header, rows, ">") + "\n")

        tiff, png = (made(folder / f"huge.{end}", (huge, huge), 16) for end in ("tif", "png"))
        volume, rows = made(folder / "volume.tif", (planes, 1024, 1024), 8), []
        vectors = "--vectors", "gpkg"
        for path, *options in [(tiff,), (png,), (tiff, *vectors), (volume,), (volume, *vectors)]:
            cost, what = measure(*command, path, *options), " ".join([path.name, *options])
            figures = f"{len(pixels(folder)):,}", f"{cost.cpu:.1f}", f"{cost.peak_bytes / 1e6:.0f}"
            rows.append((what, *figures))
        click.echo(table(("huge map", "objects", "CPU s", "peak MB"), rows))


if __name__ == "__main__":
    main()
