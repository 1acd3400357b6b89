"""The peer: scikit-image's multiscale features and a random forest, as in ilastik and Weka."""

from itertools import chain

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

from benchmarks.sets import Pair, Problem, read_mask, read_pairs
from hmfseg.metrics import confusion

TRAINING_PIXELS = 100_000
SMOOTHING = (0, 1, 2, 4, 8, 16)


def features(image: np.ndarray, edges: bool) -> np.ndarray:
    """(pixels, features)"""
    found = multiscale_basic_features(
        image, edges=edges, sigma_min=1, sigma_max=16, channel_axis=-1, workers=1
    )
    return found.reshape(-1, found.shape[-1])


def fit(train: list[Pair], edges: bool, **options: object) -> RandomForestClassifier:
    random, inputs, targets = np.random.default_rng(0), [], []
    planes = [each for pair in train for each in read_pairs(pair) if each[1].min() < 255]
    for image, mask in planes:
        picks = random.permutation(np.flatnonzero(mask != 255))[: TRAINING_PIXELS // len(planes)]
        inputs.append(features(image, edges)[picks])
        targets.append(mask.ravel()[picks])
    forest = RandomForestClassifier(50, random_state=0, **options)
    return forest.fit(np.concatenate(inputs), np.concatenate(targets))


def confusions(problem: Problem, classes: int) -> np.ndarray:
    """A full-depth forest's confusion on the test images, for each width of smoothing."""
    forest = fit(problem.train, edges=True)
    counts = np.zeros((len(SMOOTHING), classes, classes + 1), np.int64)
    # A label on nodata is a miss, as in `evaluate`.
    planes = (zip(read_pairs(pair), read_mask(pair[1]), strict=True) for pair in problem.test)
    for (image, mask), truth in chain.from_iterable(planes):
        chances = forest.predict_proba(features(image, edges=True)).reshape(*mask.shape, -1)
        for index, sigma in enumerate(SMOOTHING):
            smooth = gaussian_filter(chances, sigma, axes=(0, 1), output=np.float32)
            labels = np.where(mask == truth, forest.classes_[smooth.argmax(axis=2)], 255)
            counts[index] += confusion(truth, labels, classes)
    return counts
