"""Images and masks, as paths or arrays, checked and made ready for training."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.classes import Classes
from hmfseg.errors import InputError, UsageError
from hmfseg.io.common_kind import TRAINING_SET, common_kind
from hmfseg.io.examples import Example, TrainingSet
from hmfseg.io.images.kind import ImageKind
from hmfseg.io.images.opening import open_stored
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.raster import LabelRaster, Raster
from hmfseg.io.images.rescaled import RescaledLabels, Resizing, at_size
from hmfseg.io.images.stored import Cache, Stored
from hmfseg.io.labels.fitting import fit_mask
from hmfseg.io.labels.legends import find_legend
from hmfseg.io.labels.masks import MaskReading, listed_codes, parse_unlabelled, read_masks
from hmfseg.io.labels.orientation import oriented
from hmfseg.io.labels.pairing import (
    find_files,
    find_masks,
    is_file,
    pair,
    refuse_shapes,
)
from hmfseg.io.labels.survey import Survey, mask_windows, survey
from hmfseg.io.labels.unpainted import set_unpainted_aside
from hmfseg.settings import TrainSettings
from hmfseg.threads import Progress, no_progress, ordered_map, usable_cores
from hmfseg.units import NO_OVERRIDES, Overrides
from hmfseg.windows import Shape

_MOSTLY = 0.9  # of a class's pixels: with more in the zeros around a scene, those are the class


def read_training_set(
    images: Any, masks: Any, settings: TrainSettings, progress: Progress = no_progress
) -> TrainingSet:
    """Each of `images` and `masks` is a file, a folder, an array, or a list of them.

    Files are paired by name, and arrays by position. `masks` may be None.
    """
    if masks is None:
        stored = _open_each(_as_list(images), "image", settings.overrides)
        kind, channels = _kind(stored, settings)
        return TrainingSet(_examples(stored, kind, channels), channels, None, kind=kind)

    unlabelled = parse_unlabelled(settings.unlabelled)
    images, masks = _as_lists(images, masks)
    folders = [Path(mask) for mask in masks if _is_path(mask) and Path(mask).is_dir()]
    without_mask: tuple[str, ...] = ()
    if all(map(_is_path, [*images, *masks])):
        images, masks, without_mask = _pair_files(images, masks)
    stored, stored_masks = (
        _open_each(images, "image", settings.overrides),
        _open_each(masks, "mask"),
    )
    if len(stored) != len(stored_masks):
        raise InputError(
            f"images and masks differ in number: {len(stored)} and {len(stored_masks)}"
        )
    stored_masks = list(map(fit_mask, stored, oriented(stored, stored_masks)))
    folders += [Path(mask).parent for mask in masks if _is_path(mask)]
    legend = find_legend(settings.legend, folders)

    surveys = []
    scan = partial(survey, listed=listed_codes(legend))
    for found in ordered_map(scan, stored_masks, settings.jobs or usable_cores()):
        surveys.append(found)
        progress("reading masks", len(surveys), len(stored_masks))
    if unlabelled is None or (unlabelled and 0 not in unlabelled):
        set_unpainted_aside([found for found in surveys if found.mask.nodata != 0])
    reading = read_masks(surveys, unlabelled, legend)
    _check_enough(reading.classes, stored_masks)
    kind, channels = _kind(stored, settings)
    if _has_black_class(stored, surveys, reading):
        kind = replace(kind, black_is_data=True)
    examples = _examples(stored, kind, channels, stored_masks, reading)
    return TrainingSet(examples, channels, reading.classes, without_mask, kind)


def _kind(images: Sequence[Stored], settings: TrainSettings) -> tuple[ImageKind, int]:
    kind, channels = common_kind(images, settings.overrides)
    # The paper's model resamples every image to one size, whatever its scale.
    return replace(kind, pixel_size=None) if settings.preset == "paper" else kind, channels


def _has_black_class(
    images: Sequence[Stored], surveys: Sequence[Survey], reading: MaskReading
) -> bool:
    """Whether the zeros that would be taken for a collar are what a class was painted on."""
    inside = np.zeros(UNLABELLED + 1)
    for image, found in zip(images, surveys, strict=True):
        if image.collar and image.is_guessing:
            labels = reading.raster(found.mask, 0)
            for window in mask_windows(image):
                if (collar := image.collar(window)).any():
                    inside += np.bincount(labels.read(window)[collar], minlength=len(inside))
    total = sum(found.counts.total() for found in surveys)
    pixels = [row.share * total for row in reading.classes.reading if row.is_class]
    return bool((inside[: len(pixels)] > _MOSTLY * np.array(pixels)).any())


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _as_list(items: Any) -> list[Any]:
    if _is_path(items) or hasattr(items, "__array_interface__") or hasattr(items, "ndim"):
        listed = list(items) if getattr(items, "ndim", 0) == 4 else [items]
    else:
        try:
            listed = list(items)
        except TypeError as error:
            raise UsageError(f"expected paths or arrays, not {type(items).__name__}") from error
    if not listed:
        raise InputError("the list of images or masks is empty")
    return listed


def _as_lists(images: Any, masks: Any) -> tuple[list[Any], list[Any]]:
    """A 3-D array of masks is a stack, unless it is the colour mask of a single image."""
    listed = _as_list(images)
    if getattr(masks, "ndim", 0) != 3:
        return listed, _as_list(masks)
    if len(listed) > 1 or getattr(images, "ndim", 0) == 4:
        return listed, list(masks)
    if getattr(images, "shape", None) == masks.shape and masks.shape[2] > 4:
        return list(images), list(masks)
    return listed, [masks]


def _pair_files(
    images: list[Any], masks: list[Any]
) -> tuple[list[Path], list[Path], tuple[str, ...]]:
    pairing = pair(find_files(images), find_masks(masks), is_file(images), is_file(masks))
    if pairing.problems:
        more = len(pairing.problems) - 1
        raise InputError(pairing.problems[0][1] + (f" ({more:,} more like it)" if more else ""))
    if all(image.path.samefile(mask.path) for image, mask in pairing.pairs):
        refuse_shapes(Path(masks[0]))  # LabelMe saves its polygons beside the images
        raise InputError(
            f"{masks[0]}: holds no masks; beside its image x.png, a mask is x_mask.png"
        )
    return (
        [image.path for image, _ in pairing.pairs],
        [mask.path for _, mask in pairing.pairs],
        tuple(str(image.path) for image in pairing.without_mask),
    )


def _open_each(items: list[Any], noun: str, overrides: Overrides = NO_OVERRIDES) -> list[Stored]:
    stored = []
    for number, item in enumerate(items, 1):
        if _is_path(item):
            stored += [open_stored(found.path, overrides=overrides) for found in find_files(item)]
        else:
            name = f"{noun} {number}" if len(items) > 1 else f"the {noun}"
            stored.append(open_stored(item, name, overrides))
    return stored


def _check_enough(classes: Classes, masks: Sequence[Stored]) -> None:
    if len(classes) >= 2:
        return
    kinds = [f"{row.value}{'' if row.is_class else ' (unlabelled)'}" for row in classes.reading]
    others = " and the other masks" if len(masks) > 1 else ""
    has_nodata = len(classes) == 1 and any(row.value == "nodata" for row in classes.reading)
    raise InputError(
        f"{masks[0].name}{others}: too few classes; training needs two, but found only "
        + ", ".join(kinds)
        + ("; pass --unlabelled none if nodata is the background" if has_nodata else "")
    )


def _examples(
    images: Sequence[Stored],
    kind: ImageKind,
    channels: int,
    masks: Sequence[Stored] = (),
    reading: MaskReading | None = None,
) -> list[Example]:
    def raster(image: Stored, plane: int, shape: Shape) -> Raster:
        return at_size(kind.conformed(Plane(image, plane, Cache()), channels, TRAINING_SET), shape)

    def labels(mask: Stored, plane: int, shape: Shape) -> LabelRaster:
        assert reading
        own, resizing = reading.raster(mask, plane), Resizing(mask.header.shape, shape)
        return own if shape == mask.header.shape else RescaledLabels(own, resizing)

    shapes = [kind.working_shape(image.header, image.name) for image in images]
    return [
        Example(
            image.plane_name(plane),
            shape,
            partial(raster, image, plane, shape),
            partial(labels, masks[number], plane, shape) if reading else None,
            number,
            plane,
        )
        for number, (image, shape) in enumerate(zip(images, shapes, strict=True))
        for plane in range(image.header.planes)
    ]
