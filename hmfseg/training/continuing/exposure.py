"""Finding the gain, offset and blur under which a model best explains the new labels of a file.

The model's labels of the adjusted image are then better labels of the image as it is. And the
adjusted image stands in for the model's own training images, which are not at hand.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.model.segmenter import Segmenter
from hmfseg.pixels import Pixels, full_scale, stored_as
from hmfseg.settings import SegmentSettings
from hmfseg.threads import check_cancelled
from hmfseg.training.patches import Patch, labels_of
from hmfseg.windows import Tile, Window, cut_tiles

_SAMPLED = 4096  # pixels of a patch
_SIDE, _MARGIN = 384, 48  # of a window that the search labels
_FLOOR = 0.02  # added to a probability, so that a few wrong labels do not steer the search
_PENALTIES = 0.05, 0.025, 0.05  # for each unit of log gain, offset and blur
_STEPS, _MOST_MOVES = (0.6, 0.3), 3
_CLEAR_GAIN = (
    0.1  # in the mean cross-entropy; below it, an image is of the kind that the model knows
)
_SETTINGS = SegmentSettings(probabilities=True, rule="closest")


class Moments(NamedTuple):
    """The mean and the spread of each channel, in unit values."""

    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, parts: Sequence[Pixels], channels: int) -> "Moments":
        values = np.concatenate([each.sample(_SAMPLED) for each in parts])[:, :channels]
        return cls(values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float))

    def towards(self, other: "Moments") -> Floats:
        """Return the log gain, and the offset in spreads, that bring these near to others."""
        own, wanted = (max(float(each.spread.mean()), 1e-30) for each in (self, other))
        return np.array([np.log(wanted / own), np.mean(other.mean - self.mean) / wanted])


@dataclass(frozen=True, slots=True, eq=False)
class Adjustment:
    """A change of contrast about an image's mean, of brightness and of focus."""

    image: Moments
    usual: Moments  # of the model's training images
    numbers: Floats  # the log gain; the offset, in usual spreads; the blur, or under 0 sharpening

    def apply(self, pixels: Pixels) -> Pixels:
        """Adjust a plane, together with any neighbours along Z."""
        (log_gain, offset, blur), values = self.numbers.tolist(), pixels.unit_values()
        layers = values.shape[2] // len(self.image.mean)
        mean, spread = (
            np.tile(n, layers).astype("f") for n in (self.image.mean, self.usual.spread)
        )
        values -= mean
        if pixels.valid is not None:
            values[~pixels.valid] = 0
        if blur > 0:
            values = gaussian_filter(values, (blur, blur, 0))
        elif blur < 0:
            values -= 2 * blur * (values - gaussian_filter(values, (1, 1, 0)))
        values = values * float(np.exp(log_gain)) + (mean + offset * spread)
        dtype = pixels.values.dtype
        return Pixels(stored_as(values * full_scale(dtype), dtype), pixels.valid)


def fit_adjustment(
    teacher: Segmenter,
    usual: Moments,
    patches: Sequence[Patch],
    owners: Indices,
    pixels: int,
    random: np.random.Generator,
) -> Adjustment | None:
    """Search on about so many pixels of one file, or return None if it needs no adjustment.

    `owners` has the class of each of the teacher's states. Labels of one class prove nothing, since
    some exposure gives any class to the whole image.
    """
    classes = int(owners.max()) + 1
    windows = _windows(patches, classes, pixels, random)
    truth = np.concatenate([np.empty(0, np.uint8), *(each[each < classes] for _, each in windows)])
    counts = np.bincount(truth, minlength=classes)
    if np.count_nonzero(counts) < 2:
        return None
    image = Moments.of([patch.pixels for patch in patches], len(usual.mean))
    start, members = Adjustment(image, usual, np.zeros(3)), np.eye(classes, dtype="f")[owners]

    def loss(numbers: Floats) -> float:
        check_cancelled()
        found = []
        for own, labels in windows:
            adjusted = replace(start, numbers=numbers).apply(own)
            result, _ = teacher.segment(adjusted, Tile.whole(own.shape), _SETTINGS)
            assert result.probabilities is not None
            found.append(result.probabilities[labels < classes] @ members)
        chances = np.concatenate(found)[np.arange(len(truth)), truth]
        mean = np.average(-np.log(chances + _FLOOR), weights=1 / counts[truth])
        return float(mean + np.abs(numbers) @ _PENALTIES)

    if (plain := loss(start.numbers)) < _CLEAR_GAIN:
        return None
    matched = np.append(image.towards(usual), 0)
    least, best = min((plain, start.numbers), (loss(matched), matched), key=lambda pair: pair[0])
    least, best = _descend(loss, least, best)
    return replace(start, numbers=best) if least < plain - _CLEAR_GAIN else None


def _descend(loss: Callable[[Floats], float], least: float, best: Floats) -> tuple[float, Floats]:
    """Search along each coordinate in turn, with long steps and then with short ones."""
    for step in _STEPS:
        for axis in np.eye(3)[[2, 0, 1]]:
            before = best
            for direction in step * axis, -step * axis:
                for _ in range(_MOST_MOVES):
                    if (found := loss(best + direction)) >= least:
                        break
                    least, best = found, best + direction
                if best is not before:
                    break
    return least, best


def _windows(
    patches: Sequence[Patch], classes: int, pixels: int, random: np.random.Generator
) -> list[tuple[Pixels, Indices]]:
    """Draw windows around labels, up to about so many pixels and until each class is in one."""
    tiles = [
        (patch, tile.core) for patch in patches for tile in cut_tiles(patch.pixels.shape, _SIDE)
    ]
    chosen, seen = [], set[int]()
    for patch, core in (tiles[number] for number in random.permutation(len(tiles))):
        labels = labels_of(patch)[core.slices]
        shown = set(np.flatnonzero(np.bincount(labels.ravel())[:classes]).tolist())
        if shown if pixels > 0 else shown - seen:
            rows, columns = (
                np.flatnonzero((labels < classes).any(axis)).tolist() for axis in (1, 0)
            )
            top, left = core.top, core.left
            core = Window(
                top + rows[0], left + columns[0], top + rows[-1] + 1, left + columns[-1] + 1
            )
            window = core.grown(_MARGIN, patch.pixels.shape)
            own = np.full(window.shape, UNLABELLED, np.uint8)
            own[core.within(window).slices] = labels_of(patch)[core.slices]
            chosen.append((patch.pixels.crop(window.slices), own))
            pixels, seen = pixels - window.area, seen | shown
    return chosen


def nearest_adjustment(
    image: Moments, usual: Moments, known: Sequence[tuple[Moments, Adjustment | None]]
) -> Adjustment | None:
    """Give an image with no labels the adjustment of the labelled file whose light is most like it.

    It gets none if it is more like the model's training images.
    """
    choices = [(usual, None), *known]
    return min(choices, key=lambda choice: np.abs(image.towards(choice[0])).sum())[1]
