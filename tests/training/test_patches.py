import numpy as np

from hmfseg.classes import Classes
from hmfseg.io.training_data.examples import Example, TrainingSet
from hmfseg.pixels import Pixels
from hmfseg.threads import no_progress
from hmfseg.training.patches import read_patches


class Source:
    """An image and its mask that are never whole in memory. Class 2 is one small square."""

    name, channels, dtype = "scene", 1, np.dtype(np.uint8)

    def __init__(self, shape, background, square=None):
        self.shape, self.background, self.square, self.pixels_read = shape, background, square, 0

    def read(self, window):
        self.pixels_read += window.area
        return Pixels(np.zeros((*window.shape, 1), np.uint8))

    def labels(self, window):
        labels = np.full(window.shape, self.background, np.uint8)
        if self.square:
            top, left = np.subtract(self.square, (window.top, window.left))
            labels[max(top, 0) : max(top + 10, 0), max(left, 0) : max(left + 10, 0)] = 2
        return labels

    def example(self):
        mask = type("Mask", (), {"read": staticmethod(self.labels)})
        return Example(self.name, self.shape, lambda: self, mask)


def patches_of(sources, **options):
    training_set = TrainingSet([source.example() for source in sources], 1, Classes.numbered(3))
    return read_patches(training_set, False, 0, no_progress, **options)


def test_only_the_labelled_part_of_a_huge_scene_is_read():
    scene = Source((9000, 9000), 255, (4091, 6000))  # across the border of two tiles
    patches = patches_of([scene])
    assert sum(np.sum(patch.labels == 2) for patch in patches) == 100
    assert scene.pixels_read < 500**2


def test_a_rare_class_survives_in_a_bounded_sample():
    sources = [
        Source((60, 60), index % 2, (5, 5) if index == 777 else None) for index in range(1000)
    ]
    patches = patches_of(sources, budget=200_000)
    assert 10 < len(patches) < 25
    assert {int(label) for patch in patches for label in np.unique(patch.labels)} == {0, 1, 2}
    assert sum(source.pixels_read > 0 for source in sources) == len(patches)
