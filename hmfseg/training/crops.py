"""Random crops of the training patches: cropped, turned, zoomed, and pasted together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import UNLABELLED, Array, Floats, Indices
from hmfseg.pixels import Pixels, Planes
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.stages.features.resampling import resample
from hmfseg.training import warps
from hmfseg.training.balancing import anchor_sets
from hmfseg.training.patches import Patch, class_counts, labels_of
from hmfseg.training.variations import exposed
from hmfseg.windows import Window, cut_tiles

GAP = UNLABELLED - 1  # in a crop's labels, a pixel with no data
_ANCHORS = 128  # labelled pixels remembered for each class of each patch
_SURVEY_SIDE = 512


@dataclass(frozen=True, slots=True)
class Augmentation:
    """How crops are drawn. But for the side, each number is a share of the crops."""

    side: int = 256
    mirrored: float = 0  # at random left to right, and zoomed
    turned: float = 0  # of those: also upside down or transposed, at random
    tilted: float = 0  # by a small angle
    pasted: float = 0  # with blobs from elsewhere, which give strokes the borders that they lack
    alone: float = 0  # one class fills the crop, so that none is known only by its neighbours
    exposed: float = 0  # to other light; single samples can be, at less cost


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """Where a crop's pixels came from."""

    pixels: Pixels  # of the whole patch
    crop: Window
    transposed: bool = False
    grid: tuple[Indices, Indices] | None = None  # the rows and columns that zooming took
    moves: tuple[Indices, ...] = ()  # from `warps`

    def labels(self, patch: Patch) -> Indices:
        labels, valid = labels_of(patch)[self.crop.slices], self.pixels.valid
        if valid is not None:
            labels = np.where(valid[self.crop.slices], labels, np.uint8(GAP))
        labels = labels.T if self.transposed else labels
        if self.grid:
            labels = labels[self.grid[0]].take(self.grid[1], axis=1)
        for move in self.moves:
            labels = labels.take(move)
        return np.array(labels, order="C")

    def sources(self, rows: Indices, columns: Indices) -> tuple[Indices, Indices]:
        """Where some pixels of the crop lie in the patch."""
        for move in reversed(self.moves):
            rows, columns = np.divmod(move[rows, columns], move.shape[1])
        if self.grid:
            rows, columns = self.grid[0][rows], self.grid[1][columns]
        if self.transposed:
            rows, columns = columns, rows
        return self.crop.top + rows, self.crop.left + columns

    def places(self, patch: Patch, rows: Indices, columns: Indices) -> tuple[Floats, Floats]:
        """The same, as fractions of the image."""
        rows, columns = self.sources(rows, columns)
        window, (height, width) = patch.tile.padded, patch.tile.image_shape
        return (window.top + rows + 0.5) / height, (window.left + columns + 0.5) / width


class Crop(NamedTuple):
    planes: Planes
    labels: Indices
    origin: Origin


class CropSampler:
    """Draws each crop around a labelled pixel, of a rare class more often than its share."""

    def __init__(self, patches: Sequence[Patch], classes: int, colours: ColourSpace) -> None:
        self.patches, self.classes, self.colours = patches, classes, colours
        owners, parts, weights = zip(*anchor_sets(patches), strict=True)
        counts = class_counts(parts, classes)
        self._anchors: list[tuple[Patch, Indices]] = []
        for index, label in np.argwhere(counts).tolist():
            places = np.flatnonzero(labels_of(parts[index]) == label)
            some = places[np.arange(_ANCHORS) * len(places) // _ANCHORS]
            self._anchors.append((owners[index], some))
        self.counts = counts.sum(axis=0, dtype=np.int64)
        self.area = sum(patch.tile.padded.area for patch in patches)
        weighted = counts * np.array(weights)[:, None]
        favoured = weighted * np.maximum(weighted.sum(axis=0), 1) ** -0.25
        self._cumulative = np.cumsum(favoured[counts > 0])

    def favour(self, patch: Patch, places: Indices, share: float) -> None:
        """Draw this share of all crops around some labelled pixels, given by their flat indices."""
        self._anchors.append((patch, places[np.arange(_ANCHORS) * len(places) // _ANCHORS]))
        self._cumulative = np.append(self._cumulative, self._cumulative[-1] / (1 - share))

    def anchor(self, random: np.random.Generator) -> tuple[Patch, tuple[int, int]]:
        """Draw a patch, and the row and column of a labelled pixel in it."""
        chosen = self._cumulative.searchsorted(random.random() * self._cumulative[-1])
        patch, anchors = self._anchors[chosen]
        return patch, divmod(int(anchors[random.integers(_ANCHORS)]), patch.pixels.shape[1])

    def draw(self, augmentation: Augmentation, random: np.random.Generator) -> Crop:
        patch, anchor = self.anchor(random)
        (top, bottom), (left, right) = (
            _span(*pair, augmentation.side, random)
            for pair in zip(anchor, patch.pixels.shape, strict=True)
        )
        mirrored = random.random() < augmentation.mirrored
        turned = mirrored and random.random() < augmentation.turned
        origin = Origin(patch.pixels, Window(top, left, bottom, right), turned and _toss(random))
        pixels = patch.pixels.crop(origin.crop.slices)
        pixels = transposed(pixels) if origin.transposed else pixels
        colours = (
            exposed(self.colours, random)
            if random.random() < augmentation.exposed
            else self.colours
        )
        planes = colours.planes(pixels)
        if mirrored:
            rows, columns = _zoomed(planes.shape, random)
            rows, columns = (
                rows[:: -1 if turned and _toss(random) else 1],
                columns[:: random.choice([-1, 1])],
            )
            planes = resample(planes, rows - 0.5, columns - 0.5)
            origin = replace(origin, grid=(rows.astype(np.intp), columns.astype(np.intp)))

        labels, moves = origin.labels(patch), []
        if random.random() < augmentation.tilted:
            moves.append(warps.tilt(labels.shape, random))
        if random.random() < augmentation.pasted:
            moves.append(warps.paste(labels.shape, random))
        if random.random() < augmentation.alone:
            moves = [warps.alone(planes, labels, labels_of(patch)[anchor], self.classes, random)]
        for move in moves:
            planes, labels = warps.moved(planes, move), labels.take(move)
        return Crop(planes, labels, replace(origin, moves=tuple(moves)))

    def survey(self, pixels: int, random: np.random.Generator) -> Iterator[Crop]:
        """Windows as they are, about so many `pixels` in all. Each class is in one at least."""
        side = min(max(math.isqrt(pixels // self.classes) // 64 * 64, 64), _SURVEY_SIDE)
        windows = [
            (patch, tile.core)
            for patch in self.patches
            for tile in cut_tiles(patch.pixels.shape, side)
        ]
        missing = self.counts > 0
        for number in random.permutation(len(windows)):
            patch, window = windows[number]
            if pixels <= 0 and not missing.any():
                return
            counts = np.bincount(labels_of(patch)[window.slices].ravel(), minlength=UNLABELLED)
            shown = counts[: self.classes] > 0
            if pixels > 0 or (missing & shown).any():
                pixels, missing = pixels - window.area, missing & ~shown
                origin = Origin(patch.pixels, window)
                planes = self.colours.planes(patch.pixels.crop(window.slices))
                yield Crop(planes, origin.labels(patch), origin)


def _toss(random: np.random.Generator) -> bool:
    return random.random() < 0.5


def _zoomed(shape: tuple[int, int], random: np.random.Generator) -> Iterator[Array]:
    """Where each new row, and each new column, lies among the old."""
    zooms = np.ones(2)
    if random.random() < 0.6:
        zooms = np.exp(0.35 * (random.uniform(-1, 1) + 0.4 * random.uniform(-1, 1, 2)))
    for size, zoom in zip(shape, zooms, strict=True):
        count = max(int(size * zoom), 1)
        yield (np.arange(count) + 0.5) * size / count


def transposed(pixels: Pixels) -> Pixels:
    """Return a copy with its rows and columns swapped."""
    values, valid = pixels.values, None if pixels.valid is None else pixels.valid.T
    # NumPy copies one wide item much faster than a row of three bytes.
    whole_pixels = np.ascontiguousarray(values).view(f"V{values.shape[2] * values.itemsize}")
    return Pixels(np.ascontiguousarray(whole_pixels.swapaxes(0, 1)).view(values.dtype), valid)


def _span(anchor: int, size: int, side: int, random: np.random.Generator) -> tuple[int, int]:
    """A range that holds the anchor. Trimming shifts the blocks even on a small image."""
    start = anchor - int(random.integers(side // 4, 3 * side // 4))
    start = min(max(start, 0), max(size - side, 0))
    front, back = random.integers(min(size // 16, 32) + 4, size=2).tolist()
    return min(start + front, anchor), max(min(start + side, size) - back, anchor + 1)
