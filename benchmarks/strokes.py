"""Strokes cut by script from whole masks: pieces of each class's skeleton."""

from pathlib import Path

import numpy as np
import tifffile
from skimage.morphology import skeletonize

from benchmarks.sets import Problem, read_mask

COUNTS = 2, 4, 8, 16, 32  # of each class, over all the images
_REACH = 22  # pixels from the middle of a stroke to its ends


def draw(problem: Problem, count: int, seed: int, folder: Path) -> Problem:
    """On the planes that have scribbles. One seed's strokes include those of its smaller counts."""
    stacks = [read_mask(path) for _, path in problem.train]
    planes = []
    for (_, path), stack in zip(problem.train, stacks, strict=True):
        truths = read_mask(path.parent.with_name("masks") / path.name)
        planes += [pair for pair in zip(stack, truths, strict=True) if pair[0].min() < 255]
        stack[:] = 255
    for label in np.setdiff1d([*{*np.concatenate([np.unique(t) for _, t in planes])}], [255]):
        random = np.random.default_rng([seed, label])
        lines = [(out, skeletonize(truth == label)) for out, truth in planes if label in truth]
        for number in range(count):
            out, line = lines[(seed + number) % len(lines)]
            middle = random.choice(np.argwhere(line))
            window = tuple(slice(max(at - _REACH, 0), at + _REACH) for at in middle)
            out[window][line[window]] = label
    train = []
    for (image, _), stack in zip(problem.train, stacks, strict=True):
        if stack.min() < 255:
            train.append((image, folder / f"{image.stem}.tif"))
            tifffile.imwrite(train[-1][1], stack.squeeze(), photometric="minisblack")
    return Problem(train, problem.test)
