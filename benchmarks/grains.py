"""`measure --boundary` on drawn grains, and on a huge map: `python -m benchmarks.grains`."""

import multiprocessing
import tempfile
from pathlib import Path

import click
import numpy as np
import tifffile
from scipy import ndimage

import hmfseg
from benchmarks.process import PROGRAM, measure
from hmfseg.reports.text import table
from sample_images import make_grains as drawing

SEEDS, ACROSS = 3, 14  # grains along a side
USUAL = {"size": 40, "spread": 0, "stretch": 1, "width": 2, "gap": 3, "specks": 0, "missing": 1 / 7}
CASES = {
    "grains of 40 px, walls of 3 px": {},
    "no gaps": {"missing": 0},
    "grains of 16 px, walls of 2 px": {"size": 16, "width": 1, "gap": 1.5},
    "grains of 80 px": {"size": 80, "gap": 6},
    "fine and coarse patches": {"spread": 0.8},
    "three times as long as wide": {"stretch": 3},
    "walls of 6 px": {"width": 5},
    "two specks in a grain": {"specks": 2},
    "gaps of a pixel or two": {"width": 1, "gap": 0},
    "gaps half as long as a grain": {"gap": 7},
    "gaps as long as a grain": {"gap": 14},
    "30% missing": {"missing": 0.3},
}


def errors(seed: int, case: dict[str, float]) -> tuple[float, float, float]:
    """Return the errors of the count and of G, and that of the count of connected components."""
    random, size = np.random.default_rng(seed), case["size"]
    numbers = drawing.grains(random, ACROSS * size, size, case["spread"], case["stretch"])
    whole = drawing.walls(numbers, case["width"])
    lines = drawing.broken(random, whole, case["gap"], case["missing"])
    lines |= ndimage.binary_dilation(random.random(lines.shape) < case["specks"] / size**2)
    found = hmfseg.measure(lines.astype(np.uint8), boundary=1, jobs=1).grains
    assert found
    # The true intercept, from the drawn grains' own numbers along lines in four directions.
    pairs = numbers[1:] != numbers[:-1], numbers[:, 1:] != numbers[:, :-1]
    slanting = numbers[1:, 1:] != numbers[:-1, :-1], numbers[1:, :-1] != numbers[:-1, 1:]
    crossings = np.mean([*map(np.mean, pairs), *(one.mean() / np.sqrt(2) for one in slanting)])
    count = len(np.unique(numbers))
    error = -2 * np.log2(found["mean_intercept"][0] * crossings)
    return found["grains"][0] / count - 1, error, ndimage.label(~lines)[1] / count - 1


def write_huge(path: Path, side: int) -> None:
    random = np.random.default_rng(0)
    lines = drawing.broken(random, drawing.walls(drawing.grains(random, 1000, 40), 2), 3)
    labels = np.pad(lines.astype(np.uint8), (0, max(side - len(lines), 0)), "wrap")
    tifffile.imwrite(
        path, labels, tile=(256, 256), compression="zlib", compressionargs={"level": 1}
    )


@click.command()
@click.option("--huge-side", default=20_000, show_default=True)
def main(huge_side: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak of memory starts at its parent's.
        path = Path(folder, "huge.tif")
        writer = multiprocessing.Process(target=write_huge, args=(path, huge_side))
        writer.start()
        writer.join()
        cost = measure(
            *PROGRAM, "measure", path, "-o", Path(folder, "out"), "--boundary", 1, "--jobs", 1
        )
    spent = f"{cost.cpu:.0f} CPU seconds, {cost.peak_bytes / 1e6:.0f} MB"
    print(f"{huge_side**2 / 1e6:.0f} megapixels: {spent}\n")
    rows = []
    for name, case in CASES.items():
        count, number, plain = np.mean(
            [errors(seed, USUAL | case) for seed in range(SEEDS)], axis=0
        )
        rows.append([name, f"{count:+.0%}", f"{number:+.2f}", f"{plain:+.0%}"])
    print(table(["drawn grains", "count", "G", "count, with the gaps left open"], rows))


if __name__ == "__main__":
    main()
