"""A folder of simple images, and a painter's hand."""

import threading
from pathlib import Path

import numpy as np

from hmfseg.io.training_data.reading import read_training_set
from hmfseg.paint import background_trainer
from hmfseg.paint.session import Session
from hmfseg.settings import TrainSettings
from hmfseg.windows import Window
from tests.cli.scenes import COLOURS, contents, save

SHAPE = 64, 96


def stripes(seed=0, shape=SHAPE):
    """Three upright bands of colour, and their brush numbers."""
    truth = np.broadcast_to(np.arange(shape[1]) * 3 // shape[1], shape)
    noise = np.random.default_rng(seed).integers(-25, 25, (*shape, 3))
    return (COLOURS[truth] + noise).astype(np.uint8), truth + 1


def write_stripes(*names):
    for seed, name in enumerate(names):
        save(Path("images", name), stripes(seed)[0])


def open_session(images="images", strokes="strokes", **options):
    return Session(images, strokes, "model.hmf", **{"pause": None, "jobs": 1} | options)


def as_train_reads(images="images", **options):
    """The classes, and each mask's values with -1 for unlabelled."""
    found = read_training_set(images, "strokes", TrainSettings(**options))
    values = np.array([*found.classes.values, *[-1] * 255])
    masks = [values[each.labels().read(Window.whole(each.shape))] for each in found.examples]
    return found.classes, masks


def names_as_train_reads(**options):
    """Each mask's class names, with "" for unlabelled."""
    classes, masks = as_train_reads(**options)
    name_of = dict(zip(classes.values, classes.names, strict=True)) | {-1: ""}
    return np.vectorize(name_of.get, otypes=[object])(masks)


def question():
    """What the painter asks about the folder, in which it must write nothing meanwhile."""
    before = contents("strokes")
    with open_session() as session:
        draw(session, 1)
        session.add_class()
        assert contents("strokes") == before
        return session.messages()[0]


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


class Trainings:
    """Notes each call of `train`. One at the effort `held` reports progress until released."""

    def __init__(self, monkeypatch):
        self.started, self.finished, self.held = [], [], None
        self.is_held, self.release = threading.Event(), threading.Event()
        self.train = background_trainer.train
        monkeypatch.setattr(background_trainer, "train", self)

    def __call__(self, *places, progress, **options):
        self.started.append(options["effort"])
        while options["effort"] == self.held and not self.release.wait(0.01):
            progress("Held", 1, 4)
            self.is_held.set()
        model = self.train(*places, progress=progress, **options)
        self.finished.append(options["effort"])
        return model
