"""Random views of the training patches: cropped, turned, zoomed and exposed differently."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Indices
from hmfseg.features.planes import ColourSpace
from hmfseg.features.pyramid_features import View
from hmfseg.features.resampling import resample
from hmfseg.pixels import Pixels
from hmfseg.training.network.recipe import Recipe
from hmfseg.training.network.variations import exposures
from hmfseg.training.patches import Patch, labels_of
from hmfseg.windows import Tile, Window

_ANCHORS = 128  # labelled pixels remembered for each class of each patch


def class_counts(patches: Sequence[Patch], classes: int) -> Indices:
    """(patches, classes): labelled pixels."""
    return np.array(
        [np.bincount(labels_of(patch).ravel(), minlength=UNLABELLED)[:classes] for patch in patches]
    )


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """Where a view's pixels came from, so that it can be labelled again after the labels change."""

    pixels: Pixels  # of the whole patch
    crop: Window
    transposed: bool
    down: Indices | slice
    across: Indices

    def labels(self, patch: Patch) -> Indices:
        labels = labels_of(patch)[self.crop.slices]
        return (labels.T if self.transposed else labels)[self.down].take(self.across, axis=1)


class Views:
    """Draws each view around a labelled pixel, of a rare class more often than its share."""

    def __init__(self, patches: Sequence[Patch], classes: int, colours: ColourSpace) -> None:
        self.patches, self.colours = patches, colours
        counts = class_counts(patches, classes)
        self.anchors: list[tuple[Patch, Indices]] = []
        for index, label in np.argwhere(counts).tolist():
            places = np.flatnonzero(labels_of(patches[index]) == label)
            self.anchors.append(
                (patches[index], places[np.arange(_ANCHORS) * len(places) // _ANCHORS])
            )
        totals = counts.sum(axis=0)
        self.labelled = int(totals.sum())
        self.shares = totals / self.labelled
        chances = (counts * np.maximum(totals, 1) ** -0.25)[counts > 0]
        self.cumulative = np.cumsum(chances)

    def draw(
        self, recipe: Recipe, side: int, random: np.random.Generator
    ) -> tuple[View, Indices, Origin]:
        """A view about `side` pixels square, its labels and its origin."""
        patch, anchors = self.anchors[
            self.cumulative.searchsorted(random.random() * self.cumulative[-1])
        ]
        height, width = patch.pixels.shape
        row, column = divmod(int(anchors[random.integers(_ANCHORS)]), width)
        (top, bottom), (left, right) = (
            _span(row, height, side, random),
            _span(column, width, side, random),
        )
        crop, corner = Window(top, left, bottom, right), patch.tile.padded
        pixels = patch.pixels.crop(crop.slices)
        if transposed := recipe.turns == "any" and random.random() < 0.5:
            pixels = Pixels(
                _transposed(pixels.values), None if pixels.valid is None else pixels.valid.T
            )
        top, left, shape = corner.top + top, corner.left + left, pixels.shape
        window = Window(top, left, top + shape[0], left + shape[1])
        colours = _exposed(self.colours, recipe.jitter, random)
        view = View.of(pixels, Tile(window, window, patch.tile.image_shape), colours)
        if recipe.turns == "none":
            origin = Origin(patch.pixels, crop, transposed, slice(None), np.arange(shape[1]))
            return view, origin.labels(patch), origin

        zooms = np.ones(2)
        if random.random() < 0.6:
            zooms = np.exp(0.35 * (random.uniform(-1, 1) + 0.4 * random.uniform(-1, 1, 2)))
        counts = np.maximum(np.multiply(shape, zooms).astype(int), 1)
        rows, columns = (
            (np.arange(n) + 0.5) * size / n for n, size in zip(counts, shape, strict=True)
        )
        if random.random() < 0.5:
            columns = columns[::-1]
        if recipe.turns == "any" and random.random() < 0.5:
            rows = rows[::-1]
        planes = resample(view.planes, rows - 0.5, columns - 0.5)
        down, across = rows.astype(np.intp), columns.astype(np.intp)
        origin, whole = (
            Origin(patch.pixels, crop, transposed, down, across),
            Window.whole(planes.shape),
        )
        view = View(
            planes,
            view.rows[down],
            view.columns[across],
            Tile(whole, whole, patch.tile.image_shape),
        )
        return view, origin.labels(patch), origin


def _transposed(values: Array) -> Array:
    # NumPy copies one wide item much faster than a row of three bytes.
    whole_pixels = np.ascontiguousarray(values).view(f"V{values.shape[2] * values.itemsize}")
    return np.ascontiguousarray(whole_pixels.swapaxes(0, 1)).view(values.dtype)


def _span(anchor: int, size: int, side: int, random: np.random.Generator) -> tuple[int, int]:
    """A range that holds the anchor. Trimming shifts the blocks even on a small image."""
    start = min(
        max(anchor - int(random.integers(side // 4, 3 * side // 4)), 0), max(size - side, 0)
    )
    front, back = random.integers(min(size // 16, 32) + 4, size=2).tolist()
    return min(start + front, anchor), max(min(start + side, size) - back, anchor + 1)


def _exposed(colours: ColourSpace, strength: float, random: np.random.Generator) -> ColourSpace:
    """The colour space as it would see an image taken with other exposure, contrast and tint."""
    if not strength:
        return colours
    (gains,), (shifts,) = exposures(colours, strength, 1, random)
    matrix = colours.matrix * gains[:, None]
    centre = colours.centre - np.linalg.pinv(matrix, 1e-9) @ shifts
    return ColourSpace(centre.astype(np.float32), matrix.astype(np.float32))
