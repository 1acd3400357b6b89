"""From files of shapes to a mask for each image that they are for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hmfseg.errors import InputError
from hmfseg.io.folders import Found
from hmfseg.io.images.stored import Stored
from hmfseg.io.labels.codes import UNCOVERED
from hmfseg.io.labels.fitting import fit_mask
from hmfseg.io.labels.legends import Legend, Meaning, find_legend, read_note
from hmfseg.io.labels.shapes.burning import burnt
from hmfseg.io.labels.shapes.marks import COCO, LABELME
from hmfseg.io.labels.shapes.naming import BACKGROUND, check_shared_names, numbered, with_classes
from hmfseg.io.labels.shapes.placement import Placement
from hmfseg.settings import MaskSettings


@dataclass(frozen=True, slots=True, eq=False)
class DrawnMasks:
    pairs: dict[Found, tuple[Stored, Stored]]  # each image, opened, and its mask
    without_mask: list[Found]
    problems: list[tuple[Path, str]]
    legend: Legend | None  # of the values in the masks
    are_points: bool  # a sample of single pixels, and nothing else


def draw_masks(
    files: Sequence[Path],
    images: Sequence[Found],
    open_image: Callable[[Found], Stored],
    settings: MaskSettings,
    one_image: bool,
    one_file: bool,
    are_labels: bool = False,
    by_name: bool = False,
) -> DrawnMasks:
    """If the images `are_labels`, classes take their values from them; `by_name` insists on it."""
    placement = Placement(images, open_image, one_image)
    drawings = with_classes(placement.read(files), settings.class_field)
    marks = [mark for drawing in drawings for mark in drawing.marks]
    are_points = settings.rest != "background" and all(mark.form == "points" for mark in marks)
    # A map on which no point happened to fall is still part of what was sampled.
    placement.place(drawings, one_file, keep_missed=are_labels and are_points)
    placed = placement.layers
    if not placed:
        raise InputError(placement.problems[0][1] if placement.problems else _empty(files))

    has_background = {
        image: settings.rest == "background"
        or (settings.rest is None and all(drawing.source in (LABELME, COCO) for drawing in layers))
        for image, layers in placed.items()
    }
    used = (mark for layers in placed.values() for one in layers.values() for mark in one.marks)
    meanings = list(dict.fromkeys(mark.meaning for mark in used if mark.meaning))
    if not meanings:
        raise InputError(_empty(files))
    meanings += [BACKGROUND] * any(has_background.values())
    notes = [read_note(placement.opened[image]) for image in placed] if are_labels else []
    noted = dict.fromkeys(entry for note in notes if note for entry in note.entries)
    legend = find_legend(settings.legend, [path.parent for path in files])
    known = [*noted, *(legend.entries if legend else ())]
    if by_name:
        check_shared_names(meanings, known, files[0])
    classes = numbered(meanings, known, files[0])
    codes: dict[Meaning | None, int] = {
        meaning: own.value or 0 for meaning, own in zip(meanings, classes, strict=True)
    }

    pairs = {}
    for image in filter(placed.__contains__, images):
        stored, layers = placement.opened[image], placed[image]
        rest = codes[BACKGROUND] if has_background[image] else UNCOVERED
        mask = burnt(str(next(iter(layers)).path), stored, list(layers.values()), codes, rest)
        pairs[image] = stored, fit_mask(stored, mask)
    entries = tuple(dict.fromkeys(one for one in classes if one.name))
    failed = {path for path, _ in placement.problems}
    return DrawnMasks(
        pairs,
        [image for image in images if image not in pairs and image.path not in failed],
        placement.problems,
        Legend(str(files[0]), entries) if entries else None,
        are_points,
    )


def _empty(files: Sequence[Path]) -> str:
    return f"{files[0]}: holds no shapes that have a class"
