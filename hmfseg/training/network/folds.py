"""Holding labels out of training, and scoring trial models on them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.features.planes import ColourSpace
from hmfseg.metrics import confusion
from hmfseg.training.network.views import Views, class_counts
from hmfseg.training.patches import Patch, independent_groups, labels_of
from hmfseg.windows import Tile, Window, cut_tiles

_POINTS = 100_000  # held-out pixels scored in each fold, shared equally among the classes
_FOLDS = {1: (2, 2), 2: (2, 2), 4: (4, 4)}  # images: parts, and how many are held out in turn
_PIECE = 512
_PIECE_MARGIN = 64


@dataclass(frozen=True, slots=True, eq=False)
class HeldOutWindow:
    """A held-out window, with a sample of its labelled pixels."""

    patch: Patch
    rows: Indices
    columns: Indices
    truth: Indices
    weights: Floats  # how many labelled pixels each one stands for

    def confusion(self, probabilities: Floats) -> Floats:
        """From (classes, pixels) probabilities."""
        return confusion(self.truth, probabilities.argmax(axis=0), len(probabilities), self.weights)


@dataclass(frozen=True, slots=True, eq=False)
class Fold:
    training: Views
    held_out: list[HeldOutWindow]


def make_folds(
    patches: Sequence[Patch],
    classes: int,
    colours: ColourSpace,
    pixels: int,
    random: np.random.Generator,
) -> list[Fold]:
    """Several folds of a small set, or one of a large set; about `pixels` held out in all.

    Whole files are held out, except those that alone show some class: their labels are split.
    """
    counts = class_counts(patches, classes)
    sources = independent_groups(patches)
    shown = np.zeros((sources.max() + 1, classes))
    np.add.at(shown, sources, counts)
    parts, used = _FOLDS.get(len(shown), (3, 3) if len(shown) < 30 else (5, 1))
    alone = shown @ (np.count_nonzero(shown, axis=0) == 1) > 0
    homes = _spread(shown, parts, random)
    split = [index for index, source in enumerate(sources) if alone[source]]
    owners = dict(
        zip(split, _split_regions([patches[index] for index in split], classes, parts), strict=True)
    )
    folds = []
    for part in range(used):
        training: list[Patch] = []
        held_out: list[Patch] = []
        for index, patch in enumerate(patches):
            if index not in owners:
                (held_out if homes[sources[index]] == part else training).append(patch)
                continue
            for side, keep in (
                (held_out, owners[index] == part),
                (training, owners[index] != part),
            ):
                labels = np.where(keep, labels_of(patch), np.uint8(UNLABELLED))
                if labels.min() != UNLABELLED:
                    side.append(replace(patch, labels=labels))
        if training and held_out:
            folds.append(
                Fold(
                    Views(training, classes, colours),
                    _pieces(held_out, classes, pixels // used, random),
                )
            )
    return folds


def _spread(shown: Floats, parts: int, random: np.random.Generator) -> Indices:
    """Deal the images out, those with the rarest classes first, so that each part has some."""
    fractions = shown / np.maximum(shown.sum(axis=0), 1)
    held = np.zeros((parts, shown.shape[1]))
    homes = np.zeros(len(shown), np.intp)
    order = random.permutation(len(shown))
    for image in order[np.argsort(-fractions[order].max(axis=1), kind="stable")]:
        homes[image] = np.argmin((held + 1e-3 * held.sum(axis=1, keepdims=True)) @ fractions[image])
        held[homes[image]] += fractions[image]
    return homes


def _split_regions(patches: Sequence[Patch], classes: int, parts: int) -> list[Indices]:
    """Give each labelled pixel a part: every class is cut into bands of rows with equal counts."""
    totals = class_counts(patches, classes).sum(axis=0) if patches else np.zeros(classes)
    passed = np.zeros(classes, np.int64)
    owners: list[Indices] = []
    for patch in patches:
        labels = labels_of(patch).ravel()
        owner = np.zeros(labels.size, np.uint8)
        for label in np.flatnonzero(totals):
            places = np.flatnonzero(labels == label)
            owner[places] = (passed[label] + np.arange(len(places))) * parts // totals[label]
            passed[label] += len(places)
        owners.append(owner.reshape(patch.pixels.shape))
    return owners


def _cut(patch: Patch, side: int) -> Iterator[Patch]:
    corner = patch.tile.padded
    for tile in cut_tiles(patch.pixels.shape, side, min(side // 4, _PIECE_MARGIN)):
        labels = np.full(tile.padded.shape, UNLABELLED, np.uint8)
        labels[tile.core.within(tile.padded).slices] = labels_of(patch)[tile.core.slices]
        if labels.min() != UNLABELLED:
            window = tile.padded.within(Window(-corner.top, -corner.left, 0, 0))
            place = Tile(window, window, patch.tile.image_shape)
            yield Patch(
                patch.pixels.crop(tile.padded.slices), labels, place, patch.file, patch.plane
            )


def _pieces(
    patches: Sequence[Patch], classes: int, pixels: int, random: np.random.Generator
) -> list[HeldOutWindow]:
    # Small enough that a piece for each class, which rare ones may need, fits in `pixels`.
    side = min(max(math.isqrt(pixels // classes) // 32 * 32, 32), _PIECE)
    cuts = [cut for patch in patches for cut in _cut(patch, side)]
    counts = class_counts(cuts, classes)
    order = random.permutation(len(cuts))
    enough = np.cumsum([cuts[index].tile.padded.area for index in order]).searchsorted(pixels) + 1
    chosen = set(order[:enough].tolist())
    chosen |= set(counts.argmax(axis=0)[counts[order[:enough]].sum(axis=0) == 0].tolist())
    totals = counts[sorted(chosen)].sum(axis=0)
    chances = np.zeros(UNLABELLED + 1, np.float32)
    chances[:classes] = np.minimum(_POINTS / classes / np.maximum(totals, 1), 1)
    pieces = []
    for index in sorted(chosen):
        labels = labels_of(cuts[index])
        rows, columns = np.divmod(
            np.flatnonzero(random.random(labels.shape, np.float32) < chances[labels]),
            labels.shape[1],
        )
        truth = labels[rows, columns]
        pieces.append(HeldOutWindow(cuts[index], rows, columns, truth, 1 / chances[truth]))
    return pieces
