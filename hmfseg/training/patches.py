"""Reading a bounded sample of the training set, in which rare classes survive."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hmfseg.arrays import UNLABELLED, Bools, Floats, Indices
from hmfseg.errors import InputError
from hmfseg.io.training_data.examples import Example, TrainingSet
from hmfseg.pixels import Pixels
from hmfseg.threads import Progress
from hmfseg.windows import Tile, Window, cut_tiles

BUDGET = 400 * 2**20  # bytes of pixels and labels held in memory
UNIT_WEIGHT = 32  # in a patch's `weights`
_MARGIN = 128  # pixels of context around a patch's labels
_SAMPLE_VALUES = 1_000_000


@dataclass(frozen=True, slots=True, eq=False)
class Patch:
    """A piece of a training image, held in memory. A small image is one patch."""

    pixels: Pixels  # of `tile.padded`
    labels: Indices | None  # uint8 classes; UNLABELLED outside the core and where not valid
    tile: Tile
    file: int  # the number of the file or array that it comes from
    plane: int = 0
    reach: int = 0  # planes of its volume, on each side, that are too near to test it
    weights: Indices | None = None  # uint8: of each pixel in the U-Net's loss, if they differ
    accepted: Bools | None = None  # where its labels were accepted from a model, if anywhere


def labels_of(patch: Patch) -> Indices:
    """Return the labels of a patch that is known to have some."""
    assert patch.labels is not None
    return patch.labels


def class_counts(patches: Sequence[Patch], classes: int) -> Indices:
    """Count the labelled pixels, as (patches, classes)."""
    counts = [np.bincount(labels_of(patch).ravel(), minlength=UNLABELLED) for patch in patches]
    return np.reshape([each[:classes] for each in counts], (-1, classes))


def sample_values(patches: Sequence[Patch]) -> Floats:
    """Sample unit values, as (pixels, channels), equally from each patch."""
    count = _SAMPLE_VALUES // patches[0].pixels.values.shape[2] // len(patches) + 1
    return np.concatenate([patch.pixels.sample(count) for patch in patches])


def independent_groups(patches: Sequence[Patch]) -> Indices:
    """Number each patch by its file, since the planes of a stack are too alike to test each other.

    The two halves of a lone stack stand in for two files.
    """
    files = np.unique([patch.file for patch in patches], return_inverse=True)[1]
    planes = np.unique([patch.plane for patch in patches], return_inverse=True)[1]
    return files if files.any() else 2 * planes // (planes.max() + 1)


@dataclass(frozen=True, slots=True, eq=False)
class _Candidate:
    source: int
    tile: Tile
    classes: Indices  # those present
    counts: Indices  # the pixels of each


def read_patches(
    training_set: TrainingSet,
    whole_images: bool,
    seed: int,
    progress: Progress,
    budget: int = BUDGET,
    most_pixels: int | None = None,
) -> list[Patch]:
    """Read every labelled part of the images, or a sample if they pass `budget` bytes."""
    examples = training_set.examples
    capacity = budget // (training_set.channels * examples[0].image().dtype.itemsize + 2)
    capacity = min(capacity, most_pixels or capacity)
    fits = sum(math.prod(example.shape) for example in examples) <= capacity
    size = 2048 if fits else min(max(math.isqrt(capacity // 256) // 64 * 64, 64), 512)
    candidates: list[_Candidate] = []
    for source, example in enumerate(examples):
        tiles = [Tile.whole(example.shape)] if whole_images else cut_tiles(example.shape, size)
        candidates += _survey(example, source, tiles, min(_MARGIN, size // 2))
        progress("Finding labels", source + 1, len(examples))
    chosen = _choose(candidates, capacity, np.random.default_rng(seed))
    patches: list[Patch] = []
    for source, group in groupby(chosen, lambda candidate: candidate.source):
        patches += _read(examples[source], [candidate.tile for candidate in group])
        progress("Reading images", source + 1, chosen[-1].source + 1)
    if not patches:
        raise InputError(
            "the training images have no data where the masks have labels"
            if training_set.classes
            else "the training images hold only nodata"
        )
    return patches


def _survey(example: Example, source: int, tiles: list[Tile], margin: int) -> Iterator[_Candidate]:
    mask = example.labels() if example.labels else None
    for tile in tiles:
        core, counts = tile.core, np.array([tile.core.area])
        if mask is not None:
            labels = mask.read(core)
            labelled = labels != UNLABELLED
            if not labelled.any():
                continue
            counts = np.bincount(labels[labelled])
            if len(tiles) > 1:
                rows, columns = (np.flatnonzero(labelled.any(axis)).tolist() for axis in (1, 0))
                top, left = core.top + rows[0] // 64 * 64, core.left + columns[0] // 64 * 64
                core = Window(top, left, core.top + rows[-1] + 1, core.left + columns[-1] + 1)
        present = np.flatnonzero(counts)
        tile = Tile(core, core.grown(margin, example.shape), example.shape)
        yield _Candidate(source, tile, present, counts[present])


def _choose(
    candidates: Sequence[_Candidate], capacity: int, random: np.random.Generator
) -> list[_Candidate]:
    """Keep taking a random candidate that shows the class with the fewest pixels so far."""
    waiting: dict[int, list[int]] = {}
    for index in random.permutation(len(candidates)).tolist():
        for label in candidates[index].classes.tolist():
            waiting.setdefault(label, []).append(index)
    gathered = np.zeros(UNLABELLED, np.int64)
    chosen: set[int] = set()
    while waiting and capacity > 0:
        label = min(waiting, key=lambda label: gathered[label])
        index = waiting[label].pop()
        if not waiting[label]:
            del waiting[label]
        if index not in chosen:
            chosen.add(index)
            gathered[candidates[index].classes] += candidates[index].counts
            capacity -= candidates[index].tile.padded.area
    return [candidates[index] for index in sorted(chosen)]


def _read(example: Example, tiles: list[Tile]) -> Iterator[Patch]:
    image, mask = example.image(), example.labels() if example.labels else None
    for tile in tiles:
        pixels, labels = image.read(tile.padded), None
        if tile.padded.shape != example.shape:
            pixels = pixels.copy()  # a view would keep the whole image in memory
        if mask is not None:
            labels = np.full(tile.padded.shape, UNLABELLED, np.uint8)
            labels[tile.core.within(tile.padded).slices] = mask.read(tile.core)
            if pixels.valid is not None:
                labels[~pixels.valid] = UNLABELLED
            if labels.min() == UNLABELLED:
                continue
        if pixels.valid is None or pixels.valid.any():
            place = tile, example.file, example.plane, example.reach
            yield Patch(pixels, labels, *place, accepted=accepted_in(example, tile))


def accepted_in(example: Example, tile: Tile) -> Bools | None:
    """Tell which pixels of a padded tile were accepted from a model, or return None if none was."""
    flags = example.accepted.read(tile.padded) != UNLABELLED if example.accepted else None
    return flags if flags is not None and flags.any() else None
