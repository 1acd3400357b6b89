"""The peer on volumes: the same forest, on filters and with smoothing in three dimensions."""

from itertools import combinations_with_replacement, product
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.feature import hessian_matrix_eigvals
from sklearn.ensemble import RandomForestClassifier

from benchmarks.forest import TRAINING_PIXELS
from benchmarks.sets import Problem, read_mask
from hmfseg.io.images.volume import step_in_pixels
from hmfseg.io.opening import open_image, open_stored
from hmfseg.io.training_data.examples import TrainingSet
from hmfseg.io.training_data.reading import read_training_set
from hmfseg.metrics import confusion
from hmfseg.settings import TrainSettings
from hmfseg.windows import Window

SIGMAS, SMOOTHING = (1, 2, 4, 8, 16), (0, 1, 2, 4)


def suits(problem: Problem) -> bool:
    """Whether each file is one volume."""
    headers = (open_stored(image).header for image, _ in problem.train + problem.test)
    return all(header.planes > 1 and len(header.volumes()) == 1 for header in headers)


def scaled(path: Path, sigma: float) -> tuple[float, float, float]:
    """A width in pixels, along each axis of a volume."""
    header = open_stored(path).header
    return sigma / (step_in_pixels(header, header.shape) or 1), sigma, sigma


def features(path: Path, training_set: TrainingSet) -> np.ndarray:
    """(voxels, features): those of `multiscale_basic_features`, allowing for the spacing.

    Intensity is relative where hmfseg's is.
    """
    with open_image(path) as file:
        rasters = (
            training_set.input_spec.conformed(one, training_set.channels) for one in file.planes
        )
        volume = np.array([each.read(Window.whole(each.shape)).values for each in rasters], "f")
    found, steps = [], 1 / np.float32(scaled(path, 1))
    for channel, sigma in product(np.moveaxis(volume, 3, 0), SIGMAS):
        blurred = gaussian_filter(channel, scaled(path, sigma))
        slopes = np.gradient(blurred, *steps)
        pairs = combinations_with_replacement(range(3), 2)
        hessian = [np.gradient(slopes[a], steps[b], axis=b) for a, b in pairs]
        found += [blurred, np.linalg.norm(slopes, axis=0), *hessian_matrix_eigvals(hessian)]
    return np.stack(found, axis=-1).reshape(-1, len(found))


def confusions(problem: Problem, classes: int) -> np.ndarray:
    """On the test volumes, for each width of smoothing."""
    images, masks = map(list, zip(*problem.train, strict=True))
    found = read_training_set(images, masks, TrainSettings(unlabelled=255))
    random, inputs, targets = np.random.default_rng(0), [], []
    for image, mask in zip(images, map(read_mask, masks), strict=True):
        picks = random.permutation(np.flatnonzero(mask != 255))[: TRAINING_PIXELS // len(images)]
        inputs.append(features(image, found)[picks])
        targets.append(mask.ravel()[picks])
    forest = RandomForestClassifier(50, random_state=0)
    forest.fit(np.concatenate(inputs), np.concatenate(targets))

    counts = np.zeros((len(SMOOTHING), classes, classes + 1), np.int64)
    for image, mask in problem.test:
        truth = read_mask(mask)
        chances = forest.predict_proba(features(image, found)).reshape(*truth.shape, -1)
        for index, sigma in enumerate(SMOOTHING):
            smooth = gaussian_filter(chances, scaled(image, sigma), axes=(0, 1, 2), output="f")
            counts[index] += confusion(truth, forest.classes_[smooth.argmax(axis=3)], classes)
    return counts
