"""What training on volumes adds: planes of differences along Z, and the field's edges along Z.

A plane and its neighbours are one patch with more channels, so all else is fitted as for images.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hmfseg.arrays import UNLABELLED, Floats, Indices
from hmfseg.io.images.volume import DepthSpec, LayeredPlane, Slab, VolumePlane
from hmfseg.io.training_data.examples import Example, TrainingSet
from hmfseg.model.segmenter import Segmenter
from hmfseg.nn.perceptron import Perceptron
from hmfseg.pixels import Pixels
from hmfseg.stages.features.planes import ColourSpace
from hmfseg.stages.priors.borders import BorderPrior
from hmfseg.stages.priors.volume import (
    CROSSING_INPUTS,
    FROM_CLASSES,
    PlaneSummary,
    Stack,
    VolumePrior,
)
from hmfseg.training.crops import GAP
from hmfseg.training.job import FitJob
from hmfseg.training.patches import Patch, labels_of
from hmfseg.training.transitions import (
    E_STEP,
    block_labels,
    constant_borders,
    edge_counts,
    expectation_maximisation,
)
from hmfseg.windows import Tile, Window

LAYERED_BUDGET = 200 * 2**20  # bytes of patches; less than for images, since the crops hold more
_COLOURS = 3, 2  # whose differences are taken, to the nearest neighbours and to the others
_MOST_BLUR = 0.5  # the weight of the two nearest neighbours in a plane, against noise
_PLANES, _SIDE = 6, 256  # of a chunk that teaches the edges
_VOXELS, _CHUNKS = 2_000_000, 60  # the most, in all of those
_DEPTH_WEIGHT = 4.0  # of the plane before on a block, if that is as near as the blocks beside it


def layered(training_set: TrainingSet, depth: DepthSpec) -> TrainingSet:
    """Return the training set with each plane's neighbours as further channels."""

    def with_neighbours(example: Example) -> LayeredPlane:
        plane = example.image()
        assert isinstance(plane, VolumePlane)
        return LayeredPlane(plane.volume, plane.place)

    reach = max(depth.neighbours, default=1)
    examples = [
        replace(each, image=partial(with_neighbours, each), reach=reach)
        for each in training_set.examples
    ]
    return replace(training_set, examples=examples, channels=training_set.channels * depth.layers)


def without_neighbours(patch: Patch, channels: int) -> Patch:
    """Return a patch with only its own plane's channels. The labels are shared."""
    values = np.ascontiguousarray(patch.pixels.values[..., :channels])
    return replace(patch, pixels=Pixels(values, patch.pixels.valid))


def layered_colours(colours: ColourSpace, depth: DepthSpec) -> ColourSpace:
    """Extend a colour space to a plane with its neighbours.

    It gives the image's planes, blurred a little along Z, and then the curvature and the slope
    along Z at each distance.
    """
    layers = np.eye(depth.layers)
    blur = min(_MOST_BLUR, 2 / (depth.step * min(depth.neighbours, default=np.inf)) ** 2)
    own = (1 - blur) * layers[0] + blur / 2 * layers[1:3].sum(axis=0)
    rows = [np.kron(own, colours.matrix)]
    for number, (before, after) in enumerate(zip(layers[1::2], layers[2::2], strict=True)):
        along = np.array([(before + after) / 2 - layers[0], (after - before) / 2])
        rows += [np.kron(along, mix) for mix in colours.matrix[: _COLOURS[number > 0]]]
    centre, matrix = np.tile(colours.centre, depth.layers), np.vstack(rows).astype(np.float32)
    return ColourSpace(centre, matrix, len(matrix) - len(colours.matrix))


def with_volume_field(
    segmenter: Segmenter,
    training_set: TrainingSet,
    patches: Sequence[Patch],
    dense: bool,
    job: FitJob,
) -> Segmenter:
    """Add the edges between planes to the segmenter's prior, and fit them by EM."""
    flat, depth, random = segmenter.prior, training_set.input_spec.depth, job.random()
    assert isinstance(flat, BorderPrior)
    assert depth
    job.progress("Fitting the field between planes", 0, 1)
    prior = VolumePrior(
        **vars(flat),
        crossings=constant_borders(CROSSING_INPUTS),
        colours=min(training_set.channels, 4),
        depth_weight=float(
            np.clip(_DEPTH_WEIGHT * segmenter.features.stride / depth.step, 1e-3, 64)
        ),
    )
    chunks = [_observe(segmenter, prior, *each) for each in _chunks(training_set, patches, random)]
    if not chunks:
        return replace(segmenter, prior=prior)
    pool = np.hstack([inputs.reshape(CROSSING_INPUTS, -1) for _, inputs, _ in chunks]).T
    if not dense:  # they would only teach the field to agree with the networks
        pool[:, FROM_CLASSES] = 0

    def expect(network: Perceptron) -> Floats:
        trial = replace(prior, crossings=network)
        return np.hstack([_crossing_counts(trial, *each) for each in chunks])

    crossings = expectation_maximisation(pool, expect, dense, random)
    return replace(segmenter, prior=replace(prior, crossings=crossings))


def _chunks(
    training_set: TrainingSet, patches: Sequence[Patch], random: np.random.Generator
) -> Iterator[tuple[Sequence[Example], Window]]:
    """Yield consecutive planes and a window of them, around random labelled pixels."""
    examples, voxels = training_set.examples, 0
    numbers = {(each.file, each.plane): number for number, each in enumerate(examples)}
    for patch in (patches[n] for n in random.integers(len(patches), size=_CHUNKS)):
        number, padded = numbers[patch.file, patch.plane], patch.tile.padded
        first = number - min(examples[number].place, _PLANES // 2)
        planes = examples[first : first + _PLANES]
        planes = [each for n, each in enumerate(planes) if each.place == planes[0].place + n]
        labelled = np.flatnonzero(labels_of(patch) != UNLABELLED)
        row, column = divmod(int(random.choice(labelled)), padded.shape[1])
        row, column = padded.top + row, padded.left + column
        window = Window(row, column, row + 1, column + 1).grown(_SIDE // 2, planes[0].shape)
        if len(planes) > 1 and voxels < _VOXELS:
            voxels += len(planes) * window.area
            yield planes, window


def _observe(
    segmenter: Segmenter, prior: VolumePrior, planes: Sequence[Example], window: Window
) -> tuple[Stack, Floats, Indices]:
    """Return a chunk's stack, the inputs of its edges between planes, and its blocks' labels."""
    first, block = planes[0].image(), segmenter.features.stride
    assert isinstance(first, VolumePlane)
    slab, seen, labels = Slab(first.volume, window), [], []
    for example in planes:
        assert example.labels
        pixels, own = slab.layered(example.place), example.labels().read(window)
        seen.append(segmenter.evidence(pixels, Tile.whole(window.shape)))
        own = own if pixels.valid is None else np.where(pixels.valid, own, GAP)
        labels.append(block_labels(own, block))
    summaries = [PlaneSummary.of(each, prior.colours) for each in seen]
    inputs = np.stack(list(map(PlaneSummary.inputs, summaries[1:], summaries)), axis=1)
    return prior.stack(seen, len(seen), first.place, 1), inputs, np.array(labels)


def _crossing_counts(prior: VolumePrior, stack: Stack, inputs: Floats, labels: Indices) -> Floats:
    """Return the (2, edges) `edge_counts` of the edges between planes."""
    stack.switch_probability[0, 1:], _ = prior.crossing(inputs, len(stack.logits))
    counts = edge_counts(prior.volume_field(stack, E_STEP), stack.logits, labels)
    has_data = (labels[1:] != GAP) & (labels[:-1] != GAP)
    return (counts[:, 0, 1:] * has_data).reshape(2, -1)
