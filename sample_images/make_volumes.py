"""Draw stacks of cells with nuclei: `python sample_images/make_volumes.py FOLDER`.

The folder gets train/ and test/, each with images/ and masks/, and train/scribbles/.
"""

import sys
from pathlib import Path

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

SHAPE = 32, 128, 128
PIXEL, STEP = 0.5, 1.0  # um
CLASSES = "background", "cytoplasm", "nucleus"
LIGHT = 12, 22, 36  # photons in a voxel of each
VOXELS_A_CELL = 16_000
PAINTED_PLANES = 6, 16, 26


def cells(seed, shape=SHAPE):
    """A noisy uint8 volume, and its classes."""
    random, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for _ in range(mask.size // VOXELS_A_CELL):
        centre = random.uniform(0, shape)
        radii = random.uniform(5, 8, 3) / (STEP, PIXEL, PIXEL)
        box = tuple(
            slice(max(int(at - radius), 0), min(int(at + radius) + 1, size))
            for at, radius, size in zip(centre, radii, shape, strict=True)
        )
        along = zip(np.ogrid[box], centre, radii, strict=True)
        away = np.sqrt(sum(((places - at) / radius) ** 2 for places, at, radius in along))
        mask[box] = np.maximum(mask[box], (away < 1).astype(np.uint8) + (away < 0.55))
    light = gaussian_filter(np.float32(LIGHT)[mask], 1)
    return (3 * random.poisson(light)).clip(0, 255).astype(np.uint8), mask


def strokes(mask):
    """Every twelfth row of a few planes, away from the borders."""
    drawn = np.full_like(mask, 255)
    for plane in PAINTED_PLANES:
        is_inside = abs(gaussian_filter(mask[plane].astype(float), 1) - mask[plane]) < 0.15
        drawn[plane, 4::12] = np.where(is_inside, mask[plane], 255)[4::12]
    return drawn


def save(path, volume, axes="ZYX"):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": axes, "unit": "um", "spacing": STEP}
    tifffile.imwrite(path, volume, imagej=True, resolution=(1 / PIXEL,) * 2, metadata=metadata)


def make(folder):
    for seed, split in enumerate(("train", "train", "test")):
        image, mask = cells(seed)
        labels = {"masks": mask} | ({"scribbles": strokes(mask)} if seed == 0 else {})
        save(folder / split / "images" / f"cells-{seed}.tif", image)
        for kind, values in labels.items():
            save(folder / split / kind / f"cells-{seed}.tif", values)
            rows = "".join(f"{value},{name}\n" for value, name in enumerate(CLASSES))
            (folder / split / kind / "classes.csv").write_text("index,name\n" + rows)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
