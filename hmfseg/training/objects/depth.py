"""Masks of objects, read as masks of depth bands.

A pixel's depth is its distance from its object's outline, as a share of the greatest in that
object. So it is found in blocks whose margins hold whole objects, whatever window is asked for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from hmfseg.arrays import UNLABELLED, Array, Bools, Indices
from hmfseg.io.spool import Box, boxes, shape_of
from hmfseg.io.training_data.examples import Example
from hmfseg.objects.bands import DepthBands
from hmfseg.threads import check_cancelled
from hmfseg.training.objects.distance import UNKNOWN, distance_to_outline
from hmfseg.training.patches import Patch, labels_of
from hmfseg.windows import Window

_EDGES = 0.25, 0.5, 0.75  # the depths at which one band ends and the next begins
_CONTACT = 2  # pixels: the part of the outer band that is so near another object is a band too
_HEIGHTS = 0.01, 0.25, 0.5, 0.75, 1.0  # of the band of contact, and of the others going inwards
BANDS = len(_HEIGHTS)
SIZE_STEPS = 4  # of a size's code, for each doubling

_BLOCKS = {False: (1, 1024, 1024), True: (64, 256, 256)}  # by whether it is of a volume
_MARGIN = 32  # pixels, which double until they hold the block's objects
_LARGEST_BOX = 2**24  # pixels; an object that needs more is measured in the part that they hold
_KEPT_BLOCKS = 24


def depth_bands(order: Indices) -> DepthBands:
    """Return the background's state, and then the bands of each class in `order`."""
    heights = np.array([0, *_HEIGHTS * len(order)], np.float32)
    return DepthBands(np.append(0, np.repeat(order, BANDS)).astype(np.int64), heights)


class Depths(NamedTuple):
    """The band of each pixel of a box, and its object's size. Both are 0 outside objects."""

    bands: Array  # from 0, at a contact
    sizes: Array  # `SIZE_STEPS` times log2 of the pixels of its object, which count as 2 or more


def depths_of(numbers: Indices, step: float) -> Depths:
    """Find the depths of (planes, rows, columns) objects, which are numbered without large gaps."""
    inside = numbers > 0
    own = numbers[inside]
    distance = distance_to_outline(numbers, (step, 1, 1))[inside] - np.float32(min(step, 1) / 2)
    greatest = np.zeros(numbers.max(initial=0) + 1, np.float32)
    np.maximum.at(greatest, own, distance)
    band = 1 + sum(distance >= edge * greatest[own] for edge in _EDGES)
    reach = 2 * min(int(_CONTACT / step + 0.5), _CONTACT) * (len(numbers) > 1) + 1
    size = reach, 2 * _CONTACT + 1, 2 * _CONTACT + 1
    highest = ndimage.maximum_filter(numbers, size)[inside]
    lowest = ndimage.minimum_filter(np.where(inside, numbers, len(greatest)), size)[inside]
    found = Depths(*np.zeros((2, *numbers.shape), np.uint8))
    found.bands[inside] = band * ((band > 1) | (highest == lowest))
    found.sizes[inside] = np.rint(SIZE_STEPS * np.log2(np.bincount(own).clip(2)))[own]
    return found


class BandedMasks:
    """Reads the examples of a set of objects as states, in any window."""

    def __init__(self, examples: Sequence[Example], step: float | None, bands: DepthBands) -> None:
        """`step` is the pixels from plane to plane, or None if no object spans planes."""
        self.step = step or 1.0
        self.sizes: dict[tuple[int, int], int] = {}  # of the objects so far, by frame and number
        self.frames: list[list[Example]] = []  # each a volume, or a single plane
        self._places: dict[tuple[int, int], tuple[int, int]] = {}
        for _, group in groupby(enumerate(examples), lambda n: n[0] - n[1].place * bool(step)):
            self.frames.append(planes := [example for _, example in group])
            for place, example in enumerate(planes):
                self._places[example.file, example.plane] = len(self.frames) - 1, place
        self._first_states = np.full(UNLABELLED + 1, UNLABELLED, np.uint8)
        classes, firsts = np.unique(bands.owners, return_index=True)
        self._first_states[classes] = firsts
        self._block = lru_cache(_KEPT_BLOCKS)(self._compute)

    def place_of(self, file: int, plane: int) -> tuple[int, int]:
        """Return the frame of a file's plane, and its place there."""
        return self._places[file, plane]

    def banded(self, example: Example) -> Example:
        """Return the example with states as its labels."""
        return replace(example, labels=partial(_States, self, example.file, example.plane))

    def banded_patch(self, patch: Patch) -> tuple[Patch, Indices]:
        """Return the patch with states as its labels, and the codes of its objects' sizes."""
        labels, sizes = labels_of(patch).copy(), np.zeros(patch.pixels.shape, np.uint8)
        core = patch.tile.core.within(patch.tile.padded).slices
        states, sizes[core] = self.read(patch.file, patch.plane, patch.tile.core)
        np.copyto(labels[core], states, where=labels[core] != UNLABELLED)
        return replace(patch, labels=labels), sizes

    def read(self, file: int, plane: int, window: Window) -> tuple[Indices, Array]:
        """Return the uint8 states in a window, and the codes of the objects' sizes."""
        frame, place = self.place_of(file, plane)
        planes, depths = self.frames[frame], np.empty((2, *window.shape), np.uint8)
        shape, wanted = (len(planes), *planes[0].shape), (slice(place, place + 1), *window.slices)
        for box in boxes(shape, _BLOCKS[len(planes) > 1], wanted):
            block, core = self._block(frame, tuple((s.start, s.stop) for s in box)), _window(box)
            shared = core.overlap(window)
            own = block[:, place - box[0].start, *shared.within(core).slices]
            depths[:, *shared.within(window).slices] = own
        labels = planes[place].labels
        assert labels
        return self._first_states[labels().read(window)] + depths[0], depths[1]

    def _compute(self, frame: int, spans: tuple[tuple[int, int], ...]) -> Array:
        planes, margin = self.frames[frame], _MARGIN
        shape, core = (len(planes), *planes[0].shape), tuple(slice(*span) for span in spans)
        while True:
            check_cancelled()
            box = self._grown(core, margin, shape)
            names, numbers = _renumbered(read_numbers(planes[box[0]], _window(box)))
            own = tuple(
                slice(a.start - b.start, a.stop - b.start) for a, b in zip(core, box, strict=True)
            )
            is_met = _present(numbers[own], len(names))
            margin *= 2
            is_cut = any(
                (is_met & _present(face, len(names))).any() for face in _cuts(numbers, box, shape)
            )
            if not is_cut or math.prod(shape_of(self._grown(core, margin, shape))) > _LARGEST_BOX:
                break
        sizes = np.bincount(numbers[numbers > 0], minlength=len(names))
        for name, size in zip(names[is_met].tolist(), sizes[is_met].tolist(), strict=True):
            self.sizes[frame, name] = max(self.sizes.get((frame, name), 0), size)
        return np.array([each[own] for each in depths_of(numbers, self.step)])

    def _grown(self, core: Box, margin: int, shape: Sequence[int]) -> Box:
        margins = max(math.ceil(margin / max(self.step, 1)), _CONTACT), margin, margin
        return tuple(
            slice(max(span.start - more, 0), min(span.stop + more, end))
            for span, more, end in zip(core, margins, shape, strict=True)
        )


@dataclass(frozen=True, slots=True)
class _States:
    """A `LabelRaster` of states."""

    masks: BandedMasks
    file: int
    plane: int

    def read(self, window: Window) -> Indices:
        return self.masks.read(self.file, self.plane, window)[0]


def read_numbers(planes: Sequence[Example], window: Window) -> Indices:
    """Read the object numbers in one window of some planes."""
    return np.array([each.objects().read(window) for each in planes if each.objects])


def _window(box: Box) -> Window:
    return Window(box[1].start, box[2].start, box[1].stop, box[2].stop)


def _renumbered(numbers: Indices) -> tuple[Indices, Indices]:
    """Number objects from 1. Return the old number of each new one, and the new array."""
    inside, dense = numbers > 0, np.where(numbers < 0, np.int32(UNKNOWN), np.int32(0))
    names, inverse = np.unique(numbers[inside], return_inverse=True)
    dense[inside] = inverse + 1
    return np.append(0, names), dense


def _present(numbers: Indices, count: int) -> Bools:
    return np.bincount(numbers[numbers > 0], minlength=count) > 0


def _cuts(numbers: Indices, box: Box, shape: Sequence[int]) -> list[Indices]:
    """List the faces of a box beyond which the image goes on."""
    return [
        numbers.take([end], axis)
        for axis, (span, size) in enumerate(zip(box, shape, strict=True))
        for end, goes_on in ((0, span.start > 0), (-1, span.stop < size))
        if goes_on
    ]
