"""A folder of simple images, and a painter's hand."""

from pathlib import Path

import numpy as np

from hmfseg.paint.session import Session
from tests.cli.scenes import COLOURS, save

SHAPE = 64, 96


def stripes(seed=0, shape=SHAPE):
    """Three upright bands of colour, and their brush numbers."""
    truth = np.broadcast_to(np.arange(shape[1]) * 3 // shape[1], shape)
    noise = np.random.default_rng(seed).integers(-25, 25, (*shape, 3))
    return (COLOURS[truth] + noise).astype(np.uint8), truth + 1


def write_stripes(*names):
    for seed, name in enumerate(names):
        save(Path("images", name), stripes(seed)[0])


def open_session(**options):
    return Session("images", "strokes", "model.hmf", **{"pause": None, "jobs": 1} | options)


def stroke(band):
    return np.s_[10:54, 32 * band - 18 : 32 * band - 14]


def draw(session, number, where=None):
    numbers = session.strokes()
    numbers[where or stroke(number)] = number
    session.paint(numbers)


def share(session, band, number):
    """Of a band's pixels, once the labels have followed."""
    session.wait()
    return np.mean(session.preview.numbers[stripes()[1] == band] == number)
