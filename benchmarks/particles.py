"""Draws micrographs of particles of many sizes, with their instance masks.

Each image has its own size of particle, from 6 to 180 pixels across, and its own shape, crowding,
contrast, focus and noise. Half are dark and translucent, as in transmission, and the others bright.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

SHAPE = 384, 448


def _texture(random: np.random.Generator, grain: float) -> np.ndarray:
    small = random.normal(size=[int(side / grain) + 3 for side in SHAPE]).astype(np.float32)
    return np.asarray(Image.fromarray(small).resize(SHAPE[::-1], Image.Resampling.BICUBIC))


def draw(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return an 8-bit picture and the numbers of its particles."""
    typical, spread = np.exp(random.uniform(np.log(5), np.log(60))), random.uniform(0.05, 0.45)
    power, stretch = random.choice([2, 2, 2.6, 5]), random.choice([1, 1.1, 1.3, 2.5])
    is_dark, rim, overlap = random.random() < 0.5, random.uniform(0, 0.6), random.uniform(0.02, 0.4)
    wanted = min(random.uniform(0.1, 0.8) * np.prod(SHAPE) / (np.pi * typical**2), 150) + 1
    rough = 1 + random.uniform(0, 0.1) * _texture(random, typical / 2)
    numbers, signal = np.zeros(SHAPE, np.uint16), np.zeros(SHAPE)
    placed: list[tuple[np.ndarray, float]] = []
    for _ in range(int(6 * wanted)):
        radius = np.clip(typical * np.exp(random.normal(0, spread)), 3, 90)
        centre, angle = random.uniform(0, SHAPE), random.uniform(0, 2 * np.pi, 2)
        if placed and random.random() < 0.7:  # particles cluster
            other, size = placed[random.integers(len(placed))]
            away = (radius + size) * random.uniform(0.7, 1.1)
            centre = np.clip(
                other + away * np.array([np.sin(angle[1]), np.cos(angle[1])]), 0, SHAPE
            )
        ends = np.clip([centre - 2.2 * radius, centre + 2.2 * radius + 1], 0, SHAPE).astype(int)
        box = tuple(map(slice, *ends))
        rows, columns = np.mgrid[box] - centre[:, None, None]
        along = (rows * np.cos(angle[0]) + columns * np.sin(angle[0])) / stretch**0.5
        across = (columns * np.cos(angle[0]) - rows * np.sin(angle[0])) * stretch**0.5
        out = (abs(along) ** power + abs(across) ** power) ** (1 / power) * rough[box] / radius
        inside = out < 1
        if len(placed) >= wanted or not inside.any() or np.mean(numbers[box][inside] > 0) > overlap:
            continue
        placed.append((centre, radius))
        thickness, gain = np.sqrt(np.maximum(1 - out**power, 0)), random.uniform(0.6, 1.2)
        if is_dark:
            signal[box] += inside * gain * (rim + (1 - rim) * thickness)
        else:
            lit = gain * (0.7 + rim * out**6 + 0.3 * thickness + 0.15 * rows / radius)
            signal[box] = np.where(inside, lit, signal[box] * np.minimum(0.5 * out**3, 1))
        numbers[box][inside] = len(placed)
    signal *= 1 + random.uniform(0, 0.2) * _texture(random, random.uniform(2, 2 + typical / 2))
    signal += random.uniform(0, 0.2) * _texture(random, np.exp(random.uniform(1, 5)))
    picture = np.exp(-random.uniform(0.3, 1.3) * signal) if is_dark else 0.15 + 0.5 * signal
    picture = ndimage.gaussian_filter(picture, random.uniform(0.5, 1 + typical / 20))
    picture += random.uniform(0.01, 0.08) * _texture(random, random.uniform(1, 2.5))
    picture = picture * random.uniform(140, 230) + random.uniform(0, 30)
    return np.clip(picture, 0, 255).astype(np.uint8), numbers


def write(folder: Path) -> None:
    """Write 40 images for training and 60 for testing, in the layout of the other sets."""
    for seed, (split, count) in enumerate([("train", 40), ("test", 60)]):
        random = np.random.default_rng(seed)
        for number in range(count):
            for kind, values in zip(("images", "instances"), draw(random), strict=True):
                (folder / split / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(folder / split / kind / f"{number:02}.png")
