"""Noisy volumes of balls, and saving them as stacks."""

import numpy as np
from scipy.ndimage import gaussian_filter

from tests.cli.scenes import save


def balls(seed, shape=(24, 48, 48), noise=30):
    """Bright blobs of class 1 in class 0, as uint8."""
    random = np.random.default_rng(seed)
    smooth = gaussian_filter(random.standard_normal(shape), 4, mode="wrap")
    mask = (smooth > np.quantile(smooth, 0.65)).astype(np.uint8)
    return (110 + 30 * mask + random.normal(0, noise, shape)).clip(0, 255).astype(np.uint8), mask


def save_stack(path, values, step=1.0, axes="ZYX", pixel=1.0):
    stated = {"unit": "um", "spacing": step} if step else {}
    resolution = 1 / pixel, 1 / pixel
    save(path, values, imagej=True, resolution=resolution, metadata={"axes": axes} | stated)
    return path


def save_set(folder, volumes, **options):
    for number, (image, mask) in enumerate(volumes):
        save_stack(folder / f"images/{number}.tif", image, **options)
        save_stack(folder / f"masks/{number}.tif", mask, **options)
    return folder / "images", folder / "masks"
