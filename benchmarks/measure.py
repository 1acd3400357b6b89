"""`hmfseg measure` against scikit-image, and on a huge map: `python -m benchmarks.measure`.

Each figure is of a whole process, with reading and writing.
"""

import csv
import multiprocessing
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.measure import label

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
PEER_OF_OBJECTS = """
import sys, numpy, tifffile
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels
objects, image = map(tifffile.imread, sys.argv[1:3])
wanted = sys.argv[4:]
found = regionprops_table(objects, image, [name for name in wanted if name != "ring"])
if "ring" in wanted:
    rings = expand_labels(objects, 5) * (objects == 0)
    found["ring"] = regionprops_table(rings, image, ["intensity_mean"])["intensity_mean"]
numpy.savez(sys.argv[3], **found)
"""
INTENSITIES = "intensity_mean intensity_min intensity_max intensity_std"
SHAPES = "solidity feret_diameter_max perimeter_crofton"
COMPARED = {
    "mean_1": "intensity_mean",
    "std_1": "intensity_std",
    "solidity": "solidity",
    "feret_max": "feret_diameter_max",
}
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


def write_objects(path: Path, shape: tuple[int, ...], grain: float) -> None:
    """The particles of `write_map` with a number each, and their image in `image.tif`."""
    write_map(path, shape, grain)
    objects = label(tifffile.imread(path)).astype(np.uint16)
    image = np.random.default_rng(0).integers(0, 4096, shape, np.uint16)
    for file, pixels in (path, objects), (path.with_name("image.tif"), image):
        tifffile.imwrite(file, pixels, metadata={"axes": "ZYX"[-len(shape) :]})


def made(
    path: Path, shape: tuple[int, ...], grain: float, write: Callable[..., None] = write_map
) -> Path:
    """In a process of its own, since a child's peak of memory starts at its parent's."""
    writer = multiprocessing.Process(target=write, args=(path, shape, grain))
    writer.start()
    writer.join()
    return path


def read_rows(folder: Path) -> Iterator[dict[str, str]]:
    with (folder / "objects.csv").open(encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)


def pixels(folder: Path) -> list[int]:
    return sorted(int(row["pixels"]) for row in read_rows(folder))


def compare_objects(folder: Path, command: tuple[object, ...], side: int) -> str:
    """Time --images, --ring and --shape on numbered objects, and check their values."""
    image, saved, rows = folder / "image.tif", folder / "peer.npz", []
    path = made(folder / "objects.tif", (64, 64), 4, write_objects)
    measure(*command, path, "--objects", "--images", image, "--ring", 5, "--shape")  # to compile
    path = made(path, (side, side), 8, write_objects)
    for options, wanted in (
        (("--images", image), INTENSITIES),
        (("--images", image, "--ring", 5), f"{INTENSITIES} ring"),
        (("--shape",), SHAPES),
    ):
        ours = measure(*command, path, "--objects", *options).cpu
        peer = sys.executable, "-c", PEER_OF_OBJECTS, path, image, saved
        costs = [measure(*peer, *names.split()).cpu for names in (f"{SIZES} {wanted}", wanted)]
        found = sorted((row for row in read_rows(folder) if row["id"]), key=lambda r: int(r["id"]))
        with np.load(saved) as theirs:
            for name in (name for name, other in COMPARED.items() if other in theirs):
                if not np.allclose([float(row[name]) for row in found], theirs[COMPARED[name]]):
                    raise click.ClickException(f"{name} differs from that of scikit-image")
        ratios = (f"{cost / ours:.1f}" for cost in costs)
        rows.append((_flags(options), f"{len(found):,}", f"{ours:.2f}", *ratios))
    header = (
        "options",
        "objects",
        "CPU s",
        "scikit-image, times as long",
        "for the new columns alone",
    )
    return table(header, rows)


def _flags(options: Iterable[object]) -> str:
    return " ".join(str(word) for word in options if not isinstance(word, Path))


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
        click.echo(compare_objects(folder, command, 2 * side) + "\n")

        tiff, png = (made(folder / f"huge.{end}", (huge, huge), 16) for end in ("tif", "png"))
        volume, rows = made(folder / "volume.tif", (planes, 1024, 1024), 8), []
        vectors = "--vectors", "gpkg"
        extras = "--shape", "--images", png.with_name("copy.tif"), "--ring", 5, "--overlay"
        shutil.copy(tiff, png.with_name("copy.tif"))
        runs: list[tuple[Any, ...]] = [(tiff,), (png,), (tiff, *vectors), (tiff, *extras)]
        runs += [(tiff, "--shape", "--background", "none")]
        runs += [(volume,), (volume, *vectors), (volume, "--shape")]
        for path, *options in runs:
            cost, what = measure(*command, path, *options), f"{path.name} {_flags(options)}"
            figures = f"{len(pixels(folder)):,}", f"{cost.cpu:.1f}", f"{cost.peak_bytes / 1e6:.0f}"
            rows.append((what, *figures))
        click.echo(table(("huge map", "objects", "CPU s", "peak MB"), rows))


if __name__ == "__main__":
    main()
