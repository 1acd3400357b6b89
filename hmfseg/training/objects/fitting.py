"""What `train --objects` does before and after the default model is fitted to depth bands."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hmfseg.arrays import Floats, Indices
from hmfseg.errors import InputError, LimitError
from hmfseg.limits import MAX_CLASSES
from hmfseg.model.objects import ObjectModel
from hmfseg.model.pipeline import Pipeline
from hmfseg.model.training_record import HeldOut
from hmfseg.training.default_model import Inputs, Trial
from hmfseg.training.job import FitJob
from hmfseg.training.objects.decoding import DecoderFit
from hmfseg.training.objects.depth import BANDS, SIZE_STEPS, BandedMasks, depth_bands
from hmfseg.training.objects.validation import class_scores, run_trial
from hmfseg.training.patches import UNIT_WEIGHT, Patch
from hmfseg.training.unet.config import CONFIG

MOST_OBJECT_PIXELS = 64_000_000  # of the sample; finding their depth takes a tenth of training
_MOST_CLASSES = (MAX_CLASSES - 2) // BANDS
# Outlines take more and longer steps to learn than classes do, and objects vary more in size.
_CONFIG = replace(CONFIG, work=2.5, most_work=850e6, learning_rate=0.008, zoom=0.55)
_SMALL_SIDE = 128  # of crops, if that is twice the diameter of large objects; it gives more steps
_SIZE_POWER = 0.5  # a pixel weighs its object's size to minus this; 1 would make objects equal
_SIZE_RANGE = 1 / 8, 16  # times the median size, beyond which the weight stays the same
_SMALL, _LARGE = 0.1, 0.9  # quantiles of the objects' sizes


class ObjectTask:
    """Turns the training patches into depth bands, and a model of those into one of objects."""

    def __init__(self, inputs: Inputs, effort: str, job: FitJob) -> None:
        training_set, ranks, self._job = inputs.training_set, inputs.ranks[1:], job
        if len(ranks) > _MOST_CLASSES:
            raise LimitError(
                f"the masks have {len(ranks)} classes of objects, and the limit is {_MOST_CLASSES}"
            )
        depth, self._bands = training_set.input_spec.depth, depth_bands(ranks.argsort() + 1)
        self._masks = BandedMasks(training_set.examples, depth.step if depth else None, self._bands)
        banded = []
        for patch in inputs.layered:
            banded.append(self._masks.banded_patch(patch))
            job.progress("Finding the depth of objects", len(banded), len(inputs.layered))
        if not self._masks.sizes:
            raise InputError("the training images have no data where the masks have objects")
        self._diameters, self._sizes = _measured(self._masks)
        are_small = 2 * np.quantile(self._diameters, _LARGE) <= _SMALL_SIDE
        config = replace(_CONFIG, side=_SMALL_SIDE) if are_small else _CONFIG
        if effort == "long":  # over so many steps, the higher rate kills the coarse levels' units
            config = replace(config, learning_rate=CONFIG.learning_rate)
        examples = list(map(self._masks.banded, training_set.examples))
        self.inputs = replace(
            inputs,
            training_set=replace(training_set, examples=examples),
            layered=_with_size_weights(banded, float(np.median(list(self._masks.sizes.values())))),
            ranks=np.arange(len(self._bands)),
            config=config,
        )

    def finish(self, model: Pipeline, trial: Trial | None) -> Pipeline:
        """Add the decoder to a model of the bands, and held-out scores of the user's classes."""
        diameter, size = np.quantile([self._diameters, self._sizes], _SMALL, axis=1).tolist()
        facts = len(self._sizes), float(np.median(self._diameters))
        fit = DecoderFit(diameter, size, model.depth.step if model.depth else None)
        objects, held_out = ObjectModel(self._bands, fit.usual, *facts, None), None
        if trial:
            tried = replace(model, segmenter=trial.segmenter(), objects=objects, familiarity=None)
            boxes = run_trial(tried, self._masks, trial.training, trial.testing, self._job)
            if any(box.truth.max() > 0 for box in boxes):
                decoder, f1 = fit.best(boxes, self._job)
                objects = replace(objects, decoder=decoder, held_out_f1=f1)
                held_out = HeldOut.of(class_scores(boxes), np.arange(len(model.classes)))
        return replace(model, objects=objects, training=replace(model.training, held_out=held_out))


def _measured(masks: BandedMasks) -> tuple[Floats, Floats]:
    """Return each object's diameter, as of a disc or a ball, and its size in real spacing."""
    is_solid = np.array([len(masks.frames[frame]) > 1 for frame, _ in masks.sizes])
    sizes = np.array(list(masks.sizes.values())) * np.where(is_solid, masks.step, 1)
    return np.where(is_solid, np.cbrt(6 * sizes / np.pi), np.sqrt(4 * sizes / np.pi)), sizes


def _with_size_weights(banded: Sequence[tuple[Patch, Indices]], median: float) -> list[Patch]:
    """Weigh small objects' pixels more, so that all objects together weigh what they did."""
    pixels = sum(np.bincount(sizes[sizes > 0], minlength=256) for _, sizes in banded)
    weights = np.clip(2 ** (np.arange(256) / SIZE_STEPS) / median, *_SIZE_RANGE) ** -_SIZE_POWER
    weights /= np.average(weights, weights=pixels + 1e-9)
    table = np.clip(np.rint(UNIT_WEIGHT * weights), 1, 255).astype(np.uint8)
    table[0] = UNIT_WEIGHT
    return [replace(patch, weights=table[sizes]) for patch, sizes in banded]
