"""A stand-in for a pretrained network. Released model files depend on its arithmetic."""

from types import SimpleNamespace

import numpy as np

from hmfseg.stages.features.pretrained import stage
from hmfseg.stages.features.pretrained.weights import Weights

WEIGHTS = Weights("some/network", "a" * 40, "b" * 64)


def mean_colours(picture, cell):
    """In place of a network. Like one, it lets a whole window affect each token."""
    _, rows, columns = picture.shape
    own = picture.reshape(3, rows // cell, cell, columns // cell, cell).mean(axis=(2, 4))
    return (own - 0.5 * own.mean(axis=(1, 2), keepdims=True)).transpose(1, 2, 0).astype("f2")


def use_mean_colours(patch):
    light = {"mean": np.full(3, 0.5, "f"), "spread": np.full(3, 0.25, "f")}
    backbone = SimpleNamespace(tokens=mean_colours, width=3, **light)
    patch.setattr(stage, "load_backbone", lambda weights: backbone)
    patch.setattr(Weights, "fetch", lambda name: WEIGHTS)
