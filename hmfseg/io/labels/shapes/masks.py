"""From files of shapes to a mask for each image that they are for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hmfseg.errors import InputError, UsageError
from hmfseg.io.folders import FoundFile
from hmfseg.io.images.stored import StoredImage
from hmfseg.io.labels.codes import IGNORED, UNCOVERED
from hmfseg.io.labels.conforming import conform_mask
from hmfseg.io.labels.legends import Legend, LegendEntry, find_legend
from hmfseg.io.labels.map_metadata import read_map_metadata
from hmfseg.io.labels.shapes.annotations import Annotation, Layer
from hmfseg.io.labels.shapes.class_values import (
    BACKGROUND,
    check_shared_names,
    clean_name,
    numbered,
)
from hmfseg.io.labels.shapes.objects import as_objects, lie_on_background, rasterize_objects
from hmfseg.io.labels.shapes.overlaps import Overlaps
from hmfseg.io.labels.shapes.placement import Placement
from hmfseg.io.labels.shapes.rasterize import rasterize
from hmfseg.settings import MaskSettings


@dataclass(frozen=True, slots=True, eq=False)
class DrawnMasks:
    """The masks that files of shapes give."""

    pairs: dict[FoundFile, tuple[StoredImage, StoredImage]]  # each image, opened, and its mask
    without_mask: list[FoundFile]
    problems: list[tuple[Path, str]]
    legend: Legend | None  # of the values in the masks
    are_points: bool  # a sample of single pixels, and nothing else


def draw_masks(
    files: Sequence[Path],
    images: Sequence[FoundFile],
    open_image: Callable[[FoundFile], StoredImage],
    settings: MaskSettings,
    one_image: bool,
    one_file: bool,
    are_labels: bool = False,
    by_name: bool = False,
    layers: Sequence[Layer] | None = None,
) -> DrawnMasks:
    """Rasterize files of shapes into a mask for each image that they are for.

    If the images `are_labels`, classes take their values from them; `by_name` insists on it.
    `layers` are those of the files, if they have been read.
    """
    placement = Placement(images, open_image, one_image, must_fit=True)
    layers = with_classes(placement.read(files) if layers is None else layers, settings)
    if settings.objects:
        layers = as_objects(layers, keep_names=settings.class_field is not None)
    annotations = [annotation for layer in layers for annotation in layer.annotations]
    is_whole = settings.rest == "background" or (settings.objects and not settings.rest)
    are_points = not is_whole and all(annotation.geometry == "points" for annotation in annotations)
    # A map with no point is still part of what was sampled, and one with no shape is background.
    keep_missed = are_labels and (are_points or is_whole)
    placement.place(layers, one_file, keep_missed)
    placed = placement.placed
    if not placed:
        raise InputError(placement.problems[0][1] if placement.problems else _empty(files))

    on_background = _on_background(placement, settings)
    used = (
        annotation
        for own in placed.values()
        for one in own.values()
        for annotation in one.annotations
    )
    labels = list(dict.fromkeys(annotation.label for annotation in used if annotation.label))
    if not labels:
        missed = f"{files[0]}: by their coordinates, its shapes lie outside every image"
        raise InputError(missed if annotations else _empty(files))
    labels += [BACKGROUND] * (settings.objects or bool(on_background))
    records = [read_map_metadata(placement.opened[image]) for image in placed] if are_labels else []
    recorded = dict.fromkeys(
        entry for metadata in records if metadata for entry in metadata.entries
    )
    legend = find_legend(settings.legend, [path.parent for path in files])
    known = [*recorded, *(legend.entries if legend else ())]
    if by_name and not settings.objects:
        check_shared_names(labels, known, files[0])
    classes = numbered(labels, known, files[0])
    class_of: dict[LegendEntry | None, LegendEntry] = dict(zip(labels, classes, strict=True))
    codes = {label: own.value or 0 for label, own in class_of.items()}

    pairs, overlaps = {}, Overlaps(class_of, settings.objects)
    draw = rasterize_objects if settings.objects else rasterize
    for image in filter(placed.__contains__, images):
        stored, name = placement.opened[image], str(next(iter(placed[image])).path)
        rest = codes[BACKGROUND] if image in on_background else UNCOVERED
        mask = draw(name, stored, overlaps.stack(placed[image], stored.header), codes, rest)
        pairs[image] = stored, conform_mask(stored, mask)
    overlaps.check()
    if not are_labels:
        overlaps.check_sizes()
    entries = tuple(dict.fromkeys(one for one in classes if one.name))
    failed = {path for path, _ in placement.problems}
    return DrawnMasks(
        pairs,
        [image for image in images if image not in pairs and image.path not in failed],
        placement.problems,
        Legend(str(files[0]), entries) if entries else None,
        are_points,
    )


def _on_background(placement: Placement, settings: MaskSettings) -> set[FoundFile]:
    """Return the images in which what lies outside all shapes is background."""
    placed = placement.placed
    if settings.rest:
        return set(placed if settings.rest == "background" else ())
    if settings.objects:
        return lie_on_background(placed, placement.opened)
    return {image for image in placed if all(one.program.has_background for one in placed[image])}


def with_classes(layers: Sequence[Layer], settings: MaskSettings) -> list[Layer]:
    """Give each annotation its class, judged over all files at once. Drop those that have none."""
    classes: dict[Annotation, LegendEntry | None] = {}
    for program in dict.fromkeys(layer.program for layer in layers if layer.annotations):
        own = [layer for layer in layers if layer.program is program]
        annotations = [one for layer in own for one in layer.annotations]
        if program.classify:
            found = program.classify(annotations, settings, own[0].path)
        elif settings.class_field:
            raise UsageError(
                f"--class-field has no meaning for {program.name}, whose shapes name their class"
            )
        else:
            found = [one.label for one in annotations]
        classes |= zip(annotations, map(_cleaned, found), strict=True)
    return [
        replace(
            layer,
            annotations=[replace(a, label=classes[a]) for a in layer.annotations if classes[a]],
        )
        for layer in layers
    ]


def _cleaned(label: LegendEntry | None) -> LegendEntry | None:
    """Clean a class's name. A shape with neither a name nor a value is unlabelled."""
    if label is None:
        return None
    name = clean_name(label.name)
    return (
        LegendEntry(IGNORED, "") if not name and label.value is None else replace(label, name=name)
    )


def _empty(files: Sequence[Path]) -> str:
    return f"{files[0]}: holds no shapes that have a class"
