"""Images and masks, as paths or arrays, checked and made ready for training."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.classes import Classes
from hmfseg.errors import InputError, UsageError
from hmfseg.io.images.channels import is_grey, with_channels
from hmfseg.io.images.opening import open_stored
from hmfseg.io.images.planes import Plane, probe, some_planes
from hmfseg.io.images.raster import Example, Raster, TrainingSet
from hmfseg.io.images.stored import Cache, Stored
from hmfseg.io.labels.legends import find_legend
from hmfseg.io.labels.masks import MaskReading, listed_codes, parse_unlabelled, read_masks
from hmfseg.io.labels.pairing import (
    as_planes_of,
    find_files,
    find_masks,
    is_file,
    pair,
    refuse_shapes,
)
from hmfseg.io.labels.survey import survey
from hmfseg.settings import TrainSettings
from hmfseg.threads import Progress, no_progress, ordered_map, usable_cores


def read_training_set(
    images: Any, masks: Any, settings: TrainSettings, progress: Progress = no_progress
) -> TrainingSet:
    """Each of `images` and `masks` is a file, a folder, an array, or a list of them.

    Files are paired by name, and arrays by position. `masks` may be None.
    """
    if masks is None:
        stored = _open_each(_as_list(images), "image")
        channels = _channels(stored)
        return TrainingSet(_examples(stored, channels), channels, None)

    unlabelled = parse_unlabelled(settings.unlabelled)
    images, masks = _as_lists(images, masks)
    folders = [Path(mask) for mask in masks if _is_path(mask) and Path(mask).is_dir()]
    without_mask: tuple[str, ...] = ()
    if all(map(_is_path, [*images, *masks])):
        images, masks, without_mask = _pair_files(images, masks)
    stored, stored_masks = _open_each(images, "image"), _open_each(masks, "mask")
    if len(stored) != len(stored_masks):
        raise InputError(
            f"images and masks differ in number: {len(stored)} and {len(stored_masks)}"
        )
    stored_masks = list(map(as_planes_of, stored, stored_masks))
    folders += [Path(mask).parent for mask in masks if _is_path(mask)]
    legend = find_legend(settings.legend, folders)

    surveys = []
    scan = partial(survey, listed=listed_codes(legend))
    for found in ordered_map(scan, stored_masks, settings.jobs or usable_cores()):
        surveys.append(found)
        progress("reading masks", len(surveys), len(stored_masks))
    reading = read_masks(surveys, unlabelled, legend)
    _check_enough(reading.classes, stored_masks)
    channels = _channels(stored)
    examples = _examples(stored, channels, stored_masks, reading)
    return TrainingSet(examples, channels, reading.classes, without_mask)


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


def _open_each(items: list[Any], noun: str) -> list[Stored]:
    stored = []
    for number, item in enumerate(items, 1):
        if _is_path(item):
            stored += [open_stored(found.path) for found in find_files(item)]
        else:
            name = f"{noun} {number}" if len(items) > 1 else f"the {noun}"
            stored.append(open_stored(item, name))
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


def _channels(images: Sequence[Stored]) -> int:
    """What the images have in common, once alpha is dropped and R=G=B counts as grey."""
    has_data_in_last = False
    counts: dict[int, Stored] = {}
    for stored in images:
        plane = Plane(stored, 0, Cache())
        if stored.alpha == "maybe" and not has_data_in_last:
            has_data_in_last = not plane.ends_in_alpha
        counts.setdefault(plane.channels - (stored.alpha == "maybe"), stored)
    if has_data_in_last:
        counts = {Plane(stored, 0, Cache()).channels: stored for stored in images}
    if counts.keys() <= {1, 3} and 3 in counts:
        coloured = next(filter(_has_colour, images), None)
        if coloured is None:
            return 1
        counts[3] = coloured
    if len(counts) > 1:
        (few, first), *_, (many, second) = sorted(counts.items())
        raise InputError(
            f"{second.name} has {many} channels, but {first.name} has {few}; "
            "all training images need the same channels"
        )
    return next(iter(counts))


def _has_colour(stored: Stored) -> bool:
    for plane in some_planes(Plane(stored, 0, Cache())):
        if plane.channels < 3:
            return False
        parts = list(probe(with_channels(plane, 3)))
        # Samples of a huge scene that are all blank prove nothing about the rest.
        is_blank = len(parts) > 1 and all(np.ptp(part.unit_values()) == 0 for part in parts)
        if is_blank or not all(map(is_grey, parts)):
            return True
    return False


def _examples(
    images: Sequence[Stored],
    channels: int,
    masks: Sequence[Stored] = (),
    reading: MaskReading | None = None,
) -> list[Example]:
    return [
        Example(
            image.plane_name(plane),
            image.header.shape,
            partial(_raster, image, plane, channels),
            partial(reading.raster, masks[number], plane) if reading else None,
            number,
            plane,
        )
        for number, image in enumerate(images)
        for plane in range(image.header.planes)
    ]


def _raster(image: Stored, plane: int, channels: int) -> Raster:
    return with_channels(Plane(image, plane, Cache()), channels, "the training set")
