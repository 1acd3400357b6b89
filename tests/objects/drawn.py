"""Drawn discs and balls that touch, with their numbers."""

import numpy as np
from scipy import ndimage


def touching(seed, shape=(96, 128), radii=(6, 9), spacing=1, count=40):
    """Return a uint8 image, and the numbers of round objects that press on each other."""
    random, centres, sizes = np.random.default_rng(seed), [], []
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    for _ in range(20 * count):
        centre, radius = (
            random.uniform(0, places.reshape(-1, len(shape))[-1]),
            random.uniform(*radii),
        )
        gaps = (
            np.linalg.norm(centre - c) / (radius + r) for c, r in zip(centres, sizes, strict=True)
        )
        if len(centres) < count and min(gaps, default=1) > 0.85:
            centres.append(centre)
            sizes.append(radius)
    out = np.linalg.norm(places[..., None, :] - centres, axis=-1) / sizes
    numbers = (out.argmin(axis=-1) + 1) * (out.min(axis=-1) < 1)
    light = ndimage.gaussian_filter((numbers > 0) * (150 - 50 * out.min(axis=-1) ** 2), 0.5)
    return random.normal(40 + light, 6).clip(0, 255).astype(np.uint8), numbers.astype(np.uint16)
