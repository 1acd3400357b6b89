"""What `train --objects` does before and after the default model is fitted to depth bands."""

import math
from dataclasses import replace

import numpy as np

from hmfseg.arrays import UNLABELLED, Indices
from hmfseg.errors import InputError, LimitError
from hmfseg.limits import MAX_CLASSES
from hmfseg.model.objects import ObjectModel
from hmfseg.model.pipeline import Pipeline
from hmfseg.model.training_record import HeldOut
from hmfseg.objects.decoder import Decoder
from hmfseg.training.default_model import Inputs, Trial
from hmfseg.training.job import FitJob
from hmfseg.training.objects.depth import BANDS, SIZE_STEPS, BandedMasks, depth_bands
from hmfseg.training.objects.validation import class_scores, fit_decoder, run_trial
from hmfseg.training.patches import UNIT_WEIGHT, Patch, labels_of
from hmfseg.training.unet.config import CONFIG

MOST_OBJECT_PIXELS = 64_000_000  # of the sample; finding their depth takes a tenth of training
_MOST_CLASSES = (MAX_CLASSES - 2) // BANDS
_CONFIG = replace(CONFIG, work=2.5)  # outlines take longer to learn than classes
_SIZE_POWER = 0.5  # a pixel weighs its object's size to minus this; 1 would make objects equal
_SIZE_RANGE = 1 / 8, 16  # times the median size, beyond which the weight stays the same


class ObjectTask:
    """Turns the training patches into depth bands, and a model of those into one of objects."""

    def __init__(self, inputs: Inputs, job: FitJob) -> None:
        training_set, self.job = inputs.training_set, job
        if len(inputs.ranks) - 1 > _MOST_CLASSES:
            raise LimitError(
                f"the masks have {len(inputs.ranks) - 1} classes of objects, and the limit is "
                f"{_MOST_CLASSES}; merge some with --legend"
            )
        depth, self.bands = (
            training_set.input_spec.depth,
            depth_bands(inputs.ranks[1:].argsort() + 1),
        )
        self.masks = BandedMasks(training_set.examples, depth and depth.step, self.bands)
        patches = []
        for patch in inputs.layered:
            patches.append(self._banded(patch))
            job.progress("Finding the depth of objects", len(patches), len(inputs.layered))
        examples = list(map(self.masks.banded, training_set.examples))
        self._examples = replace(training_set, examples=examples)
        self.count, self.diameter, self.size = self._typical_object()
        self.inputs = replace(
            inputs,
            training_set=self._examples,
            layered=_with_size_weights(patches),
            ranks=np.arange(len(self.bands)),
            config=_CONFIG,
        )

    def _banded(self, patch: Patch) -> Patch:
        """Return the patch with states as its labels, and the codes of sizes as its weights."""
        labels, sizes = labels_of(patch).copy(), np.zeros(patch.pixels.shape, np.uint8)
        core = patch.tile.core.within(patch.tile.padded).slices
        states, sizes[core] = self.masks.read(patch.file, patch.plane, patch.tile.core)
        np.copyto(labels[core], states, where=labels[core] != UNLABELLED)
        return replace(patch, labels=labels, weights=sizes)

    def _typical_object(self) -> tuple[int, float, float]:
        """Count the objects, and return their median diameter and size, in real spacing."""
        masks = self.masks
        if not masks.sizes:
            raise InputError("the training images have no data where the masks have objects")
        diameters = [
            (6 * size * masks.step / math.pi) ** (1 / 3)
            if len(masks.frames[frame]) > 1
            else (4 * size / math.pi) ** (1 / 2)
            for (frame, _), size in masks.sizes.items()
        ]
        return (
            len(diameters),
            float(np.median(diameters)),
            float(np.median(list(masks.sizes.values()))) * masks.step,
        )

    def finish(self, model: Pipeline, trial: Trial | None) -> Pipeline:
        """Add the decoder to a model of the bands, and held-out scores of the user's classes."""
        decoder = Decoder(1.0, 0.1, 0.55, self.size / 10)
        objects = ObjectModel(self.bands, decoder, self.count, self.diameter, None)
        held_out = None
        if trial:
            tried = replace(model, segmenter=trial.segmenter(), objects=objects, familiarity=None)
            boxes = run_trial(tried, self.masks, trial.training, trial.testing, self.job)
            if any(box.truth.max() > 0 for box in boxes):
                decoder, f1 = fit_decoder(decoder, boxes, self.masks.step, self.job)
                objects = replace(objects, decoder=decoder, held_out_f1=f1)
                held_out = HeldOut.of(class_scores(boxes), np.arange(len(model.classes)))
        return replace(model, objects=objects, training=replace(model.training, held_out=held_out))


def _with_size_weights(patches: list[Patch]) -> list[Patch]:
    """Turn the codes of sizes into weights that favour small objects, with a mean of 1."""
    pixels = np.zeros(256)
    for patch in patches:
        pixels += np.bincount(_sizes_of(patch)[_is_object(patch)], minlength=len(pixels))
    sizes = 2 ** (np.arange(len(pixels)) / SIZE_STEPS)
    objects = np.cumsum(pixels / sizes)
    median = sizes[objects.searchsorted(objects[-1] / 2)]
    weights = np.clip(sizes / median, *_SIZE_RANGE) ** -_SIZE_POWER
    weights *= UNIT_WEIGHT * max(pixels.sum(), 1) / max(pixels @ weights, 1)
    table, unit = np.clip(np.rint(weights), 1, 255).astype(np.uint8), np.uint8(UNIT_WEIGHT)
    return [
        replace(each, weights=np.where(_is_object(each), table[_sizes_of(each)], unit))
        for each in patches
    ]


def _sizes_of(patch: Patch) -> Indices:
    assert patch.weights is not None
    return patch.weights


def _is_object(patch: Patch) -> Indices:
    return (labels_of(patch) > 0) & (labels_of(patch) != UNLABELLED)
