"""Small synthetic images, and shorthand for training and using a Gaussian segmenter on arrays."""

import numpy as np

from hmfseg.pixels import Pixels
from hmfseg.settings import ScoreSettings, SegmentSettings, TrainSettings
from hmfseg.threads import no_progress
from hmfseg.training.gaussian.fitting import GaussianPlan, fit_gaussian
from hmfseg.training.patches import Patch
from hmfseg.windows import Tile


def scene(seed, shape=(96, 128), levels=(100, 130, 160), noise=20, channels=3, cell=32):
    """Squares of flat classes, in noise."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(shape) // cell
    cells = rng.permutation((rows.max() + 1) * (columns.max() + 1)).reshape(rows.max() + 1, -1)
    mask = (cells % len(levels)).astype(np.uint8)[rows, columns]
    image = np.take(levels, mask)[..., None] + rng.normal(0, noise, (*shape, channels))
    return image.astype(np.float32), mask


def pixels_of(image):
    valid = ~np.isnan(image).any(axis=2)
    return Pixels(image, None if valid.all() else valid)


def fit_with_objective(pairs, class_count=3, jobs=1, **options):
    patches = [
        Patch(pixels_of(image), mask, Tile.whole(image.shape[:2]), source)
        for source, (image, mask) in enumerate(pairs)
    ]
    plan = GaussianPlan.of(
        TrainSettings(**options), pairs[0][0].shape[2], class_count, pairs[0][1] is not None
    )
    return fit_gaussian(plan, patches, 0, jobs, no_progress)


def fit(*arguments, **options):
    return fit_with_objective(*arguments, **options)[0]


def whole(image):
    return pixels_of(image), Tile.whole(image.shape[:2])


def segment(model, image, **options):
    return model.segment(*whole(image), SegmentSettings(**options))[0]


def accuracy(model, pair, **options):
    return np.mean(segment(model, pair[0], **options).indices == pair[1])


def score(model, image, **options):
    return model.score(*whole(image), ScoreSettings(**options))
