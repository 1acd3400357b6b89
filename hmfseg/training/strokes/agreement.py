"""Comparing a model with strokes, and training its pixel classifier on until the two agree."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hmfseg.arrays import UNLABELLED, Bools, Floats, Indices
from hmfseg.field.softmax import softmax
from hmfseg.metrics import confusion
from hmfseg.model.segmenter import Segmenter
from hmfseg.nn.perceptron import Perceptron, layer_of
from hmfseg.nn.trainer import Samples, Schedule, Trainer
from hmfseg.settings import SegmentSettings
from hmfseg.stages.features.filters import Filters
from hmfseg.training.job import FitJob
from hmfseg.training.patches import Patch, labels_of
from hmfseg.windows import Tile, Window, cut_tiles

_SIDE, _MARGIN = 512, 128  # of a window; the margin is also the side of the largest block
_PIXELS_A_CLASS = 500  # the most that stand for its strokes in one window
_POOL, _ANCHORS = 4096, 8192  # samples of the strokes, and of the pixels around them
_RECALL = 0.9  # of a class's own strokes; a higher one also learns the slips of the brush
_SCHEDULE = Schedule(samples=400 * 256, learning_rate=0.01, weight_decay=0)
_STEPS = 4  # between checks


class StrokePixels(NamedTuple):
    """Labelled pixels, as the pixel classifier meets them when their image is segmented."""

    inputs: Floats  # (pixels, filters and then the blocks' log probabilities)
    truth: Indices
    weights: Floats  # how many labelled pixels each stands for
    places: Indices  # (pixels, 3): the number of each one's patch, its row and its column
    around: Floats  # the inputs of random pixels of the same windows

    @classmethod
    def of(
        cls, segmenter: Segmenter, patches: Sequence[Patch], area: float, job: FitJob
    ) -> "StrokePixels":
        """Segment windows around the labels, about `area` pixels in all, and each class in one."""
        parts, around, random = [], [], job.random()
        windows = list(_windows(segmenter, patches, area, random))
        for patch, tile in windows:
            job.report(0)
            evidence = segmenter.evidence(patch.pixels.crop(tile.padded.slices), tile)
            posterior = np.ascontiguousarray(segmenter.prior.posterior(evidence, SegmentSettings()))
            filters, labels = (
                Filters.of(evidence.maps, posterior),
                labels_of(patch)[tile.core.slices],
            )
            core, count = tile.core.within(tile.padded), _ANCHORS // len(windows) + 1
            around.append(filters.at(*random.integers(tile.padded.shape, size=(count, 2)).T))
            for label in np.unique(labels[labels != UNLABELLED]):
                places = np.flatnonzero(labels == label)
                some = random.choice(places, min(len(places), _PIXELS_A_CLASS), replace=False)
                rows, columns = np.divmod(some, labels.shape[1])
                inputs = filters.at(core.top + rows, core.left + columns)
                weights = np.full(len(some), len(places) / len(some))
                corner = patches.index(patch), tile.core.top, tile.core.left
                where = np.column_stack([0 * rows, rows, columns]) + corner
                parts.append((inputs, labels.take(some), weights, where))
        inputs, truth, weights, where = map(np.concatenate, zip(*parts, strict=True))
        return cls(inputs, truth, weights, where, np.vstack(around))

    def logits(self, network: Perceptron) -> Floats:
        """Return the (classes, pixels) logits of a pixel classifier, with the blocks' own added."""
        logits = network.logits(self.inputs)
        return logits + self.inputs.T[-len(logits) :]

    def confusion(self, network: Perceptron) -> Floats:
        """Count the pixels by their label, and by the class that a pixel classifier gives them."""
        logits = self.logits(network)
        return confusion(self.truth, logits.argmax(axis=0), len(logits), self.weights)


def _windows(
    segmenter: Segmenter, patches: Sequence[Patch], area: float, random: np.random.Generator
) -> Iterator[tuple[Patch, Tile]]:
    cores = [
        (patch, tile.core)
        for patch in patches
        for tile in cut_tiles(patch.pixels.shape, _SIDE)
        if labels_of(patch)[tile.core.slices].min() != UNLABELLED
    ]
    shown = {UNLABELLED}
    for patch, core in (cores[number] for number in random.permutation(len(cores))):
        labels, shape = labels_of(patch)[core.slices], patch.pixels.shape
        known = labels != UNLABELLED
        classes = set(np.unique(labels[known]).tolist())
        if area <= 0 and classes <= shown:
            continue
        rows, columns = (np.flatnonzero(known.any(axis)).tolist() for axis in (1, 0))
        top, left = (at // _MARGIN * _MARGIN for at in (core.top + rows[0], core.left + columns[0]))
        core = Window(top, left, core.top + rows[-1] + 1, core.left + columns[-1] + 1)
        padded = Window.whole(shape) if segmenter.needs_whole(shape) else core.grown(_MARGIN, shape)
        area, shown = area - padded.area, shown | classes
        yield patch, Tile(core, padded, shape)


def fine_tune(network: Perceptron, strokes: StrokePixels, wanted: Bools, job: FitJob) -> Perceptron:
    """Train a pixel classifier on, only until it gets the strokes of the `wanted` classes right.

    Augmentation, the classes' shares and the field can each outvote a short stroke. Here the
    network sees what the blocks say, and learns to overrule them. The pixels around the strokes
    keep their probabilities as targets, so that little else changes.
    """

    def shortfall(network: Perceptron) -> float:
        counts = strokes.confusion(network)
        labelled = counts.sum(axis=1)
        missing = np.maximum(_RECALL * labelled - np.diagonal(counts), 0) / np.maximum(labelled, 1)
        return float(missing[wanted].sum())

    best, least = network, shortfall(network)
    if not least:
        return network
    random, classes = job.random(), len(wanted)
    chances = strokes.weights / np.bincount(strokes.truth, strokes.weights)[strokes.truth]
    picks = random.choice(len(chances), _POOL, p=chances / chances.sum())
    inputs, truth = np.vstack([strokes.inputs[picks], strokes.around]), strokes.truth[picks]
    targets = softmax(network.logits(inputs) + inputs.T[-classes:]).T
    taught = np.flatnonzero(wanted[truth])
    targets[taught] = np.eye(classes)[truth[taught]]
    pool = Samples.shuffled([Samples(inputs, targets)], random)
    trainer = _resumed(network, pool.inputs, random)
    for step in range(0, _SCHEDULE.steps, _STEPS):
        job.report(0)
        trainer.train(pool, trainer.standardising(), _SCHEDULE, random, range(step, step + _STEPS))
        if (left := shortfall(network := trainer.result())) < least:
            best, least = network, left
        if not least:
            break
    return best


def _resumed(network: Perceptron, sample: Floats, random: np.random.Generator) -> Trainer:
    """Return a trainer whose result is `network` until it takes a step."""
    trainer = Trainer(sample, tuple(map(len, network.biases)), random, corrects=True)
    weights, biases = list(network.weights), list(network.biases)
    biases[0] = biases[0] + trainer.centre @ weights[0]
    weights[0] = weights[0] / trainer.scale[:, None]
    for number, pair in enumerate(zip(weights, biases, strict=True)):
        layer_of(trainer.state[0], trainer.sizes, number)[:, : len(pair[1])] = np.vstack(pair)
    return trainer
