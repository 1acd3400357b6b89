"""Images that show the depth bands of touching discs, and a quick model of objects for them."""

from dataclasses import replace

import numpy as np

import hmfseg
from hmfseg.model.objects import ObjectModel
from hmfseg.objects.bands import DepthBands
from hmfseg.objects.decoder import Decoder

# The background, and the rim and the middle of each of two classes.
COLOURS = np.array([(20, 20, 20), (120, 20, 20), (220, 20, 20), (20, 120, 20), (20, 220, 20)])
OWNERS = np.array([0, 1, 1, 2, 2])


def states(shape, centres, radius=12):
    """Each centre is a row, a column and a class. A pixel belongs to the nearest."""
    rows, columns, classes = np.transpose(centres)
    down, across = np.indices(shape)
    distances = np.hypot(down[..., None] - rows, across[..., None] - columns)
    nearest = distances.min(-1)
    return (nearest < radius) * (2 * classes[distances.argmin(-1)] - 1 + (nearest < radius / 2))


def picture(of_states):
    noise = np.random.default_rng(0).integers(-15, 15, (*of_states.shape, 3))
    return (COLOURS[of_states] + noise).astype(np.uint8)


def save_model(path):
    """Join a Gaussian model of the states to one of their classes."""
    own = states((48, 96), [(24, 20, 1), (24, 70, 2)]).astype(np.uint8)
    options = {"block": 1, "unlabelled": "none", "jobs": 1, "states": 5}
    of_states, of_classes = (
        hmfseg.train(
            picture(own), mask, legend={n: f"class {n}" for n in range(count)}, **options
        )._pipeline
        for mask, count in [(own, 5), (OWNERS[own].astype(np.uint8), 3)]
    )
    bands = DepthBands(OWNERS, np.array([0, 0.3, 1, 0.3, 1], np.float32))
    objects = ObjectModel(bands, Decoder(0, 0.2, 0.6, 4), 2, 24.0, None)
    replace(of_classes, segmenter=of_states.segmenter, objects=objects).save(path)
    return path
