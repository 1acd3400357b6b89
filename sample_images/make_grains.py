"""Draw micrographs of etched grains: `python sample_images/make_grains.py FOLDER`.

The folder gets images/, with a fine and a coarse sample; strokes/, for one of them; and truth/,
with the unbroken boundaries of each.
"""

import sys
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage
from scipy.spatial import KDTree

SIDE, PIXEL = 512, 0.5  # pixels, and um
SIZES = {"coarse": 56, "fine": 36}  # pixels from one grain to the next


def smooth_noise(random, side, sigma):
    noise = ndimage.gaussian_filter(random.normal(size=(side, side)), sigma)
    return noise / noise.std()


def grains(random, side, size, spread=0.0, stretch=1.0):
    """Number the cells of a Voronoi tessellation. `spread` makes it finer in some places."""
    count = round((side / size) ** 2)
    centres = random.uniform(0, side, (4 * count, 2))
    weights = np.exp(spread * smooth_noise(random, 32, 3))[
        tuple((centres * 32 / side).astype(int).T)
    ]
    centres = random.choice(centres, count, False, weights / weights.sum())
    places = np.indices((side, side)).reshape(2, -1).T
    return KDTree(centres * (stretch, 1)).query(places * (stretch, 1))[1].reshape(side, side)


def walls(numbers, width):
    """Mark the boundaries between numbered grains."""
    lines = ndimage.maximum_filter(numbers, 2) != ndimage.minimum_filter(numbers, 2)
    return ndimage.maximum_filter(lines, width)


def broken(random, lines, gap, missing=1 / 7):
    """Erase a share of the boundaries, in stretches of some three times `gap` pixels."""
    noise = smooth_noise(random, len(lines), gap)
    return lines & (noise >= np.quantile(noise[lines], missing))


def micrograph(random, numbers, etched):
    shades = random.normal(195, 6, numbers.max() + 1)[numbers]
    pits = ndimage.binary_dilation(random.random(numbers.shape) < 2e-4)
    light = ndimage.gaussian_filter(shades - 110 * (etched | pits), 0.8)
    return random.normal(light, 5).clip(0, 255).astype(np.uint8)


def strokes(numbers, etched):
    """Trace the boundaries in a few squares, and draw a few lines across the grains."""
    rows, columns = np.indices(numbers.shape)
    drawn = np.zeros(numbers.shape, np.uint8)
    drawn[(rows % 128 // 3 == 20) & ~walls(numbers, 6)] = 1
    drawn[(rows % 170 < 50) & (columns % 170 < 50) & etched & walls(numbers, 1)] = 2
    return drawn


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    scale = {"resolution": (1 / PIXEL,) * 2, "metadata": {"unit": "um"}}
    tifffile.imwrite(path, pixels, imagej=True, **scale)


def make(folder):
    for seed, (name, size) in enumerate(SIZES.items()):
        random = np.random.default_rng(seed)
        numbers = grains(random, SIDE, size)
        etched = broken(random, walls(numbers, 2), 4)
        save(folder / f"images/{name}.tif", micrograph(random, numbers, etched))
        save(folder / f"truth/{name}.tif", walls(numbers, 1).astype(np.uint8) + 1)
    save(folder / f"strokes/{name}.tif", strokes(numbers, etched))
    for kind, first in ("strokes", "0,unlabelled\n"), ("truth", ""):
        legend = f"value,name\n{first}1,grain\n2,boundary\n"
        (folder / kind / "classes.csv").write_text(legend, "utf-8")


if __name__ == "__main__":
    make(Path(sys.argv[1]))
