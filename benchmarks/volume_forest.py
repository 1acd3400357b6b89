"""The peer on volumes: the same forest, on filters and with smoothing in three dimensions."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.ensemble import RandomForestClassifier

from benchmarks.forest import TRAINING_PIXELS, features
from benchmarks.sets import Problem, read_mask
from hmfseg.io.images.kind import ImageKind
from hmfseg.io.images.opening import open_image, open_stored
from hmfseg.io.training_set import read_training_set
from hmfseg.metrics import confusion
from hmfseg.settings import TrainSettings
from hmfseg.windows import Window

SMOOTHING = (0, 1, 2, 4)


def suits(problem: Problem) -> bool:
    """Whether each file is one volume."""
    headers = (open_stored(image).header for image, _ in problem.train + problem.test)
    return all(header.planes > 1 and len(header.volumes()) == 1 for header in headers)


def read_volume(path: Path, kind: ImageKind, channels: int) -> np.ndarray:
    """(planes, rows, columns, channels), in relative intensity where hmfseg would use that."""
    with open_image(path) as file:
        rasters = (kind.conformed(plane, channels) for plane in file.planes)
        return np.array([each.read(Window.whole(each.shape)).unit_values() for each in rasters])


def confusions(problem: Problem, classes: int) -> np.ndarray:
    """On the test volumes, for each width of smoothing."""
    images, masks = map(list, zip(*problem.train, strict=True))
    found = read_training_set(images, masks, TrainSettings(unlabelled=255))
    random, inputs, targets = np.random.default_rng(0), [], []
    for image, mask in zip(images, map(read_mask, masks), strict=True):
        picks = random.permutation(np.flatnonzero(mask != 255))[: TRAINING_PIXELS // len(images)]
        inputs.append(features(read_volume(image, found.kind, found.channels), edges=True)[picks])
        targets.append(mask.ravel()[picks])
    forest = RandomForestClassifier(50, random_state=0)
    forest.fit(np.concatenate(inputs), np.concatenate(targets))

    counts = np.zeros((len(SMOOTHING), classes, classes + 1), np.int64)
    for image, mask in problem.test:
        volume, truth = read_volume(image, found.kind, found.channels), read_mask(mask)
        chances = forest.predict_proba(features(volume, edges=True)).reshape(*truth.shape, -1)
        pixel = (header := open_stored(image).header).pixel_size
        flatness = pixel.across / header.plane_step if pixel and header.plane_step else 1
        for index, sigma in enumerate(SMOOTHING):
            sigmas = sigma * flatness, sigma, sigma
            smooth = gaussian_filter(chances, sigmas, axes=(0, 1, 2), output=np.float32)
            counts[index] += confusion(truth, forest.classes_[smooth.argmax(axis=3)], classes)
    return counts
