"""Images and masks, as paths or arrays, checked and made ready for training."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from hmfseg.arrays import UNLABELLED
from hmfseg.classes import Classes
from hmfseg.errors import InputError
from hmfseg.io.bands import band_files, band_of, find_scenes
from hmfseg.io.folders import FoundFile, is_folder
from hmfseg.io.images.input_spec import InputSpec
from hmfseg.io.images.planes import Plane
from hmfseg.io.images.raster import LabelRaster, Raster
from hmfseg.io.images.rescaled import RescaledLabels, Resizing, at_size
from hmfseg.io.images.stored import Cache, StoredImage
from hmfseg.io.labels.codes import mask_windows
from hmfseg.io.labels.conforming import conform_mask
from hmfseg.io.labels.legends import Legend, find_legend
from hmfseg.io.labels.masks import MaskReading, listed_codes, parse_unlabelled, read_masks
from hmfseg.io.labels.opening import AS_LABELS, open_mask
from hmfseg.io.labels.orientation import oriented
from hmfseg.io.labels.painted_shapes import draw_labels
from hmfseg.io.labels.pairing import (
    find_files,
    find_masks,
    is_file,
    is_one_mask,
    pair,
    without_foreign,
)
from hmfseg.io.labels.sources import find_shapes
from hmfseg.io.labels.summary import MaskSummary, summarise_mask
from hmfseg.io.opening import open_stored
from hmfseg.io.training_data.arguments import as_list, as_lists, is_path
from hmfseg.io.training_data.common_spec import TRAINING_SET, common_spec
from hmfseg.io.training_data.examples import Example, TrainingSet
from hmfseg.io.training_data.labels_on_gaps import may_have_gaps, without_labels_on_gaps
from hmfseg.io.training_data.volume_spec import with_intensity, with_volumes
from hmfseg.settings import TrainSettings
from hmfseg.threads import Progress, no_progress, ordered_map, usable_cores
from hmfseg.units import NO_OVERRIDES, Overrides
from hmfseg.windows import Shape

# Images, their masks, the names of the images that have none, and the legend.
_Pairs = tuple[list[StoredImage], list[StoredImage], tuple[str, ...], Legend | None]

_MOSTLY = 0.9  # of a class's pixels: with more in the zeros around a scene, those are the class
_UNMASKED = 8  # volumes with no mask whose scale is looked at


def read_training_set(
    images: Any, masks: Any, settings: TrainSettings, progress: Progress = no_progress
) -> TrainingSet:
    """Each of `images` and `masks` is a file, a folder, an array, or a list of them.

    Files are paired by name, and arrays by position. `masks` may be None.
    """
    if masks is None:
        stored = _open_each(as_list(images), "image", settings.overrides)
        input_spec, channels = _input_spec(stored, settings)
        input_spec = with_volumes(
            input_spec, stored, lambda input_spec: make_examples(stored, input_spec, channels)
        )
        return TrainingSet(
            make_examples(stored, input_spec, channels), channels, None, input_spec=input_spec
        )

    unlabelled = parse_unlabelled(settings.unlabelled)
    images, masks = as_lists(images, masks, settings.overrides)
    files = _find(images, settings.combine) if all(map(is_path, [*images, *masks])) else []
    shapes = find_shapes(list(map(Path, masks)), files) if files else []
    if shapes:
        stored, stored_masks, without_mask, legend = _drawn(images, masks, files, shapes, settings)
    else:
        stored, stored_masks, without_mask, legend = _painted(images, masks, files, settings)

    summaries = []
    scan = partial(summarise_mask, listed=listed_codes(legend), painted=not shapes)
    jobs = settings.jobs or usable_cores()
    for found in ordered_map(scan, stored_masks, jobs):
        summaries.append(found)
        progress("reading masks", len(summaries), len(stored_masks))
    reading = read_masks(summaries, unlabelled, legend, rest=settings.rest)
    _check_enough(reading.classes, stored_masks)
    input_spec, channels = _input_spec(stored, settings)
    if _has_black_class(stored, summaries, reading):
        input_spec = replace(input_spec, black_is_data=True)
    examples = partial(
        make_examples, stored, channels=channels, masks=stored_masks, reading=reading
    )
    input_spec = with_volumes(input_spec, stored, examples)
    if input_spec.depth and not input_spec.relative and without_mask:
        input_spec = _with_unmasked(input_spec, stored, without_mask, channels, settings.overrides)
    every = examples(input_spec)
    owners = [image for image in stored for _ in range(image.header.planes)]
    gappy = [one for one, image in zip(every, owners, strict=True) if may_have_gaps(image)]
    pixels = sum(math.prod(one.shape) for one in every)
    classes = without_labels_on_gaps(reading.classes, gappy, pixels, jobs)
    return TrainingSet(every, channels, classes, without_mask, input_spec)


def _with_unmasked(
    input_spec: InputSpec,
    stored: list[StoredImage],
    paths: Sequence[str],
    channels: int,
    overrides: Overrides,
) -> InputSpec:
    """Strokes on one scan cannot show that scales differ, but the other scans of its folder can."""
    images = stored[:1]
    for path in paths[:_UNMASKED]:
        with suppress(InputError):  # nothing is learned from it, so it need not be usable
            image = open_stored(path, overrides=overrides)
            if image.bands == stored[0].bands and len(image.header.volume_of(0, True)) > 1:
                images.append(image)
    with suppress(InputError):
        return with_intensity(
            input_spec, lambda input_spec: make_examples(images, input_spec, channels)
        )
    return input_spec


def _input_spec(images: Sequence[StoredImage], settings: TrainSettings) -> tuple[InputSpec, int]:
    input_spec, channels = common_spec(images, settings.overrides)
    # The paper's model resamples every image to one size, whatever its scale.
    return replace(
        input_spec, pixel_size=None
    ) if settings.preset == "paper" else input_spec, channels


def _has_black_class(
    images: Sequence[StoredImage], summaries: Sequence[MaskSummary], reading: MaskReading
) -> bool:
    """Whether the zeros that would be taken for a collar are what a class was painted on."""
    inside = np.zeros(UNLABELLED + 1)
    for image, found in zip(images, summaries, strict=True):
        if image.collar and image.is_guessing:
            labels = reading.raster(found.mask, 0)
            for window in mask_windows(image):
                if (collar := image.collar(window)).any():
                    inside += np.bincount(labels.read(window)[collar], minlength=len(inside))
    total = sum(found.counts.total() for found in summaries)
    pixels = [row.share * total for row in reading.classes.reading if row.is_class]
    return bool((inside[: len(pixels)] > _MOSTLY * np.array(pixels)).any())


def _find(paths: list[Any], combine: str | None) -> list[FoundFile]:
    return find_scenes(paths, combine) if combine else find_files(paths)


def _is_one(images: list[Any], files: list[FoundFile]) -> bool:
    """Whether one image was given itself, as a file or as a folder of bands."""
    return len(images) == 1 and [found.path for found in files] == [Path(images[0])]


def _refuse(problems: list[tuple[Path, str]]) -> None:
    if problems:
        more = len(problems) - 1
        raise InputError(problems[0][1] + (f" ({more:,} more like it)" if more else ""))


def _drawn(
    images: list[Any],
    masks: list[Any],
    files: list[FoundFile],
    shapes: list[Path],
    settings: TrainSettings,
) -> _Pairs:
    def open_image(found: FoundFile) -> StoredImage:
        return open_stored(found.path, overrides=settings.overrides)

    given = _is_one(images, files), is_file(masks)
    places = list(map(Path, masks))
    drawn = draw_labels(places, shapes, without_foreign(files), open_image, settings.masks, *given)
    _refuse(drawn.problems)
    _refuse_loose_bands({found.path: image for found, (image, _) in drawn.pairs.items()})
    stored, burnt = map(list, zip(*drawn.pairs.values(), strict=True))
    return stored, burnt, tuple(str(image.path) for image in drawn.without_mask), drawn.legend


def _refuse_loose_bands(images: dict[Path, StoredImage]) -> None:
    """Shapes on a map meet every band of a scene, each of which would pass for an image."""
    first: dict[object, Path] = {}
    for path, image in images.items():
        if image.header.grid and image.bands == 1 and band_of(path):
            other = first.setdefault((path.parent, image.header.grid), path)
            if band_of(other) != band_of(path):
                raise InputError(
                    f"{other} and {path.name} are bands of one scene; pass --combine bands"
                )


def _painted(
    images: list[Any], masks: list[Any], files: list[FoundFile], settings: TrainSettings
) -> _Pairs:
    """`files` is empty if there are arrays, which are paired by position."""
    settings.masks.check_pictures()
    folders = [Path(mask) for mask in masks if is_path(mask) and Path(mask).is_dir()]
    without_mask: tuple[str, ...] = ()
    if files:
        found = find_masks(masks, settings.combine)
        pairing = pair(files, found, _is_one(images, files), is_one_mask(masks, found))
        _refuse(pairing.problems)
        if all(image.path.samefile(mask.path) for image, mask in pairing.pairs):
            raise InputError(
                f"{masks[0]}: holds no masks; beside its image x.png, a mask is x_mask.png"
            )
        for image, mask in pairing.pairs:
            if is_folder(image.path) and any(map(mask.path.samefile, band_files(image.path))):
                raise InputError(
                    f"{mask.path}: would be read as a band; move it out of {image.path}"
                )
        both = [_open_pair(image, mask, settings.overrides) for image, mask in pairing.pairs]
        stored, stored_masks = map(list, zip(*both, strict=True))
        masks = [mask.path for _, mask in pairing.pairs]
        without_mask = tuple(str(image.path) for image in pairing.without_mask)
    else:
        stored = _open_each(images, "image", settings.overrides)
        stored_masks = _open_each(masks, "mask", AS_LABELS)
    if len(stored) != len(stored_masks):
        raise InputError(
            f"images and masks differ in number: {len(stored)} and {len(stored_masks)}"
        )
    stored_masks = list(map(conform_mask, stored, oriented(stored, stored_masks)))
    folders += [Path(mask).parent for mask in masks if is_path(mask)]
    return stored, stored_masks, without_mask, find_legend(settings.legend, folders)


def _open_pair(
    image: FoundFile, mask: FoundFile, overrides: Overrides
) -> tuple[StoredImage, StoredImage]:
    """A NIfTI's fourth axis is time if its mask has one too, and else holds channels."""
    stored = open_stored(image.path, overrides=replace(overrides, fourth_axis="time"))
    labels = open_mask(mask.path, stored)
    if (
        stored.header.layout
        and labels.header.planes != stored.header.planes
        and "T" not in labels.header.stack_axes
    ):
        stored = open_stored(image.path, overrides=replace(overrides, fourth_axis="channels"))
    return stored, labels


def _open_each(
    items: list[Any], noun: str, overrides: Overrides = NO_OVERRIDES
) -> list[StoredImage]:
    stored = []
    for number, item in enumerate(items, 1):
        if is_path(item):
            files = _find([item], overrides.combine)
            stored += [open_stored(found.path, overrides=overrides) for found in files]
        elif isinstance(item, StoredImage):
            stored.append(item)
        else:
            name = f"{noun} {number}" if len(items) > 1 else f"the {noun}"
            stored.append(open_stored(item, name, overrides))
    return stored


def _check_enough(classes: Classes, masks: Sequence[StoredImage]) -> None:
    if len(classes) >= 2:
        return
    kinds = [f"{row.value}{'' if row.is_class else ' (unlabelled)'}" for row in classes.reading]
    others = " and the other masks" if len(masks) > 1 else ""
    is_drawn = len(classes) == 1 and (masks[0].holds_codes or masks[0].is_partial)
    has_nodata = len(classes) == 1 and any(row.value == "nodata" for row in classes.reading)
    raise InputError(
        f"{masks[0].name}{others}: too few classes; training needs two, but found only "
        + ", ".join(kinds)
        + ("; pass --unlabelled none if nodata is the background" if has_nodata else "")
        + ("; pass --rest background if all that is not covered is a class" if is_drawn else "")
    )


def make_examples(
    images: Sequence[StoredImage],
    input_spec: InputSpec,
    channels: int,
    masks: Sequence[StoredImage] = (),
    reading: MaskReading | None = None,
) -> list[Example]:
    cache_of = lru_cache(maxsize=1)(lambda image: Cache())  # neighbours are read again and again

    def raster(image: StoredImage, plane: int, shape: Shape) -> Raster:
        if input_spec.depth:
            own = Plane(image, plane, cache_of(image))
            return input_spec.in_volume(own, channels, TRAINING_SET).at_size(shape)
        return at_size(
            input_spec.conformed(Plane(image, plane, Cache()), channels, TRAINING_SET), shape
        )

    def labels(mask: StoredImage, plane: int, shape: Shape) -> LabelRaster:
        assert reading
        own, resizing = reading.raster(mask, plane), Resizing(mask.header.shape, shape)
        return own if shape == mask.header.shape else RescaledLabels(own, resizing)

    shapes = [input_spec.working_shape(image.header, image.name) for image in images]
    examples = []
    for number, (image, shape) in enumerate(zip(images, shapes, strict=True)):
        volumes = image.header.volumes(True) if input_spec.depth else [range(image.header.planes)]
        for count, volume in enumerate(volumes):
            examples += [
                Example(
                    image.plane_name(plane),
                    shape,
                    partial(raster, image, plane, shape),
                    partial(labels, masks[number], plane, shape) if reading else None,
                    number if len(images) > 1 else count,  # a lone file's volumes test each other
                    plane,
                    place,
                )
                for place, plane in enumerate(volume)
            ]
    return examples
