"""A scripted painter, who knows the true masks, at work in a `Session`."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence
from scipy.ndimage import binary_dilation, label
from skimage.morphology import skeletonize

from hmfseg.paint.session import Session
from hmfseg.paint.viewing import Place
from hmfseg.windows import Window

SIDE = 96  # of a place
_REACH = 22  # pixels from the middle of a stroke to its ends
_LEAST = 20  # pixels of a class, under which the painter does not see it


def read_truth(image: Path) -> np.ndarray:
    """(planes, rows, columns), from the folder `masks` beside `images`."""
    (path,) = image.parent.with_name("masks").glob(f"{image.stem}.*")
    with Image.open(path) as file:
        return np.array([np.array(page) for page in ImageSequence.Iterator(file)])


class Painter:
    """A class's brush number is its index in the masks, plus 1."""

    def __init__(self, session: Session, truths: list[np.ndarray], seed: int) -> None:
        self.session, self.truths, self.random = session, truths, np.random.default_rng(seed)
        self.classes = sorted({*np.concatenate([np.unique(t) for t in truths]).tolist()} - {255})
        while len(session.brushes) <= max(self.classes):
            session.add_class()

    def random_place(self) -> Place:
        image = int(self.random.integers(len(self.truths)))
        planes, *shape = self.truths[image].shape
        top, left = (int(self.random.integers(max(size - SIDE, 0) + 1)) for size in shape)
        window = Window(top, left, top + SIDE, left + SIDE).overlap(Window.whole(tuple(shape)))
        return Place(image, int(self.random.integers(planes)), window)

    def start(self) -> None:
        """One stroke of each class, each at the first random place that shows it."""
        for index in self.classes:
            while not self.paint(self.random_place(), [index]):
                pass

    def paint(self, place: Place, classes: list[int] | None = None) -> bool:
        """One stroke for each class that the place shows. False if there is none."""
        truth = self.truths[place.image][place.plane][place.window.slices]
        shown = [k for k in classes or self.classes if np.count_nonzero(truth == k) >= _LEAST]
        if shown:
            self.session.open(place.image, place.plane)
            numbers = self.session.strokes()
            for index in shown:
                numbers[place.window.slices][self._stroke(truth == index)] = index + 1
            self.session.paint(numbers)
        return bool(shown)

    def _stroke(self, region: np.ndarray) -> np.ndarray:
        """A connected piece of the region's skeleton, three pixels wide."""
        line, near = skeletonize(region), np.zeros_like(region)
        middle = self.random.choice(np.argwhere(line))
        near[tuple(slice(max(at - _REACH, 0), at + _REACH) for at in middle)] = True
        pieces = label(line & near, np.ones((3, 3)))[0]
        return binary_dilation(pieces == pieces[tuple(middle)]) & region
